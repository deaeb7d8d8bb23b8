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

// damagePollInterval is how often a worker checks whether the coordinator has reported a damaged store.
const damagePollInterval = 2 * time.Second

// checkStore returns an error, and cancels all tries, if the store is damaged. In a damaged store, a task may look open
// only because the message that closed it was lost. The worker keeps its lease, because only the lease's holder answers
// `muster doctor`, which should show the damage.
func (f *follower) checkStore(ctx context.Context) error {
	err := store.CheckIntact(ctx, f.js)
	if err == nil {
		f.w.damage.Store(nil)
	}
	if damage, ok := errors.AsType[*api.Error](err); ok && damage.Code == api.CodeStoreDamaged {
		previous := f.w.damage.Swap(damage)
		if previous == nil {
			f.w.cfg.Log.Error().Err(err).Msg("standing by")
		}
		for _, t := range f.tries {
			t.cancel()
		}
		clear(f.tries)
	}
	return err
}

// awaitDamage blocks until the coordinator reports a damaged store or ctx ends. Its error says which happened.
func (f *follower) awaitDamage(ctx context.Context) error {
	ticker := time.NewTicker(damagePollInterval)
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

// dropTasksOfEndedRuns goes through the tasks that were already stored when the worker began to read, and drops those
// whose runs have ended. It returns an error if the log has lost a task of an unfinished run.
//
// The worker checks this itself, because it may start before a coordinator has checked the log. If the message that
// closed a try was lost, the worker would otherwise repeat that try.
func (f *follower) dropTasksOfEndedRuns(ctx context.Context, backlog store.OpenTasks) (err error) {
	marks := map[string]store.RunMark{}
	for key, msg := range backlog {
		mark, known := marks[msg.Run]
		if !known {
			if mark, err = f.checkRun(ctx, msg.Run); err != nil {
				return err
			}
			marks[msg.Run] = mark
		}
		if mark.Heading.Status.Final() || (mark.Purged && msg.Sequence <= mark.Sequence) {
			delete(backlog, key)
		}
	}
	return nil
}

// checkRun returns a run's mark, in which the coordinator has recorded how many bundles of tasks the log must hold. It
// returns an error if the run is unfinished and the log holds fewer.
func (f *follower) checkRun(ctx context.Context, run string) (store.RunMark, error) {
	mark, err := store.ReadRunMark(ctx, f.js, run)
	if err != nil || mark.Heading.Status.Final() || mark.Tasks == 0 {
		return mark, err
	}
	info, err := store.Info(ctx, f.js, api.StreamLog, task.Address{Run: run}.Filter())
	if err != nil {
		return mark, err
	}
	missing := mark.Tasks
	for _, count := range info.State.Subjects {
		missing -= int(count)
	}
	if missing > 0 {
		return mark, fmt.Errorf("the log has lost tasks of run %s", run)
	}
	return mark, nil
}
