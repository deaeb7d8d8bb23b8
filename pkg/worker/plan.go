package worker

import (
	"context"
	"fmt"
	"reflect"

	"github.com/muster-fleet/muster/internal/wire/started"
	"github.com/muster-fleet/muster/pkg/plan"
)

// derivedKey identifies a cached result of FromPlan. It includes the run's UID, because a run's id can be reused after
// the run is purged.
type derivedKey struct {
	run, uid, stage string
	valueType       reflect.Type
}

// FromPlan calls derive with the whole plan of the task's run, and returns the result. Use it when an action must know
// about other targets, for example to avoid the addresses that the plan gives them. The plan includes the targets
// outside --limit. If FromPlan returns an error, the Func must return that error.
//
// The result is cached for each run, stage and type T, but derive may be called again at any time. Concurrent tries
// share the result, so protect it with a lock if you modify it.
func FromPlan[T any](ctx context.Context, t *Task, derive func(*plan.Plan) T) (T, error) {
	return FromLimitedPlan(ctx, t, func(p *plan.Plan, _ []int) T { return derive(p) })
}

// FromLimitedPlan is like [FromPlan], but also gives derive the indexes of the targets that --limit selected. If the run
// has no --limit, only is empty.
func FromLimitedPlan[T any](ctx context.Context, t *Task, derive func(p *plan.Plan, only []int) T) (T, error) {
	type runStart struct {
		Plan plan.Plan
		Only []int
	}
	key := derivedKey{t.Run, t.try.msg.RunUID(), t.Stage, reflect.TypeFor[T]()}
	value, err := t.try.w.derived.get(key, func() (any, error) {
		start, err := started.Read[runStart](ctx, t.try.js, t.Run)
		if err != nil {
			return nil, fmt.Errorf("read the plan of run %s: %w", t.Run, err)
		}
		return derive(&start.Plan, start.Only), nil
	})
	derived, _ := value.(T)
	return derived, err
}
