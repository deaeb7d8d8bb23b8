package worker

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/muster-fleet/muster/internal/wire/store"
	"github.com/muster-fleet/muster/internal/wire/task"
	"github.com/muster-fleet/muster/pkg/api"
)

// damagePoll is how often a worker looks for the coordinator's report of damage.
const damagePoll = 2 * time.Second

// checkStore makes the worker stand by while the store is damaged: a task may be open only because its end was lost.
// The worker keeps its lease, so that it can answer `muster doctor` with the cause.
func (f *follower) checkStore(ctx context.Context) error {
	err := store.CheckIntact(ctx, f.js)
	if err == nil {
		f.w.damage.Store(nil)
	}
	if damage, ok := errors.AsType[*api.Error](err); ok && damage.Code == api.CodeStoreDamaged {
		if f.w.damage.Swap(damage) == nil {
			f.w.cfg.Log.Error().Err(err).Msg("standing by")
		}
		for _, t := range f.tries {
			t.cancel()
		}
		clear(f.tries)
	}
	return err
}

// awaitDamage returns the refusal once damage has been reported, or the context's error.
func (f *follower) awaitDamage(ctx context.Context) error {
	ticker := time.NewTicker(damagePoll)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-ticker.C:
		}
		if err := store.ReportedDamage(ctx, f.js); errors.Is(err, &api.Error{Code: api.CodeStoreDamaged}) {
			return err
		}
	}
}

// closeEnded closes the tasks of runs that have ended, and fails if the log has lost a task of any other run. A worker
// may come before a coordinator has checked the log, and must not redo a try whose closing message is lost.
func (f *follower) closeEnded(ctx context.Context, backlog map[string]storedTask) (err error) {
	marks := map[string]store.RunMark{}
	for subject, msg := range backlog {
		if msg.Closed {
			continue
		}
		mark, known := marks[msg.Run]
		if !known {
			if mark, err = f.checkRun(ctx, msg.Run); err != nil {
				return err
			}
			marks[msg.Run] = mark
		}
		if mark.Heading.Status.Final() || (mark.Purged && msg.sequence <= mark.Sequence) {
			backlog[subject] = closedTask
		}
	}
	return nil
}

func (f *follower) checkRun(ctx context.Context, run string) (store.RunMark, error) {
	mark, err := store.ReadRunMark(ctx, f.js, run)
	if err != nil || mark.Heading.Status.Final() || mark.Tasks == 0 {
		return mark, err
	}
	info, err := store.Info(ctx, f.js, api.StreamLog, task.Subject("*", "*", run, "*", ">"))
	if err != nil {
		return mark, err
	}
	missing := mark.Tasks
	for _, count := range info.State.Subjects {
		missing -= int(count)
	}
	if missing > 0 {
		return mark, fmt.Errorf("the log has lost %d tasks of run %s", missing, run)
	}
	return mark, nil
}
