package store

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/muster-fleet/muster/internal/wire/lease"
	"github.com/muster-fleet/muster/internal/wire/servers"
	"github.com/muster-fleet/muster/pkg/api"
)

const (
	// coordinator is the name of the coordinator's connection, which has permission to inspect every stream.
	coordinator = "coordinator"
	// noteConsumer names a consumer on the log that is used only for its description field. Some problems can be detected
	// only by the coordinator, which writes them into that field for every other user to read. The consumer is kept in
	// memory, so it can be written while the disk is full.
	noteConsumer = "muster-fault"
	leaseStream  = "KV_" + lease.Bucket
)

// Errors for a NATS server that has no store at all.
var (
	ErrNotSetUp    = errors.New("this NATS server is not set up: enable JetStream, and start muster-coordinator on it")
	ErrNoJetStream = errors.New("JetStream is off on this NATS server or account: enable JetStream or, " +
		"if a disk error has stopped it, fix the disk and restart the server")
)

// CheckHealth returns nil if NATS is fit to carry runs. Otherwise it returns an error that names the cause, with the
// code api.CodeStoreDamaged or api.CodeUnavailable. Any user may call it. If NATS is healthy, it makes a few small
// requests and stores nothing. On a failing cluster it takes several seconds.
//
// On a connection named "coordinator", CheckHealth examines every stream, and stores any lasting problem in NATS for the
// other users (see noteConsumer). On other connections it examines only the log, and reads the problem that the
// coordinator has stored.
func CheckHealth(ctx context.Context, js jetstream.JetStream) error {
	err := checkHealth(ctx, js)
	if errors.Is(err, servers.ErrNoLeader) { // the answer may only have been slow, so ask once more
		err = checkHealth(ctx, js)
	}
	if _, coded := errors.AsType[*api.Error](err); err == nil || coded {
		return err
	}
	return unavailable{err}
}

// unavailable adds the code api.CodeUnavailable to an error. errors.Is still matches the original error.
type unavailable struct{ error }

func (u unavailable) Unwrap() []error {
	return []error{u.error, api.Errorf(api.CodeUnavailable, "%v", u.error)}
}

func checkHealth(ctx context.Context, js jetstream.JetStream) error {
	conn := js.Conn()
	if err := servers.Check(conn); err != nil {
		return err
	}
	log, err := servers.Describe(ctx, conn, api.StreamLog)
	if err != nil {
		return explain(ctx, conn, api.StreamLog, err)
	}
	problem, err := readNote(ctx, js)
	if err != nil {
		return explain(ctx, conn, api.StreamLog, err)
	}
	if conn.Opts.Name == coordinator {
		// The coordinator does not trust the stored problem, because any user who may read the log can overwrite it. It checks
		// the streams itself, and stores what it finds.
		noted := problem
		if problem, err = examineStreams(ctx, conn); err != nil {
			return err
		}
		if problem != noted {
			writeNote(ctx, js, problem)
		}
	}
	if problem == "" {
		problem = wrongSetting(log.Config)
	}
	if problem != "" {
		return errors.New(problem)
	}
	quick, cancel := servers.WithTimeout(ctx, conn)
	defer cancel()
	err = CheckIntact(quick, js)
	if _, refused := errors.AsType[*api.Error](err); err == nil || refused {
		return err
	}
	return explain(ctx, conn, api.StreamMarks, err)
}

// explain turns the error from a request about a stream into an error that names the cause.
func explain(ctx context.Context, conn *nats.Conn, stream string, err error) error {
	switch {
	case !conn.IsConnected():
		return servers.ErrNotConnected
	case errors.Is(err, jetstream.ErrStreamNotFound) && stream == api.StreamLog:
		return ErrNotSetUp
	case errors.Is(err, jetstream.ErrStreamNotFound):
		return fmt.Errorf("the stream %s is missing; restart muster-coordinator, which creates it", stream)
	case errors.Is(err, jetstream.ErrJetStreamNotEnabledForAccount):
		return ErrNoJetStream
	case conn.ConnectedClusterName() != "":
		servers.Doubt(conn, err)
		return servers.Explain(ctx, conn, stream)
	case errors.Is(err, jetstream.ErrJetStreamNotEnabled), errors.Is(err, nats.ErrNoResponders):
		return ErrNoJetStream
	}
	return fmt.Errorf("the NATS server does not answer for %s: %w", stream, err)
}

// examineStreams returns the first problem that needs an operator, or "". It returns an error if a stream does not
// answer.
func examineStreams(ctx context.Context, conn *nats.Conn) (problem string, _ error) {
	for _, name := range []string{
		api.StreamLog, api.StreamEvents, api.StreamCommands, api.StreamMarks, leaseStream,
		"OBJ_" + api.BucketBlobs, "OBJ_" + api.BucketFiles,
	} {
		info, err := servers.Describe(ctx, conn, name)
		if err == nil {
			problem = wrongSetting(info.Config)
		}
		// With several replicas, the others take over from a replica that cannot write.
		if err == nil && problem == "" && info.Config.Replicas <= 1 {
			problem, err = writeError(ctx, conn, info.Config)
		}
		if err != nil {
			return "", explain(ctx, conn, name, err)
		}
		if problem != "" {
			break
		}
	}
	return problem, nil
}

// wrongSetting describes a setting that would make a stream lose messages or refuse commits, or returns "".
func wrongSetting(cfg jetstream.StreamConfig) string {
	isLog, takesBatches := cfg.Name == api.StreamLog, cfg.Name == api.StreamEvents || cfg.Name == api.StreamMarks
	var wrong string
	switch {
	case cfg.Sealed:
		return fmt.Sprintf("the stream %s is sealed, and takes no more messages; restore a backup", cfg.Name)
	case cfg.Retention != jetstream.LimitsPolicy:
		return fmt.Sprintf("the stream %s deletes messages once they are read; recreate it with limits retention", cfg.Name)
	case cfg.NoAck:
		wrong = "acknowledges no writes"
	case (isLog || takesBatches) && !cfg.AllowAtomicPublish:
		wrong = "has atomic publish off"
	case (isLog || cfg.Name == api.StreamMarks) && cfg.MaxAge > 0:
		wrong = "has an age limit, which would delete the start of a run"
	case isLog && (cfg.MaxMsgsPerSubject > 0 || cfg.Discard == jetstream.DiscardOld && (cfg.MaxBytes > 0 || cfg.MaxMsgs > 0)):
		wrong = "discards old messages at a limit, which would delete the start of a run"
	case cfg.Name == leaseStream && cfg.MaxAge == 0:
		wrong = "has no age limit, so a lease would never expire"
	default:
		return ""
	}
	return fmt.Sprintf("the stream %s %s; restart muster-coordinator, which corrects the setting", cfg.Name, wrong)
}

// writeError describes the disk error that a stream with one replica has had, or returns "".
//
// After such an error, NATS leaves every write to the stream unanswered until the server restarts, and the stream's info
// looks normal. NATS does report the error in its answer to a deletion. So writeError asks it to delete a message that
// cannot exist.
func writeError(ctx context.Context, conn *nats.Conn, cfg jetstream.StreamConfig) (problem string, _ error) {
	ctx, cancel := servers.WithTimeout(ctx, conn)
	defer cancel()
	subject, body := "$JS.API.STREAM.MSG.DELETE.", fmt.Sprintf(`{"seq": %d, "no_erase": true}`, int64(math.MaxInt64))
	if cfg.DenyDelete {
		subject, body = "$JS.API.STREAM.PURGE.", `{"filter": "muster.nothing"}`
	}
	reply, err := conn.RequestWithContext(ctx, subject+cfg.Name, []byte(body))
	if err != nil {
		return "", err
	}
	var answer struct{ Error jetstream.APIError }
	if err := json.Unmarshal(reply.Data, &answer); err != nil {
		return "", err
	}
	// A file system error reads "write PATH: cause". NATS's other errors contain no path.
	text := answer.Error.Description
	if !strings.Contains(text, "/") {
		return "", nil
	}
	cause := strings.TrimSpace(text[strings.LastIndex(text, ":")+1:])
	return fmt.Sprintf("the stream %s cannot write to the NATS server's disk: %s. "+
		"Free some space or fix the disk, and then restart nats-server; the stream does not recover without a restart",
		cfg.Name, cause), nil
}

func readNote(ctx context.Context, js jetstream.JetStream) (string, error) {
	ctx, cancel := servers.WithTimeout(ctx, js.Conn())
	defer cancel()
	note, err := js.Consumer(ctx, api.StreamLog, noteConsumer)
	if errors.Is(err, jetstream.ErrConsumerNotFound) || errors.Is(err, jetstream.ErrNotPullConsumer) {
		return "", nil
	}
	if err != nil {
		return "", err
	}
	return note.CachedInfo().Config.Description, nil
}

// writeNote stores a problem in the description of noteConsumer, where other NATS users can read it. If problem is empty,
// writeNote deletes that consumer. It ignores errors, because the next health check tries again.
func writeNote(ctx context.Context, js jetstream.JetStream, problem string) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	_ = js.DeleteConsumer(ctx, api.StreamLog, noteConsumer)
	if problem != "" {
		_, _ = js.CreateConsumer(ctx, api.StreamLog, jetstream.ConsumerConfig{
			Name: noteConsumer, Description: problem, FilterSubject: "muster.log.nothing",
			MemoryStorage: true, Replicas: 1, InactiveThreshold: time.Hour,
		})
	}
}
