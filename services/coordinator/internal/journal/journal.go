// Package journal keeps the coordinator's decisions in the log stream, and reads runs back from it.
//
// A commit is atomic, and is guarded by the stream's last sequence: it fails if anyone else has written since this
// journal last did. After any error the journal is of no further use; open a new one and replay.
//
// Each commit is followed by marks in another stream, which say what the log must hold. The next journal checks them.
package journal

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/muster-fleet/muster/internal/wire/blob"
	"github.com/muster-fleet/muster/internal/wire/store"
	"github.com/muster-fleet/muster/internal/wire/task"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/services/coordinator/internal/core"
)

const (
	// InlineRecord is the size above which a record goes to the object store.
	InlineRecord = 256 << 10
	// overhead is what the store adds to a message in a batch, headers included, rounded up.
	overhead = 160
	// errStoreFailed is JetStream's code for a stream that is full, and for one that cannot write.
	errStoreFailed jetstream.ErrorCode = 10077
)

// ErrFull is the error of a commit that the log has no room for.
var ErrFull = errors.New("the run log is full, so nothing runs; restart the coordinator with a larger MUSTER_STORE_SIZE")

// Cursor says which inputs the log reflects. Each commit ends with it.
type Cursor struct {
	V        int    `json:"v"`
	Events   uint64 `json:"events"`
	Commands uint64 `json:"commands"`
	// Waiting lists, in order, the commands up to Commands that have been read but not yet carried out.
	Waiting []uint64 `json:"waiting,omitempty"`
	// Led is the latest time at which a coordinator is known to have led, by its own clock.
	Led time.Time `json:"led,omitzero"`
	// Torn says that the log has ended in the middle of a commit. A new leader's first commit would hide that, so it
	// carries the finding along until the store is repaired.
	Torn bool `json:"torn,omitempty"`
	// Leader is whoever wrote the commit, for those who read the log by hand.
	Leader string `json:"leader,omitempty"`
}

// CommandsDone returns the sequence up to which every command has been carried out.
func (c Cursor) CommandsDone() uint64 {
	if len(c.Waiting) > 0 {
		return c.Waiting[0] - 1
	}
	return c.Commands
}

// Journal writes the log.
type Journal struct {
	// Cursor is stored with the next commit.
	Cursor Cursor

	js      jetstream.JetStream
	stream  jetstream.Stream
	last    uint64
	used    int64
	size    int64
	pending []*nats.Msg
	bytes   int

	damage   []store.Damage
	reported bool
	// marked is the sequence in the log's mark.
	marked uint64
	// purged says since when this journal has known of each run whose mark says that it is purged.
	purged map[string]time.Time
	// marks holds what the log has of each run that is under way. It is nil until Survey has checked the log.
	marks map[string]*store.RunMark
	// unmarked are the runs whose marks go out after the next commit.
	unmarked map[string]bool
}

// Open finds the end of the log, and checks it. Unless Damage then has something to say, commit once before Survey,
// which shuts out the leader before.
func Open(ctx context.Context, js jetstream.JetStream, leader string) (*Journal, error) {
	j := &Journal{js: js, unmarked: map[string]bool{}, purged: map[string]time.Time{}}
	if err := j.findEnd(ctx); err != nil {
		return nil, err
	}
	if j.Cursor.V > core.Version {
		return nil, fmt.Errorf("the log was written by a newer muster, in format %d", j.Cursor.V)
	}
	j.Cursor.V, j.Cursor.Leader = core.Version, leader
	return j, nil
}

func (j *Journal) measure(info *jetstream.StreamInfo) {
	j.used, j.size = int64(info.State.Bytes), info.Config.MaxBytes
}

// Space returns how much of the log is used, counting what is not committed yet, and its size.
func (j *Journal) Space() (used, size int64) { return j.used + int64(j.bytes), j.size }

// Last returns the sequence of the last commit.
func (j *Journal) Last() uint64 { return j.last }

// stored is a record on its subject. One that is too large has only its public part there, and is whole in Blob.
type stored struct {
	core.Record
	Blob string `json:"blob,omitempty"`
}

// Entry is a record that is ready to be added.
type Entry struct {
	record  *core.Record
	message *nats.Msg
}

// Encode prepares a record. It returns an *api.Error for one that is too large to be stored.
func Encode(ctx context.Context, js jetstream.JetStream, rec *core.Record) (Entry, error) {
	data, err := json.Marshal(rec)
	if err == nil && len(data) > InlineRecord && (rec.Start != nil || rec.Reopened != nil) {
		short := stored{Record: core.Record{Record: rec.Record}}
		if short.Blob, err = blob.Put(ctx, js, data); err == nil {
			data, err = json.Marshal(short)
		}
	}
	if most := js.Conn().MaxPayload() - overhead; err == nil && most > 0 && int64(len(data)) > most {
		err = api.Errorf(api.CodeBadPlan, "its %s record has %d bytes, and NATS takes %d", rec.Kind, len(data), most)
	}
	return Entry{rec, &nats.Msg{Subject: rec.Subject(), Data: data}}, RefuseIfFull(err)
}

func isFull(err error) bool {
	fault, ok := errors.AsType[*jetstream.APIError](err)
	return ok && fault.ErrorCode == errStoreFailed && strings.Contains(fault.Description, "maximum")
}

// RefuseIfFull turns the error of an object store that has reached its limit into a refusal.
func RefuseIfFull(err error) error {
	if isFull(err) {
		return api.Errorf(api.CodeStoreFull, "the store is full: it has no room for this run's plan, files or records. "+
			"Give the coordinator a larger MUSTER_STORE_SIZE or a shorter MUSTER_RETAIN")
	}
	return err
}

// Add queues a record, and the order that follows from it if there is one, for the next commit.
// Large parameters are replaced by their names; they were stored when the run started.
func (j *Journal) Add(entry Entry, order *core.TaskUpdate) {
	j.add(entry.message)
	j.count(entry.record, order != nil)
	if order == nil {
		return
	}
	message := order.Message
	message.With = slices.Clone(message.With)
	for i, layer := range message.With {
		if len(layer) > core.InlineParams {
			message.With[i] = blob.Ref(blob.Name(layer))
		}
	}
	j.addTask(order.Subject, message)
}

func (j *Journal) addTask(subject string, message task.Message) {
	data, _ := json.Marshal(message) // plain values and JSON
	j.add(&nats.Msg{Subject: subject, Data: data})
}

func (j *Journal) add(m *nats.Msg) {
	j.pending = append(j.pending, m)
	j.bytes += len(m.Subject) + len(m.Data) + overhead
}

// Dirty tells whether anything has been added since the last commit.
func (j *Journal) Dirty() bool { return len(j.pending) > 0 }

// Full tells that it is time to commit.
func (j *Journal) Full() bool {
	const nextRecordAndCursor = 3
	return len(j.pending)+nextRecordAndCursor > store.BatchMessages || j.bytes > store.BatchBytes
}

// Commit stores what was added, and the cursor. Then it stores the marks.
func (j *Journal) Commit(ctx context.Context) error {
	cursor, _ := json.Marshal(j.Cursor)
	j.add(&nats.Msg{Subject: store.CursorSubject, Data: cursor})
	j.pending[0].Header = nats.Header{jetstream.ExpectedLastSeqHeader: {strconv.FormatUint(j.last, 10)}}
	last, err := store.Append(ctx, j.js, j.pending)
	if err != nil {
		if isFull(err) {
			err = ErrFull
		}
		return fmt.Errorf("commit to the log: %w", err)
	}
	j.last, j.used = last, j.used+int64(j.bytes)
	j.pending, j.bytes = nil, 0
	return j.writeMarks(ctx, cursor)
}
