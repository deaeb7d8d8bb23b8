package journal

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/muster-fleet/muster/internal/wire/store"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/services/coordinator/internal/core"
)

// A commit cannot span two streams. So an entry of the history is first stored in the log, in the same commit as its
// command's records. CopyHistory then copies it to the history stream, and only a copied entry is purged from the log.

const (
	// positionHeader, on an entry in the history stream, holds the entry's position as JSON.
	positionHeader = "Muster-Log-Position"
	copyTimeout    = 5 * time.Second
)

// position is where and when the log stored an entry. The sequence alone is not enough, because a log that was restored
// from a backup uses its sequences again.
type position struct {
	Sequence uint64    `json:"sequence"`
	Stored   time.Time `json:"stored"`
}

func (p position) isPast(m store.Message) bool {
	return m.Sequence <= p.Sequence && !m.Stored.After(p.Stored)
}

// historyOf returns the entry for a record that has a Command.
func historyOf(rec *core.Record) api.HistoryEntry {
	entry := api.HistoryEntry{Time: rec.Time, Command: *rec.Command, Run: rec.Run, Now: rec.Now}
	if rec.Kind != api.KindStopping { // that record names the stage that breached a limit, if any
		entry.Stage = rec.Stage
	}
	if rec.Start != nil {
		run := core.Heading(rec.Run, rec.Time, rec.Start)
		entry.RetryOf, entry.Name, entry.Check, entry.Labels = run.RetryOf, run.Name, run.Check, run.Labels
	}
	return entry
}

// AddHistory gives an entry its id, and queues it for the next commit. Add does that for each record that has a Command.
func (j *Journal) AddHistory(entry api.HistoryEntry) {
	entry.ID = rand.Text()
	var data bytes.Buffer
	encoder := json.NewEncoder(&data)
	encoder.SetEscapeHTML(false) // escapes would make a reason up to six times as large
	_ = encoder.Encode(entry)    // cannot fail: it holds only plain values
	j.add(&nats.Msg{Subject: store.HistoryOutbox, Data: bytes.TrimSpace(data.Bytes())})
}

// PurgeHistory deletes the entries up to a sequence from the log. They must have been copied.
func (j *Journal) PurgeHistory(ctx context.Context, through uint64) error {
	through = min(through, j.marked)
	if through == 0 { // NATS takes a sequence of 1 to mean that everything is to be purged
		return nil
	}
	return j.stream.Purge(ctx, jetstream.WithPurgeSubject(store.HistoryOutbox), jetstream.WithPurgeSequence(through+1))
}

// CopyHistory copies the log's entries to the history stream in order, until ctx ends or an error occurs. It calls copied
// with the log's sequence of each entry that the history stream has.
//
// Each entry is copied exactly once. The history stream's last entry says where to go on, and each write names the
// sequence at which it expects that stream to end. So a late write of an earlier attempt or leader cannot add a duplicate.
func CopyHistory(ctx context.Context, js jetstream.JetStream, copied func(sequence uint64)) error {
	last, done, err := findHistoryEnd(ctx, js)
	if err != nil {
		return fmt.Errorf("find the end of %s: %w", api.StreamHistory, err)
	}
	outbox := store.Query{Stream: api.StreamLog, Subjects: store.HistoryOutbox}
	return store.Follow(ctx, js, outbox, func(m store.Message) error {
		var entry api.HistoryEntry
		if !done.isPast(m) && json.Unmarshal(m.Data, &entry) == nil {
			if err := trimHistory(ctx, js); err != nil {
				return fmt.Errorf("make room in %s: %w", api.StreamHistory, err)
			}
			at, _ := json.Marshal(position{m.Sequence, m.Stored}) // cannot fail
			message := &nats.Msg{Subject: subjectOf(entry), Data: m.Data, Header: nats.Header{positionHeader: {string(at)}}}
			ctx, cancel := context.WithTimeout(ctx, copyTimeout)
			defer cancel()
			ack, err := js.PublishMsg(ctx, message, jetstream.WithExpectLastSequence(last))
			if err != nil {
				return fmt.Errorf("write to %s: %w", api.StreamHistory, err)
			}
			last = ack.Sequence
		}
		copied(m.Sequence)
		return nil
	})
}

// findHistoryEnd returns the history stream's last sequence, and the position that its last entry had in the log.
func findHistoryEnd(ctx context.Context, js jetstream.JetStream) (last uint64, at position, _ error) {
	ctx, cancel := context.WithTimeout(ctx, copyTimeout)
	defer cancel()
	stream, err := js.Stream(ctx, api.StreamHistory)
	if err != nil {
		return 0, at, err
	}
	last = stream.CachedInfo().State.LastSeq
	if last == 0 {
		return 0, at, nil
	}
	m, err := stream.GetMsg(ctx, last)
	if errors.Is(err, jetstream.ErrMsgNotFound) { // every entry has expired
		return last, at, nil
	}
	if err == nil {
		_ = json.Unmarshal([]byte(m.Header.Get(positionHeader)), &at) // without a position, every entry in the log is copied
	}
	return last, at, err
}
