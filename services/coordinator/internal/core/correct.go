package core

import (
	"maps"
	"reflect"

	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/plan"
)

// A correction is a retry with another plan. It first moves the results of the finished run into the corrected plan, as if
// that plan had been run and stopped before its new work. Then it is an ordinary retry of that made-up run.

// notStarted is the result that makes a retry take a work up.
var notStarted = api.Result{Status: api.Skipped, Reason: api.ReasonRunStopped}

// CorrectedRun is RetryRun with a corrected plan. Stages and targets are matched by name. limit and from refer to the
// corrected plan. The caller also sets the Start's Submission and files.
//
// The warnings describe what the operator may not expect, such as kept work that the corrected plan would do differently.
// They are returned even if there is nothing to retry.
func (r *Run) CorrectedRun(corrected *plan.Plan, limit, from string) (_ *Start, warnings []string, _ error) {
	start := *r.start
	start.Plan, start.Kept, start.Failed, start.Changed, start.Down, start.Notes = corrected, nil, nil, nil, nil, nil
	start.Corrected = r.awaitsPlanApproval() || (r.start.Plan.HasApproval() && !reflect.DeepEqual(corrected, r.start.Plan))
	if start.Only = r.limitIn(corrected); len(start.Only) == 0 && len(r.start.Only) > 0 {
		return nil, nil, api.Errorf(api.CodeBadPlan, "the corrected plan has none of the targets that the run's --limit picked")
	}
	moved, err := New(Started(r.id, r.started, &start), nil)
	if err == nil {
		err = moved.checkCorrection(r)
	}
	if err != nil {
		return nil, nil, err
	}
	moved.takeResults(r)
	next, err := moved.retryRun(limit, from, true)
	again, _, _ := moved.selectForRetry(limit, from) // it fails only if retryRun has failed
	return next, append(moved.describeTargets(r), moved.describeKept(r, again)...), err
}

// limitIn returns the indexes, in another plan, of the targets that the run's --limit picked.
func (r *Run) limitIn(other *plan.Plan) (only []int) {
	picked := map[string]bool{}
	for _, i := range r.start.Only {
		picked[r.targets[i].Name] = true
	}
	for i, t := range other.Targets {
		if picked[t.Name] {
			only = append(only, i)
		}
	}
	return only
}

// counterpart returns the run's work that has the same stage and target as a work of another run, or nil.
func (r *Run) counterpart(w *work) *work {
	found, _ := r.find(w.ref()) // the error only says that there is none
	return found
}

// takeResults gives the works of a corrected plan the results that they had in the finished run.
func (r *Run) takeResults(finished *Run) {
	r.finished = finished.finished
	for _, s := range r.stages {
		for _, w := range s.works {
			w.takeResult(finished.counterpart(w))
		}
	}
	for _, s := range r.stages {
		for _, w := range s.works {
			if w.block == nil && w.isLostWithoutCause() {
				w.result = notStarted
			}
		}
	}
}

func samePlace(a, b *stage) bool {
	return a.Block == b.Block && a.Part == b.Part && a.IsBlock() == b.IsBlock()
}

// takeResult copies the state of the finished run's work. old is nil if that run had no such work.
func (w *work) takeResult(old *work) {
	succeeded := old != nil && old.result.Status == api.Succeeded
	switch {
	case w.excluded && !succeeded:
	case old == nil || (old.excluded && !succeeded) || !samePlace(old.stage, w.stage):
		w.added, w.result = true, notStarted
		if w.block != nil && w.block.result.Status != api.Failed && w.block.result.Status != api.Skipped {
			const message = "added after the target had left the block"
			w.result = api.Result{Status: api.Ignored, Reason: api.ReasonNotNeeded, Message: message}
		}
	case w.block == nil && old.result.Reason == api.ReasonNotNeeded && !sameConditions(old, w):
		w.result = notStarted
	default:
		w.result, w.attempts, w.started, w.finished = old.result, old.attempts, old.started, old.finished
		w.soakUntil, w.down, w.changedBefore = old.soakUntil, old.down, old.changedBefore
		if old.stage.Action == w.stage.Action && old.stage.Via == w.stage.Via {
			w.notes = old.notes
		}
	}
	if w.block != nil && !w.excluded && !w.added && !w.wasTried() && w.block.result.Reason == api.ReasonRunStopped {
		w.result = notStarted
	}
}

func sameConditions(a, b *work) bool {
	return a.stage.When == b.stage.When && a.stage.Unless == b.stage.Unless && maps.Equal(a.target.Labels, b.target.Labels)
}

// isLostWithoutCause tells whether the work was passed over because of a failure that the corrected plan no longer has.
func (w *work) isLostWithoutCause() bool {
	if w.result.Reason != api.ReasonLostEarlier && w.result.Reason != api.ReasonParentFailed {
		return false
	}
	for t := w.target; t != nil; t = t.parent {
		if t.lastWorkBefore(w.stage, func(earlier *work) bool { return earlier.lost() && earlier.failedItself() }) != nil {
			return false
		}
	}
	return true
}
