// Package journal keeps the coordinator's decisions in the log stream, and reads runs back from it.
//
// A commit is atomic, and is guarded by the stream's last sequence: it fails if anyone else has written since this
// journal last did. After any error the journal is of no further use; open a new one and replay.
package journal

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/muster-fleet/muster/internal/blob"
	"github.com/muster-fleet/muster/internal/store"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/services/coordinator/internal/core"
)

const (
	cursorSubject = "muster.log.cursor"
	// InlineRecord is the size above which a record goes to the object store.
	InlineRecord = 256 << 10
	// overhead is what the store adds to a message in a batch, headers included, rounded up.
	overhead = 160
)

// Cursor says which inputs the log reflects. Each commit ends with it.
type Cursor struct {
	V        int    `json:"v"`
	Events   uint64 `json:"events"`
	Commands uint64 `json:"commands"`
	// Leader is whoever wrote the commit, for those who read the log by hand.
	Leader string `json:"leader,omitempty"`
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
}

// Open finds the end of the log. Commit once before replaying, which shuts out the leader before.
func Open(ctx context.Context, js jetstream.JetStream, leader string) (*Journal, error) {
	stream, err := js.Stream(ctx, api.StreamLog)
	if err != nil {
		return nil, fmt.Errorf("open the log: %w", err)
	}
	j := &Journal{js: js, stream: stream, last: stream.CachedInfo().State.LastSeq}
	j.measure(stream.CachedInfo())
	cursor, err := stream.GetLastMsgForSubject(ctx, cursorSubject)
	if err == nil {
		err = json.Unmarshal(cursor.Data, &j.Cursor)
	}
	if err != nil && !errors.Is(err, jetstream.ErrMsgNotFound) {
		return nil, fmt.Errorf("read the log's cursor: %w", err)
	}
	if j.Cursor.V > core.Version {
		return nil, fmt.Errorf("the log was written by a newer muster, in format %d", j.Cursor.V)
	}
	j.Cursor.V, j.Cursor.Leader = core.Version, leader
	return j, errors.Join(
		j.rewind(ctx, api.StreamEvents, &j.Cursor.Events),
		j.rewind(ctx, api.StreamCommands, &j.Cursor.Commands))
}

// rewind starts a stream from the beginning if it ends before the cursor, as it does after being deleted and made again.
func (j *Journal) rewind(ctx context.Context, name string, cursor *uint64) error {
	stream, err := j.js.Stream(ctx, name)
	if err != nil {
		return fmt.Errorf("open %s: %w", name, err)
	}
	if stream.CachedInfo().State.LastSeq < *cursor {
		*cursor = 0
	}
	return nil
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

// Encode returns a record's message. It fails only on one that is so large as to need the object store.
func Encode(ctx context.Context, js jetstream.JetStream, rec *core.Record) (*nats.Msg, error) {
	data, err := json.Marshal(rec)
	if err == nil && len(data) > InlineRecord && (rec.Start != nil || rec.Reopened != nil) {
		short := stored{Record: core.Record{Record: rec.Record}}
		if short.Blob, err = blob.Put(ctx, js, data); err == nil {
			data, err = json.Marshal(short)
		}
	}
	return &nats.Msg{Subject: rec.Subject(), Data: data}, err
}

// Add queues a record, and the order that follows from it if there is one, for the next commit.
// Large parameters are replaced by their names; they were stored when the run started.
func (j *Journal) Add(record *nats.Msg, order *core.Order) {
	j.add(record)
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
	data, _ := json.Marshal(message) // plain values and JSON
	j.add(&nats.Msg{Subject: order.Subject, Data: data})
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

// Commit stores what was added, and the cursor.
func (j *Journal) Commit(ctx context.Context) error {
	data, _ := json.Marshal(j.Cursor)
	j.add(&nats.Msg{Subject: cursorSubject, Data: data})
	j.pending[0].Header = nats.Header{jetstream.ExpectedLastSeqHeader: {strconv.FormatUint(j.last, 10)}}
	last, err := store.Append(ctx, j.js, j.pending)
	if err != nil {
		return fmt.Errorf("commit to the log: %w", err)
	}
	j.last, j.used = last, j.used+int64(j.bytes)
	j.pending, j.bytes = nil, 0
	return nil
}
