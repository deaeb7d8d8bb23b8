// Package journal writes the coordinator's decisions to the log stream, and replays runs from that stream.
//
// A commit is atomic. It also names the sequence at which it expects the log to end, so it fails if another coordinator
// has written since this journal's last commit. After any error, discard the journal: open a new one and replay.
//
// After each commit, the journal writes marks to a second stream. A mark says how many messages the log must hold. NATS
// silently drops messages that it cannot read, so the next journal checks the log against the marks.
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
	// InlineRecord is the largest size, in bytes, at which a record of the kind "started" or "retried" is written to the log
	// itself. A larger one goes to the object store.
	InlineRecord = 256 << 10
	// overhead is an upper estimate of the bytes that NATS adds to each message of a batch, headers included.
	overhead = 160
	// errStoreFailed is JetStream's error code both for a full stream and for a failed write.
	errStoreFailed jetstream.ErrorCode = 10077
)

// ErrFull means that a commit failed because the log has no room for it.
var ErrFull = errors.New("the run log is full, so nothing runs; restart the coordinator with a larger MUSTER_STORE_SIZE")

// Cursor says how far events and commands have been handled. It is the last message of each commit.
type Cursor struct {
	V        int    `json:"v"`
	Events   uint64 `json:"events"`
	Commands uint64 `json:"commands"`
	// Waiting lists the sequences of the commands that have been read but not carried out yet, in order. None is greater
	// than Commands.
	Waiting []uint64 `json:"waiting,omitempty"`
	// LastLed is the latest time at which a coordinator is known to have been the leader. It is by that coordinator's clock.
	LastLed time.Time `json:"led,omitzero"`
	// Torn means that the log was found to end in the middle of a commit. A new leader's first commit would hide that
	// damage, so each cursor repeats the flag until the store is repaired.
	Torn bool `json:"torn,omitempty"`
	// Leader is the host and process that wrote the commit. It only helps people who inspect the log.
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
	last    uint64         // the sequence of the log's last message
	used    int64          // bytes in the log
	size    int64          // the log's limit in bytes
	pending []*nats.Msg    // the next commit, without its tasks
	bundles []*task.Bundle // the tasks of the next commit
	bytes   int            // the size of pending and bundles

	sincePurge     int       // how many messages have been committed since Purge was last called
	cursorStoredAt time.Time // when NATS stored the cursor that Open found

	damage   []store.Damage
	reported bool // some of the damage had been reported before Open
	// marked is the log's last sequence according to MUSTER_MARKS. An intact log is at least that long.
	marked uint64
	// purged holds the time at which this journal purged each run, by run id. Purge uses it to expire the run's entry in
	// MUSTER_MARKS after keepPurgedMark.
	purged map[string]time.Time
	// marks counts each unfinished run's messages in the log, by run id. The counts are stored in MUSTER_MARKS. It is nil
	// until Survey has checked the log.
	marks map[string]*store.RunMark
	// changedMarks holds the ids of the runs whose entries in marks have changed, and must be stored after the next commit.
	changedMarks map[string]bool
	marking      *marking // the marks that are being written, or nil
}

// Open finds the end of the log, and checks it for damage. If Damage then reports none, call Commit once before calling
// Survey. That commit fences off the previous leader: any commit that it still attempts fails.
func Open(ctx context.Context, js jetstream.JetStream, leader string) (*Journal, error) {
	j := &Journal{js: js, changedMarks: map[string]bool{}, purged: map[string]time.Time{}}
	if err := j.findEnd(ctx); err != nil {
		return nil, err
	}
	if j.Cursor.V > core.Version {
		return nil, fmt.Errorf("the log was written by a newer muster, in format %d; upgrade the coordinator", j.Cursor.V)
	}
	j.Cursor.V, j.Cursor.Leader = core.Version, leader
	return j, nil
}

func (j *Journal) updateSpace(info *jetstream.StreamInfo) {
	j.used, j.size = int64(info.State.Bytes), info.Config.MaxBytes
}

// Space returns the bytes that the log uses, including the next commit, and the log's limit.
func (j *Journal) Space() (used, size int64) { return j.used + int64(j.bytes), j.size }

// Last returns the sequence of the last commit.
func (j *Journal) Last() uint64 { return j.last }

// stored is a record as it appears in the log. For a large record, the log holds only the fields of api.Record, and Blob
// names the object that holds the whole record.
type stored struct {
	core.Record
	Blob string `json:"blob,omitempty"`
}

// Entry is an encoded record, ready for Add.
type Entry struct {
	record  *core.Record
	message *nats.Msg
}

// Encode prepares a record for Add. It returns an *api.Error if the record is too large or the object store is full.
func Encode(ctx context.Context, js jetstream.JetStream, rec *core.Record) (Entry, error) {
	data, err := json.Marshal(rec)
	if err == nil && len(data) > InlineRecord && (rec.Start != nil || rec.Reopened != nil) {
		short := stored{Record: core.Record{Record: rec.Record}}
		short.Blob, err = blob.Put(ctx, js, data)
		if err == nil {
			data, err = json.Marshal(short)
		}
	}
	limit := js.Conn().MaxPayload() - overhead
	if err == nil && limit > 0 && int64(len(data)) > limit {
		err = api.Errorf(api.CodeBadPlan, "its %s record has %d bytes, but NATS accepts at most %d", rec.Kind, len(data), limit)
	}
	return Entry{rec, &nats.Msg{Subject: rec.Subject(), Data: data}}, RefuseIfFull(err)
}

func isFull(err error) bool {
	apiErr, ok := errors.AsType[*jetstream.APIError](err)
	return ok && apiErr.ErrorCode == errStoreFailed && strings.Contains(apiErr.Description, "maximum")
}

// RefuseIfFull turns the error of a full object store into an *api.Error. It returns any other error unchanged.
func RefuseIfFull(err error) error {
	if isFull(err) {
		return api.Errorf(api.CodeStoreFull, "the store is full: it has no room for this run's plan, files or records. "+
			"Give the coordinator a larger MUSTER_STORE_SIZE or a shorter MUSTER_RETAIN")
	}
	return err
}

// Add queues a record for the next commit, with its task update if there is one. In the task, large parameters are
// replaced by the names of their blobs, which were stored when the run started.
func (j *Journal) Add(entry Entry, update *core.TaskUpdate) {
	j.add(entry.message)
	j.countInMark(entry.record)
	if entry.record.Command != nil {
		j.AddHistory(historyOf(entry.record))
	}
	if update == nil {
		return
	}
	message := update.Message
	message.With = slices.Clone(message.With)
	for i, layer := range message.With {
		if len(layer) > core.InlineParams {
			message.With[i] = blob.Ref(blob.Name(layer))
		}
	}
	if startedBundle := j.addTask(update.To, message); startedBundle {
		j.marks[update.To.Run].Tasks++
	}
}

func (j *Journal) add(m *nats.Msg) {
	j.pending = append(j.pending, m)
	j.bytes += len(m.Subject) + len(m.Data) + overhead
}

// Dirty tells whether anything has been added since the last commit.
func (j *Journal) Dirty() bool { return j.bytes > 0 }

// BatchFull tells whether the next commit has reached its size limit. Commit before adding another record.
func (j *Journal) BatchFull() bool {
	const nextRecordAndCursor = 4 // the record may come with a bundle and an entry of the history
	return len(j.pending)+len(j.bundles)+nextRecordAndCursor > store.BatchMessages || j.bytes > store.BatchBytes
}

// Commit atomically stores the added messages and the cursor in the log. Then it begins to record in MUSTER_MARKS what the
// log now holds, so that a later loss can be detected. Call AwaitMarks before you answer a request.
//
// The next commit is prepared meanwhile, but is stored only after those marks. So at most one commit lacks its marks.
func (j *Journal) Commit(ctx context.Context) error {
	for _, b := range j.bundles {
		j.pending = append(j.pending, &nats.Msg{Subject: b.To.Subject(), Data: b.Encode()})
	}
	cursor, _ := json.Marshal(j.Cursor)
	j.add(&nats.Msg{Subject: store.CursorSubject, Data: cursor})
	j.pending[0].Header = nats.Header{jetstream.ExpectedLastSeqHeader: {strconv.FormatUint(j.last, 10)}}
	last, err := store.AppendAfter(ctx, j.js, j.pending, j.AwaitMarks)
	if err != nil {
		if isFull(err) {
			err = ErrFull
		}
		return fmt.Errorf("commit to the log: %w", err)
	}
	j.last, j.used = last, j.used+int64(j.bytes)
	j.sincePurge += len(j.pending)
	j.pending, j.bundles, j.bytes = nil, nil, 0
	j.startMarks(ctx, cursor)
	return nil
}
