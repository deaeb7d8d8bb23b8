package core

import (
	"fmt"
	"slices"
	"time"

	"github.com/muster-fleet/muster/internal/text/suggest"
	"github.com/muster-fleet/muster/pkg/api"
)

// Retry returns the record that makes failed work unfinished again, in a run that is under way.
func (r *Run) Retry(now time.Time, limit, from string) (*Record, error) {
	if r.stop != nil || r.breach != nil {
		return nil, api.Errorf(api.CodeConflict, "run %s is stopping; retry it when it has ended", r.id)
	}
	again, _, err := r.pick(limit, from)
	if err != nil {
		return nil, err
	}
	rec := r.record(api.KindRetried, now, nil)
	for _, s := range r.stages {
		for _, w := range s.works {
			if again[w] {
				rec.Reopened = append(rec.Reopened, w.ref())
			}
		}
	}
	rec.Message = fmt.Sprintf("%d results are open again", len(rec.Reopened))
	return rec, nil
}

// Sequel returns the start of a run that retries this finished one. The caller fills in UID, Digest and Events.
func (r *Run) Sequel(limit, from string) (*Start, error) {
	again, picked, err := r.pick(limit, from)
	if err != nil {
		return nil, err
	}
	start := &Start{
		Plan: r.start.Plan, Only: r.start.Only, Check: r.start.Check, Simulated: r.start.Simulated, Files: r.start.Files,
		RetryOf: r.id,
	}
	for _, s := range r.stages {
		for _, w := range s.works {
			if len(w.notes) > 0 {
				start.Notes = append(start.Notes, WorkNotes{w.ref(), w.notes})
			}
			switch {
			case w.result.Reason == api.ReasonIgnored:
			case !again[w]:
				start.Kept = append(start.Kept, Kept{w.ref(), w.result, w.attempts, w.started, w.finished})
			case limit != "" && !picked[w.target] && r.finished.Status == api.Cancelled:
				// Its work was stopped by an operator, not by anyone's failure, and this one has not asked for it.
				result := api.Result{Status: api.Ignored, Reason: api.ReasonOutsideLimit}
				start.Kept = append(start.Kept, Kept{Ref: w.ref(), Result: result})
			case w.failedItself():
				start.Failed = append(start.Failed, w.ref())
			}
		}
	}
	return start, nil
}

// Complete tells whether the run has succeeded, and has left out no work that a retry could take on.
func (r *Run) Complete() bool {
	leftOut := func(w *work) bool { return w.result.Reason == api.ReasonOutsideLimit }
	return r.Finished() && r.finished.Status == api.Succeeded &&
		!slices.ContainsFunc(r.stages, func(s *stage) bool { return slices.ContainsFunc(s.works, leftOut) })
}

func (w *work) ref() Ref { return Ref{w.stage.Name, w.target.Name} }

// pick returns the works that a retry does again, and the picked targets together with their children.
func (r *Run) pick(limit, from string) (again map[*work]bool, family map[*target]bool, err error) {
	first := r.stageNamed(from)
	if from != "" && first == nil {
		var names []string
		for _, s := range r.stages {
			names = append(names, s.Name)
		}
		return nil, nil, api.Errorf(api.CodeBadRequest, "no stage is named %.80q%s", from, suggest.Nearest(from, names))
	}
	picked, err := r.picked(limit)
	if err != nil {
		return nil, nil, err
	}
	family = map[*target]bool{}
	for t := range picked {
		for member := range t.family {
			family[member] = true
		}
	}
	again = map[*work]bool{}
	for _, t := range r.targets {
		for _, w := range t.works {
			redone := family[t] && first != nil && (w.stage == first || w.stage.earlier[first.index])
			if redone && w.result.Status == api.Running {
				return nil, nil, api.Errorf(api.CodeConflict, "%s is still at work in stage %s", t.Name, w.stage.Name)
			}
			var reopen bool
			switch w.result.Reason {
			case api.ReasonIgnored:
			case api.ReasonRunStopped:
				reopen = true
			case api.ReasonLostEarlier, api.ReasonParentFailed:
				reopen = family[t]
			case api.ReasonOutsideLimit:
				reopen = family[t] || limit == ""
			default:
				reopen = (picked[t] && w.result.Status == api.Failed) || (redone && w.done())
			}
			if reopen {
				again[w] = true
			}
		}
	}
	if len(again) == 0 {
		scope := " of run " + r.id
		if limit != "" {
			scope += " within the limit"
		}
		return nil, nil, api.Errorf(api.CodeConflict,
			"nothing to retry: no target%s has failed. To redo finished work, give a limit and a stage to start from", scope)
	}
	return again, family, nil
}

// picked returns the targets within the limit or, without one, those that failed.
func (r *Run) picked(limit string) (map[*target]bool, error) {
	picked := map[*target]bool{}
	if limit == "" {
		for _, t := range r.targets {
			if slices.ContainsFunc(t.works, func(w *work) bool { return w.result.Status == api.Failed }) {
				picked[t] = true
			}
		}
		return picked, nil
	}
	indices, _, err := r.start.Plan.Select(limit)
	if err != nil {
		return nil, api.Errorf(api.CodeBadRequest, "%v", err)
	}
	for _, i := range indices {
		picked[r.targets[i]] = true
	}
	return picked, nil
}
