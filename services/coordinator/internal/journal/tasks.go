package journal

import (
	"context"
	"encoding/json"
	"slices"
	"strings"

	"github.com/muster-fleet/muster/internal/wire/store"
	"github.com/muster-fleet/muster/internal/wire/task"
	"github.com/muster-fleet/muster/pkg/api"
)

// taskCounts describes the task messages in the log.
type taskCounts struct {
	// all counts each run's task messages, by run id. marked counts only those that were already stored when the run's
	// counts were last written to MUSTER_MARKS, so that the two counts can be compared.
	all, marked map[string]int
	// open maps the subject of each open task to the id of its run.
	open map[string]string
}

func (j *Journal) countTasks(
	ctx context.Context, runs map[string]*Replayed, marks map[string]store.RunMark,
) (taskCounts, error) {
	counts := taskCounts{all: map[string]int{}, marked: map[string]int{}, open: map[string]string{}}
	err := store.Read(ctx, j.js, store.Query{Stream: api.StreamLog, Subjects: runTasks("*")}, func(m store.Message) error {
		id := strings.SplitN(m.Subject, ".", 6)[4]
		if isOpen(m) {
			counts.open[m.Subject] = id
		} else {
			delete(counts.open, m.Subject)
		}
		if r := runs[id]; r != nil && m.Sequence > r.First { // earlier tasks belong to a purged run of the same id
			counts.all[id]++
			if m.Sequence <= marks[id].Sequence {
				counts.marked[id]++
			}
		}
		return nil
	})
	return counts, err
}

// findFinishedWithOpenTasks returns the ids of the finished runs that have an open task. It confirms each task with the
// stream's leader, because a purge may have deleted the closing message while the tasks were being read.
func (j *Journal) findFinishedWithOpenTasks(
	ctx context.Context, open map[string]string, live map[string]*Replayed,
) ([]string, error) {
	var ids []string
	for subject, id := range open {
		if live[id] != nil || slices.Contains(ids, id) {
			continue
		}
		var last struct{ Closed bool }
		sequence, err := store.ReadLast(ctx, j.js, api.StreamLog, subject, &last)
		if err != nil {
			return nil, err
		}
		if sequence > 0 && !last.Closed {
			ids = append(ids, id)
		}
	}
	return ids, nil
}

func runTasks(id string) string { return task.Subject("*", "*", id, "*", ">") }

func isOpen(m store.Message) bool {
	var message struct{ Closed bool }
	return json.Unmarshal(m.Data, &message) == nil && !message.Closed
}

// CloseTasks adds a closing message for each open task of a run. It calls commit whenever the batch is full.
func (j *Journal) CloseTasks(ctx context.Context, id string, commit func() error) error {
	var open []string
	err := store.Read(ctx, j.js, store.Query{Stream: api.StreamLog, Subjects: runTasks(id), Latest: true},
		func(m store.Message) error {
			if isOpen(m) {
				open = append(open, m.Subject)
			}
			return nil
		})
	if err != nil {
		return err
	}
	for _, subject := range open {
		j.addTask(subject, task.Message{V: task.Version, Closed: true})
		if j.BatchFull() {
			if err := commit(); err != nil {
				return err
			}
		}
	}
	return nil
}
