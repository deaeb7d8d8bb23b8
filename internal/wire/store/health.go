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
	// coordinator is the name of the connections that have rights to every stream.
	coordinator = "coordinator"
	// faultNote is a consumer of the log whose description is a fault that only a coordinator can see. It is kept in
	// memory, so it can be written while the disk is full, and every user may read it.
	faultNote = "muster-fault"
	leases    = "KV_" + lease.Bucket
)

// The faults of a server that has no store to ask.
var (
	ErrNotSetUp    = errors.New("this NATS server is not set up: enable JetStream, and start muster-coordinator on it")
	ErrNoJetStream = errors.New("JetStream is off on this NATS server or account: enable JetStream or, " +
		"if it has stopped over a disk error, mend the disk and restart the server")
)

// CheckHealth returns nil if the bus can carry runs, and otherwise an error that names the cause. Its code is
// api.CodeStoreDamaged or api.CodeUnavailable. Any user may call it. On a healthy bus it makes a few small requests and
// stores nothing. On a cluster in trouble it takes some seconds.
//
// On a connection that is named "coordinator" it examines every stream, and leaves a note of a lasting fault.
// On any other it examines the log, and reads that note.
func CheckHealth(ctx context.Context, js jetstream.JetStream) error {
	err := checkHealth(ctx, js)
	if errors.Is(err, servers.ErrNoLeader) { // one slow answer is no fault
		err = checkHealth(ctx, js)
	}
	if _, coded := errors.AsType[*api.Error](err); err == nil || coded {
		return err
	}
	return unavailable{err}
}

// unavailable gives an error api.CodeUnavailable, and keeps it comparable with the sentinels.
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
	fault, err := readNote(ctx, js)
	if err != nil {
		return explain(ctx, conn, api.StreamLog, err)
	}
	if noted := fault; conn.Opts.Name == coordinator { // which trusts no note, since any reader of the log could write one
		if fault, err = examineStreams(ctx, conn); err != nil {
			return err
		}
		if fault != noted {
			writeNote(ctx, js, fault)
		}
	}
	if fault == "" {
		fault = wrongSetting(log.Config)
	}
	if fault != "" {
		return errors.New(fault)
	}
	quick, cancel := servers.WithTimeout(ctx, conn)
	defer cancel()
	err = CheckIntact(quick, js)
	if _, refused := errors.AsType[*api.Error](err); err == nil || refused {
		return err
	}
	return explain(ctx, conn, api.StreamMarks, err)
}

// explain names the cause of a failed request about a stream.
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

// examineStreams returns a fault that lasts until someone mends it, or an error if a stream does not answer.
func examineStreams(ctx context.Context, conn *nats.Conn) (fault string, _ error) {
	for _, name := range []string{
		api.StreamLog, api.StreamEvents, api.StreamCommands, api.StreamMarks, leases,
		"OBJ_" + api.BucketBlobs, "OBJ_" + api.BucketFiles,
	} {
		info, err := servers.Describe(ctx, conn, name)
		if err == nil {
			fault = wrongSetting(info.Config)
		}
		// A replica that cannot write leaves the stream to the others.
		if err == nil && fault == "" && info.Config.Replicas <= 1 {
			fault, err = writeError(ctx, conn, info.Config)
		}
		if err != nil {
			return "", explain(ctx, conn, name, err)
		}
		if fault != "" {
			break
		}
	}
	return fault, nil
}

// wrongSetting names a setting with which a stream would lose messages or refuse commits.
func wrongSetting(cfg jetstream.StreamConfig) string {
	isLog, takesBatches := cfg.Name == api.StreamLog, cfg.Name == api.StreamEvents || cfg.Name == api.StreamMarks
	var wrong string
	switch {
	case cfg.Sealed:
		return fmt.Sprintf("the stream %s is sealed, and takes no more messages; restore a backup", cfg.Name)
	case cfg.Retention != jetstream.LimitsPolicy:
		return fmt.Sprintf("the stream %s drops what has been read; it must be made anew with limits retention", cfg.Name)
	case cfg.NoAck:
		wrong = "acknowledges no writes"
	case (isLog || takesBatches) && !cfg.AllowAtomicPublish:
		wrong = "has atomic publish off"
	case (isLog || cfg.Name == api.StreamMarks) && cfg.MaxAge > 0:
		wrong = "has an age limit, which would delete the start of a run"
	case isLog && (cfg.MaxMsgsPerSubject > 0 || cfg.Discard == jetstream.DiscardOld && (cfg.MaxBytes > 0 || cfg.MaxMsgs > 0)):
		wrong = "discards old messages at a limit, which would delete the start of a run"
	case cfg.Name == leases && cfg.MaxAge == 0:
		wrong = "has no age limit, so a lease would never expire"
	default:
		return ""
	}
	return fmt.Sprintf("the stream %s %s; restart muster-coordinator, which puts that right", cfg.Name, wrong)
}

// writeError finds out whether a stream with one replica has had a write error. After one, NATS leaves every write to
// that stream unanswered until it is restarted, and describes the stream as if all were well. It does give the error in
// answer to a removal, so this asks it to remove a message that cannot exist.
func writeError(ctx context.Context, conn *nats.Conn, cfg jetstream.StreamConfig) (fault string, _ error) {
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
	// An error of the file system reads "write PATH: cause". NATS's own refusals name no path.
	text := answer.Error.Description
	if !strings.Contains(text, "/") {
		return "", nil
	}
	cause := strings.TrimSpace(text[strings.LastIndex(text, ":")+1:])
	return fmt.Sprintf("the stream %s cannot write to the NATS server's disk: %s. It stays so until the server is restarted: "+
		"make room or mend the disk, and restart nats-server", cfg.Name, cause), nil
}

func readNote(ctx context.Context, js jetstream.JetStream) (string, error) {
	ctx, cancel := servers.WithTimeout(ctx, js.Conn())
	defer cancel()
	note, err := js.Consumer(ctx, api.StreamLog, faultNote)
	if errors.Is(err, jetstream.ErrConsumerNotFound) || errors.Is(err, jetstream.ErrNotPullConsumer) {
		return "", nil
	}
	if err != nil {
		return "", err
	}
	return note.CachedInfo().Config.Description, nil
}

// writeNote may fail, since the next check writes the note again.
func writeNote(ctx context.Context, js jetstream.JetStream, fault string) {
	ctx, cancel := context.WithTimeout(ctx, requestLimit)
	defer cancel()
	_ = js.DeleteConsumer(ctx, api.StreamLog, faultNote)
	if fault != "" {
		_, _ = js.CreateConsumer(ctx, api.StreamLog, jetstream.ConsumerConfig{
			Name: faultNote, Description: fault, FilterSubject: "muster.log.nothing",
			MemoryStorage: true, Replicas: 1, InactiveThreshold: time.Hour,
		})
	}
}
