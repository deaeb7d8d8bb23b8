package core

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"strings"

	"github.com/muster-fleet/muster/internal/text/brief"
	"github.com/muster-fleet/muster/pkg/action"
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
// The warnings list the kept work that the corrected plan would do differently. They are returned even if there is nothing
// to retry.
func (r *Run) CorrectedRun(corrected *plan.Plan, limit, from string) (_ *Start, warnings []string, _ error) {
	start := *r.start
	start.Plan, start.Kept, start.Failed, start.Down, start.Notes = corrected, nil, nil, nil, nil
	var outside []string
	if start.Only, outside = r.limitIn(corrected); len(start.Only) == 0 && len(r.start.Only) > 0 {
		return nil, nil, api.Errorf(api.CodeBadPlan, "the corrected plan has none of the targets that the run's --limit picked")
	}
	if len(outside) > 0 {
		warnings = append(warnings, "the run began with --limit, so it leaves out the new targets: "+brief.Join(outside, 5))
	}
	moved, err := New(Started(r.id, r.started, &start), nil)
	if err == nil {
		err = moved.takeResults(r)
	}
	if err != nil {
		return nil, nil, err
	}
	next, err := moved.retryRun(limit, from, true)
	again, _, _ := moved.selectForRetry(limit, from) // it fails only if retryRun has failed
	return next, append(warnings, moved.describeKept(r, again)...), err
}

// limitIn returns the indexes, in another plan, of the targets that the run's --limit picked. It also returns the targets
// that only the other plan has. Both are empty if the run has no limit.
func (r *Run) limitIn(other *plan.Plan) (only []int, added []string) {
	picked := map[string]bool{}
	for _, i := range r.start.Only {
		picked[r.targets[i].Name] = true
	}
	for i, t := range other.Targets {
		if picked[t.Name] {
			only = append(only, i)
		} else if len(picked) > 0 && r.byName[t.Name] == nil {
			added = append(added, t.Name)
		}
	}
	return only, added
}

// counterpart returns the run's work that has the same stage and target as a work of another run, or nil.
func (r *Run) counterpart(w *work) *work {
	found, _ := r.find(w.ref()) // the error only says that there is none
	return found
}

// takeResults gives the works of a corrected plan the results that they had in the finished run.
func (r *Run) takeResults(finished *Run) error {
	r.finished = finished.finished
	for _, s := range finished.stages {
		for _, old := range s.works {
			if err := checkCorrection(old, r.counterpart(old)); err != nil {
				return err
			}
		}
	}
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
	return nil
}

// checkCorrection refuses a correction that would forget a target that is down, or misread a result. w is the corrected
// plan's counterpart of old, or nil.
func checkCorrection(old, w *work) error {
	switch {
	case old.isOutOfService() && (w == nil || w.excluded || !samePlace(old.stage, w.stage)):
		return api.Errorf(api.CodeBadPlan, "%s is out of service in stage %s, so the corrected plan must keep it in that stage. "+
			"To let other targets go on without it, raise max_unavailable", old.target.Name, old.stage.Name)
	case w != nil && old.result.Status == api.Succeeded && !samePlace(old.stage, w.stage):
		return api.Errorf(api.CodeBadPlan, "stage %s has succeeded for %s, and cannot move into or out of a block. "+
			"Leave it where it was, or give it a new name to have it run again", old.stage.Name, old.target.Name)
	}
	return nil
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
			w.result = api.Result{Status: api.Ignored, Reason: api.ReasonNotNeeded, Message: "added after the target had left the block"}
		}
	case w.block == nil && old.result.Reason == api.ReasonNotNeeded && !sameConditions(old, w):
		w.result = notStarted
	default:
		w.result, w.attempts, w.started, w.finished = old.result, old.attempts, old.started, old.finished
		w.soakUntil, w.down = old.soakUntil, old.down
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

// describeKept returns a warning for each stage that a retry does not redo for some targets, although the corrected plan
// asks for something else than was done. again holds the works that the retry does redo.
func (r *Run) describeKept(finished *Run, again map[*work]bool) (warnings []string) {
	for _, s := range r.stages {
		var changed, missed []string
		for _, w := range s.works {
			switch {
			case again[w] || w.excluded || s.IsBlock():
			case w.added && w.block != nil && w.block.result.Status == api.Succeeded && s.Part != api.PartRollback:
				missed = append(missed, w.target.Name)
			case w.result.Status == api.Succeeded && !reflect.DeepEqual(w.request(), finished.counterpart(w).request()):
				changed = append(changed, w.target.Name)
			}
		}
		if len(changed) > 0 {
			warnings = append(warnings, fmt.Sprintf("stage %s now has other parameters, but is not repeated for %s. %s",
				s.Name, brief.Join(changed, 5), s.howToRedo(changed)))
		}
		if len(missed) > 0 {
			warnings = append(warnings, fmt.Sprintf("stage %s is new, but does not run for the targets that have left block %s: %s. %s",
				s.Name, s.Block, brief.Join(missed, 5), s.howToRedo(missed)))
		}
	}
	return warnings
}

// request returns what a work asks of its worker, in a form that can be compared.
func (w *work) request() []any {
	t, s := w.target, w.stage
	params := t.Params(s.Stage)
	for key, stored := range action.Merge(s.With, t.With[s.Name]) {
		if params[key] == nil { // it has a value from the run
			params[key] = stored
		}
	}
	data, _ := json.Marshal(params) // this gives equal JSON the same spelling
	return []any{s.Action, s.Via, t.Address, t.Parent, string(data)}
}

func (s *stage) howToRedo(targets []string) string {
	limit := "PATTERN, where the pattern picks those targets"
	if len(targets) <= 5 {
		limit = strings.Join(targets, ",")
	}
	return fmt.Sprintf("To redo that work, retry with --from %s --limit %s", cmp.Or(s.Block, s.Name), limit)
}
