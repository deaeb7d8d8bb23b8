package journal

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/muster-fleet/muster/internal/wire/store"
	"github.com/muster-fleet/muster/internal/wire/task"
	"github.com/muster-fleet/muster/pkg/api"
)

// maxBundle is the size in bytes that a bundle of several tasks does not exceed. NATS reuses thousands of buffers
// for delivery, and each keeps the size of the largest message that it has held.
const maxBundle = 16 << 10

// addTask adds a task to the next commit. It extends the worker's latest bundle if it can, and never an earlier one, so
// that the worker gets the tasks of all runs in order.
func (j *Journal) addTask(to task.Address, message task.Message) (startedBundle bool) {
	limit := maxBundle
	if maxPayload := int(j.js.Conn().MaxPayload()); maxPayload > 0 {
		limit = min(limit, maxPayload/2)
	}
	for _, b := range slices.Backward(j.bundles) {
		if b.To.Service != to.Service || b.To.Backend != to.Backend {
			continue
		}
		if before := b.Size(); b.To == to && b.Add(message, limit) {
			j.bytes += b.Size() - before
			return false
		}
		break
	}
	b := &task.Bundle{To: to}
	b.Add(message, limit)
	j.bundles = append(j.bundles, b)
	j.bytes += len(to.Subject()) + b.Size() + overhead
	return true
}

// taskCounts describes the bundles in the log.
type taskCounts struct {
	// all counts each run's bundles, by run id. marked counts only those that were already stored when the run's counts were
	// last written to MUSTER_MARKS, so that the two counts can be compared.
	all, marked map[string]int
	// open holds the open tasks of the finished runs. In an intact log, there are none.
	open store.OpenTasks
}

func (j *Journal) countTasks(
	ctx context.Context, runs map[string]*Replayed, marks map[string]store.RunMark,
) (taskCounts, error) {
	counts := taskCounts{all: map[string]int{}, marked: map[string]int{}, open: store.OpenTasks{}}
	query := store.Query{Stream: api.StreamLog, Subjects: task.Address{}.Filter()}
	err := store.Read(ctx, j.js, query, func(m store.Message) error {
		id := task.AddressOf(m.Subject).Run
		switch r := runs[id]; {
		case r == nil:
			_ = store.EachTask(m, counts.open.Apply) // a bundle that cannot be decoded opens no try at a worker either
		case m.Sequence > r.First: // earlier tasks belong to a purged run of the same id
			counts.all[id]++
			if m.Sequence <= marks[id].Sequence {
				counts.marked[id]++
			}
		}
		return nil
	})
	return counts, err
}

// confirmOpen returns the ids of the runs that have one of the open tasks. It asks the stream's leader whether each task is
// still stored, because a purge may have deleted the closing message while the tasks were being read.
func (j *Journal) confirmOpen(ctx context.Context, open store.OpenTasks) ([]string, error) {
	var ids []string
	asked := map[uint64]bool{}
	for _, t := range open {
		if asked[t.Sequence] || slices.Contains(ids, t.Run) {
			continue
		}
		asked[t.Sequence] = true
		switch _, err := j.stream.GetMsg(ctx, t.Sequence); {
		case err == nil:
			ids = append(ids, t.Run)
		case !errors.Is(err, jetstream.ErrMsgNotFound):
			return nil, fmt.Errorf("read a task of run %s: %w", t.Run, err)
		}
	}
	return ids, nil
}

// CloseTasks adds a closing message for each open task of a run. It calls commit whenever the batch is full.
func (j *Journal) CloseTasks(ctx context.Context, id string, commit func() error) error {
	open, err := store.ReadOpenTasks(ctx, j.js, id)
	if err != nil {
		return err
	}
	for key, t := range open {
		j.addTask(t.To, key.Closing())
		if j.BatchFull() {
			if err := commit(); err != nil {
				return err
			}
		}
	}
	return nil
}
