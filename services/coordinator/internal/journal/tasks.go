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

// taskCounts holds, by run, how many task messages the log has: in all, and up to the run's mark.
type taskCounts struct {
	all, marked map[string]int
	// open gives the run of each subject whose last message is not a closing one.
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

// findReopened returns the finished runs that have an open task. It asks the stream's leader again for each such task,
// because a purge may have overtaken the reader.
func (j *Journal) findReopened(ctx context.Context, open map[string]string, live map[string]*Replayed) ([]string, error) {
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

// CloseTasks adds a closing message for each open task of a run, and calls commit whenever the journal is full.
func (j *Journal) CloseTasks(ctx context.Context, id string, commit func() error) error {
	var open []string
	err := store.Read(ctx, j.js, store.Query{Stream: api.StreamLog, Subjects: runTasks(id), Latest: true},
		func(m store.Message) error {
			if isOpen(m) {
				open = append(open, m.Subject)
			}
			return nil
		})
	for ; err == nil && len(open) > 0; open = open[1:] {
		j.addTask(open[0], task.Message{V: task.Version, Closed: true})
		if j.Full() {
			err = commit()
		}
	}
	return err
}
