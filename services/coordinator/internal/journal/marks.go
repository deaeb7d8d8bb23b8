package journal

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/muster-fleet/muster/internal/wire/store"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/services/coordinator/internal/core"
)

// countInMark adds a record to the run's mark. The mark says how many of the run's messages the log must hold.
func (j *Journal) countInMark(rec *core.Record) {
	if rec.Start != nil {
		j.marks[rec.Run] = &store.RunMark{Heading: *core.Heading(rec.Run, rec.Time, rec.Start), Digest: rec.Start.Digest}
	}
	if rec.Aside {
		j.marks[rec.Run] = &store.RunMark{Heading: *rec.Summary, Digest: rec.Digest}
		j.marks[rec.Run].Heading.Stages = nil
	}
	m := j.marks[rec.Run]
	m.Records++
	if rec.Kind == api.KindFinished {
		m.Heading.Status, m.Heading.Finished = rec.Status, rec.Time
		m.Heading.Total, m.Heading.Lost = rec.Summary.Total, rec.Summary.Lost
	}
	j.changedMarks[rec.Run] = true
}

// marking is the write of one commit's marks.
type marking struct {
	sequence uint64 // where the commit ends
	done     chan struct{}
	err      error // set before done is closed
}

// startMarks begins to record in MUSTER_MARKS what the log holds after a commit. It writes the message counts of each
// changed run first, and the log's last sequence last. So if a run started before the recorded last sequence, the run is
// certain to have its counts recorded too.
func (j *Journal) startMarks(ctx context.Context, cursor json.RawMessage) {
	if j.marks == nil {
		return
	}
	var messages []*nats.Msg
	for id := range j.changedMarks {
		m := j.marks[id]
		m.Sequence = j.last
		delete(j.purged, id) // a new run may have reused a purged run's id
		messages = append(messages, markMessage(store.RunMarks+id, m))
		if m.Heading.Status.Final() {
			delete(j.marks, id)
		}
	}
	clear(j.changedMarks)
	end := markMessage(store.LogMark, store.Position{Sequence: j.last, Cursor: cursor})
	write := &marking{sequence: j.last, done: make(chan struct{})}
	j.marking = write
	go func() {
		defer close(write.done)
		// Most commits change one run. Two single messages cost NATS far less than one atomic batch, which it stages in files.
		if write.err = storeMarks(ctx, j.js, messages); write.err == nil {
			write.err = storeMarks(ctx, j.js, []*nats.Msg{end})
		}
	}()
}

// MarksDone returns a channel that is closed when the marks that are being written are stored or have failed. AwaitMarks
// then says which. The channel is nil if there is nothing to await.
func (j *Journal) MarksDone() <-chan struct{} {
	if j.marking == nil {
		return nil
	}
	return j.marking.done
}

// AwaitMarks returns once the marks of every commit so far are stored.
func (j *Journal) AwaitMarks() error {
	if j.marking == nil {
		return nil
	}
	<-j.marking.done
	if j.marking.err != nil {
		return j.marking.err
	}
	j.marked, j.marking = j.marking.sequence, nil
	return nil
}

func markMessage(subject string, value any) *nats.Msg {
	data, _ := json.Marshal(value) // cannot fail: it holds only plain values and JSON
	return &nats.Msg{Subject: subject, Data: data}
}

// appendMarks stores marks after those of the last commit.
func (j *Journal) appendMarks(ctx context.Context, messages []*nats.Msg) error {
	if err := j.AwaitMarks(); err != nil {
		return err
	}
	return storeMarks(ctx, j.js, messages)
}

func storeMarks(ctx context.Context, js jetstream.JetStream, messages []*nats.Msg) error {
	for batch := range slices.Chunk(messages, store.BatchMessages) {
		if _, err := store.Append(ctx, js, batch); err != nil {
			return fmt.Errorf("write to %s: %w", api.StreamMarks, err)
		}
	}
	return nil
}

// readMarks returns each run's message counts from MUSTER_MARKS, by run id. It skips an entry that cannot be decoded.
func (j *Journal) readMarks(ctx context.Context) (map[string]store.RunMark, error) {
	marks := map[string]store.RunMark{}
	query := store.Query{Stream: api.StreamMarks, Subjects: store.RunMarks + "*"}
	err := store.Read(ctx, j.js, query, func(m store.Message) error {
		var read store.RunMark
		if json.Unmarshal(m.Data, &read) == nil {
			marks[strings.TrimPrefix(m.Subject, store.RunMarks)] = read
		}
		return nil
	})
	return marks, err
}
