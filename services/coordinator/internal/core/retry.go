package core

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/muster-fleet/muster/internal/text/suggest"
	"github.com/muster-fleet/muster/pkg/api"
)

// Retry returns the record that reopens failed works in a live run. limit and from are the flags of `muster retry`.
func (r *Run) Retry(now time.Time, limit, from string) (*Record, error) {
	if r.isStopping() || r.breach != nil {
		return nil, api.Errorf(api.CodeConflict, "run %s is stopping; retry it when it has ended", r.id)
	}
	again, _, err := r.selectForRetry(limit, from)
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

// RetryRun returns the Start of a new run that retries this finished run. The caller fills in UID, Digest and Events.
func (r *Run) RetryRun(limit, from string) (*Start, error) {
	// A retry normally takes on all the work that the stop cut short. That would surprise an operator who has cancelled
	// the run, or who repairs one host of a site that is in service.
	return r.retryRun(limit, from, r.finished.Status == api.Cancelled || r.tracksOutages())
}

// retryRun is RetryRun. If strict is true, a limit also leaves out the other targets' work that never started.
func (r *Run) retryRun(limit, from string, strict bool) (*Start, error) {
	again, picked, err := r.selectForRetry(limit, from)
	if err != nil {
		return nil, err
	}
	start := &Start{
		Plan: r.start.Plan, Submission: r.start.Submission, Only: r.start.Only, Check: r.start.Check,
		Simulated: r.start.Simulated, Files: r.start.Files, FileKey: r.start.FileKey, RetryOf: r.id,
		Limit: r.start.Limit, Labels: r.start.Labels, EarlierStarters: r.start.Starters(), Corrected: r.awaitsPlanApproval(),
	}
	for _, s := range r.stages {
		for _, w := range s.works {
			if len(w.notes) > 0 {
				start.Notes = append(start.Notes, WorkNotes{w.ref(), w.notes})
			}
			if w.carriesChange() && (again[w] || w.changedBefore) {
				start.Changed = append(start.Changed, w.ref())
			}
			if w.down {
				start.Down = append(start.Down, w.ref())
			}
			// The inner works of a block keep their results, from which a later retry knows where to go on.
			leftOut := strict && limit != "" && !picked[w.target] && !w.topLevel().takesSlotAsLost()
			switch {
			case w.excluded && w.result.Status == api.Ignored:
			case !again[w] || (leftOut && w.block != nil):
				start.Kept = append(start.Kept, Kept{w.ref(), w.result, w.attempts, w.started, w.finished, w.soakUntil})
			case leftOut:
				result := api.Result{Status: api.Ignored, Reason: api.ReasonOutsideLimit}
				start.Kept = append(start.Kept, Kept{Ref: w.ref(), Result: result})
			case w.failedItself():
				start.Failed = append(start.Failed, w.ref())
			}
		}
	}
	return start, nil
}

// Complete tells whether the run has succeeded, and no work was left out by the --limit of a retry.
func (r *Run) Complete() bool {
	leftOut := func(w *work) bool { return w.result.Reason == api.ReasonOutsideLimit }
	return r.Finished() && r.finished.Status == api.Succeeded &&
		!slices.ContainsFunc(r.stages, func(s *stage) bool { return slices.ContainsFunc(s.works, leftOut) })
}

func (w *work) ref() Ref { return Ref{w.stage.Name, w.target.Name} }

// selectForRetry returns the works that a retry redoes. It also returns the selected targets and their descendants.
func (r *Run) selectForRetry(limit, from string) (again map[*work]bool, family map[*target]bool, err error) {
	first, err := r.retryStage(from)
	if err != nil {
		return nil, nil, err
	}
	picked, err := r.retryTargets(limit)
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
			if w.block != nil || w.excluded {
				continue
			}
			redone := family[t] && first != nil && r.follows(w.stage, first)
			if redone && w.result.Status == api.Running {
				return nil, nil, api.Errorf(api.CodeConflict,
					"%s is still running in stage %s; retry when that stage has ended for it", t.Name, w.stage.Name)
			}
			var reopen bool
			switch w.result.Reason {
			case api.ReasonRunStopped, api.ReasonNoSlot:
				reopen = true
			case api.ReasonLostEarlier, api.ReasonParentFailed:
				reopen = family[t]
			case api.ReasonOutsideLimit:
				reopen = family[t] || limit == ""
			default:
				reopen = (picked[t] && w.result.Status == api.Failed) || (redone && w.done())
			}
			if !reopen {
				continue
			}
			restart := r.restartAt(w, redone, first)
			redo := w.innerToRedo(restart)
			if restart != nil && len(redo) < len(w.inner) && w.gotThrough() {
				return nil, nil, api.Errorf(api.CodeConflict,
					"%s has been through block %s and is in service, so it must not skip the stages before %s; use --from %[2]s",
					t.Name, w.stage.Name, from)
			}
			markForRetry(again, w, redo)
		}
		// An earlier stage that is redone may give `when` or `unless` another value.
		for _, w := range t.works {
			notNeeded := w.block == nil && !w.excluded && w.result.Reason == api.ReasonNotNeeded
			if notNeeded && t.lastWorkBefore(w.stage, func(earlier *work) bool { return again[earlier] }) != nil {
				markForRetry(again, w, w.inner)
			}
		}
	}
	if len(again) == 0 {
		return nil, nil, r.nothingToRetry(limit, picked)
	}
	return again, family, nil
}

func markForRetry(again map[*work]bool, w *work, inner []*work) {
	again[w] = true
	for _, w := range inner {
		if !w.excluded {
			again[w] = true
		}
	}
}

// retryStage returns the stage that --from names, or nil if from is empty.
func (r *Run) retryStage(from string) (*stage, error) {
	first := r.stageNamed(from)
	if from != "" && first == nil {
		var names []string
		for _, s := range r.stages {
			names = append(names, s.Name)
		}
		return nil, api.Errorf(api.CodeBadRequest, "no stage is named %.80q%s", from, suggest.Nearest(from, names))
	}
	if first != nil && first.Block != "" && first.Part != api.PartStages {
		return nil, api.Errorf(api.CodeBadRequest,
			"a retry cannot start at %s, which is under `%s`; name block %s, or one of its `stages`", from, first.Part, first.Block)
	}
	return first, nil
}

// follows tells whether a block or plain stage is the stage first, contains it, or comes after it.
func (r *Run) follows(s, first *stage) bool {
	if first.Block != "" {
		first = r.stageNamed(first.Block)
	}
	return s == first || s.earlier[first.index]
}

// restartAt returns the inner stage from which --from redoes a block's work, or nil if --from does not apply to the work.
func (r *Run) restartAt(w *work, redone bool, first *stage) *stage {
	switch {
	case !redone || !w.stage.IsBlock():
		return nil
	case first.Block == w.stage.Name:
		return first
	}
	return r.stages[w.stage.Inner[0]]
}

func (r *Run) nothingToRetry(limit string, picked map[*target]bool) error {
	for _, t := range r.targets {
		if i := slices.IndexFunc(t.works, (*work).isFailingInBlock); i >= 0 && picked[t] {
			return api.Errorf(api.CodeConflict,
				"%s is still inside block %s; retry when its rollback and always stages have ended", t.Name, t.works[i].stage.Name)
		}
	}
	for _, t := range r.targets {
		if picked[t] && len(t.works) == 0 && len(r.start.Only) > 0 {
			return api.Errorf(api.CodeConflict,
				"nothing to retry: run %s began with a --limit that left out %s. For that target, start a new run", r.id, t.Name)
		}
	}
	scope := " of run " + r.id
	if limit != "" {
		scope += " within the limit"
	}
	return api.Errorf(api.CodeConflict,
		"nothing to retry: no target%s has failed. To redo finished work, give both --limit and --from", scope)
}

// retryTargets returns the targets that the limit selects. Without a limit, it returns the targets that failed, or
// that were stopped inside a block.
func (r *Run) retryTargets(limit string) (map[*target]bool, error) {
	if id, isCause := strings.CutPrefix(limit, causePrefix); isCause {
		return r.targetsOfCause(id)
	}
	picked := map[*target]bool{}
	if limit == "" {
		for _, t := range r.targets {
			if slices.ContainsFunc(t.works, func(w *work) bool { return w.result.Status == api.Failed || w.stoppedInside() }) {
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
