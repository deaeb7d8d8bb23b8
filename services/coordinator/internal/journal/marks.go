package journal

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/nats-io/nats.go"

	"github.com/muster-fleet/muster/internal/store"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/services/coordinator/internal/core"
)

const markPrefix = "muster.mark.run."

// mark says how many of a run's messages the log had at one commit. The log may have more, but never fewer.
type mark struct {
	Sequence uint64 `json:"sequence"`
	Records  int    `json:"records"`
	// Tasks counts only while the run is under way. They are purged afterwards.
	Tasks int `json:"tasks"`
	// Heading and Digest are what stays known of a run whose records are lost.
	Heading api.Report `json:"heading"`
	Digest  string     `json:"digest,omitempty"`
}

// count adds a record, and the task that goes with it, to its run's mark.
func (j *Journal) count(rec *core.Record, withTask bool) {
	if rec.Start != nil {
		j.marks[rec.Run] = &mark{Heading: *core.Heading(rec.Run, rec.Time, rec.Start), Digest: rec.Start.Digest}
	}
	if rec.Aside {
		j.marks[rec.Run] = &mark{Heading: *rec.Summary, Digest: rec.Digest}
		j.marks[rec.Run].Heading.Stages = nil
	}
	m := j.marks[rec.Run]
	m.Records++
	if withTask {
		m.Tasks++
	}
	if rec.Kind == api.KindFinished {
		m.Heading.Status, m.Heading.Finished = rec.Status, rec.Time
		m.Heading.Total, m.Heading.Lost = rec.Summary.Total, rec.Summary.Lost
	}
	j.unmarked[rec.Run] = true
}

// writeMarks follows a commit. The log's own mark goes last, so every run that began before it has a mark too.
func (j *Journal) writeMarks(ctx context.Context, cursor json.RawMessage) error {
	if j.marks == nil {
		return nil
	}
	var messages []*nats.Msg
	add := func(subject string, value any) {
		data, _ := json.Marshal(value) // plain values and JSON
		messages = append(messages, &nats.Msg{Subject: subject, Data: data})
	}
	for id := range j.unmarked {
		m := j.marks[id]
		m.Sequence = j.last
		add(markPrefix+id, m)
		if m.Heading.Status.Final() {
			delete(j.marks, id)
		}
	}
	clear(j.unmarked)
	add(store.LogMark, store.Position{Sequence: j.last, Cursor: cursor})
	for batch := range slices.Chunk(messages, store.BatchMessages) {
		if _, err := store.Append(ctx, j.js, batch); err != nil {
			return fmt.Errorf("mark a commit in %s: %w", api.StreamMarks, err)
		}
	}
	return nil
}

// readMarks returns every run's mark. One that cannot be read is left out.
func (j *Journal) readMarks(ctx context.Context) (map[string]mark, error) {
	marks := map[string]mark{}
	query := store.Query{Stream: api.StreamMarks, Subjects: markPrefix + "*"}
	err := store.Read(ctx, j.js, query, func(m store.Message) error {
		var read mark
		if json.Unmarshal(m.Data, &read) == nil {
			marks[strings.TrimPrefix(m.Subject, markPrefix)] = read
		}
		return nil
	})
	return marks, err
}
