package core

import (
	"slices"

	"github.com/muster-fleet/muster/pkg/api"
)

// A target in a block has one work for the block itself, and one for each inner stage. The block's work is the only one
// that the rest of the run sees: it waits for gates and slots, holds the lock, and counts in the limits. It is running from
// its entered record to its ended record. Meanwhile the inner works run one at a time, and wait for no other target.

// isInsideBlock tells whether this is a block's own work, and the target has entered the block and not left it.
func (w *work) isInsideBlock() bool { return w.stage.IsBlock() && w.result.Status == api.Running }

// topLevel returns the block's work for an inner work, and otherwise the work itself.
func (w *work) topLevel() *work {
	if w.block != nil {
		return w.block
	}
	return w
}

// firstInner returns the first of a block's inner works that is in the part and matches, or nil. An empty part means any.
func (w *work) firstInner(part string, matches func(*work) bool) *work {
	for _, inner := range w.inner {
		if (part == "" || inner.stage.Part == part) && matches(inner) {
			return inner
		}
	}
	return nil
}

// current returns the inner work that a block's work has reached, or nil if all inner works have ended.
func (w *work) current() *work { return w.firstInner("", (*work).unfinished) }

// fellShort tells whether an inner work has ended without doing its job: it failed, or it was skipped.
func (w *work) fellShort() bool { return w.failed() || w.result.Status == api.Skipped }

// wasTried tells whether a try of the work has begun since the work was last reopened.
func (w *work) wasTried() bool { return !w.started.IsZero() }

func (w *work) foundDeployed() bool { return w.result.Reason == api.ReasonAlreadyDeployed }

// gotThrough tells whether a target that has left a block did all of the block's `stages`.
func (w *work) gotThrough() bool { return w.firstInner(api.PartStages, (*work).fellShort) == nil }

// rolledBack tells whether a block's rollback has run to its end without a failure. A failure under ignore_errors counts
// too: the rollback goes on after it, but nothing shows that the target is in service.
func (w *work) rolledBack() bool {
	incomplete := func(inner *work) bool {
		return inner.unfinished() || inner.fellShort() || inner.result.Status == api.Failed
	}
	return w.firstInner(api.PartRollback, (*work).wasTried) != nil && w.firstInner(api.PartRollback, incomplete) == nil
}

// restored tells whether a target that leaves a block is in service: it never went down, got through the stages or was
// rolled back, and no always stage failed.
func (w *work) restored() bool {
	return (!w.down || w.gotThrough() || w.rolledBack()) && w.firstInner(api.PartAlways, (*work).fellShort) == nil
}

// advance returns the next decision about a target that is inside a block.
func (r *Run) advance(block *work, m Moment) *Record {
	if w := block.current(); w != nil {
		return r.examineInner(w, m)
	}
	return r.ended(block, m.Now, block.blockResult())
}

// examineInner is examine for an unfinished inner work.
func (r *Run) examineInner(w *work, m Moment) *Record {
	switch {
	case w.block.done():
		return r.ended(w, m.Now, w.resultWithoutEntry())
	case !w.block.isInsideBlock() || w.block.current() != w:
		return nil
	}
	if result := w.resultWithoutTry(); result != nil && w.result.Status == api.Pending {
		return r.ended(w, m.Now, *result)
	}
	switch {
	case w.mustStop():
		return r.stopWork(w, m.Now)
	case w.result.Status == api.Running:
		return r.signalled(w, m)
	}
	if result := w.checkConditions(); result != nil {
		return r.ended(w, m.Now, *result)
	}
	return r.firstTry(w, m.Now)
}

// resultWithoutEntry returns the result of an inner work whose target never entered the block.
func (w *work) resultWithoutEntry() api.Result {
	block := w.block.result
	switch {
	case w.stage.Part == api.PartRollback:
		return api.Result{Status: api.Ignored, Reason: api.ReasonNotNeeded}
	case block.Status == api.Failed:
		return api.Result{Status: api.Skipped, Reason: api.ReasonLostEarlier, Message: block.Message}
	}
	return api.Result{Status: block.Status, Reason: block.Reason}
}

// resultWithoutTry returns a result if the target's earlier inner works make this one unnecessary, and otherwise nil.
func (w *work) resultWithoutTry() *api.Result {
	block, part := w.block, w.stage.Part
	if part == api.PartAlways {
		return nil
	}
	if failure := block.firstInner(part, (*work).failed); failure != nil {
		return &api.Result{Status: api.Skipped, Reason: api.ReasonLostEarlier, Message: "failed in stage " + failure.stage.Name}
	}
	// A target that was stopped before its first try is not down, and has nothing to roll back.
	if part == api.PartRollback && (!block.down || block.gotThrough()) {
		return &api.Result{Status: api.Ignored, Reason: api.ReasonNotNeeded}
	}
	if part == api.PartStages && block.firstInner(part, (*work).foundDeployed) != nil {
		return &api.Result{Status: api.Ignored, Reason: api.ReasonAlreadyDeployed}
	}
	return nil
}

// blockResult returns the result with which a target leaves a block. A rollback does not turn a failure into a success.
func (w *work) blockResult() api.Result {
	result := api.Result{Status: api.Succeeded}
	first := w.failure
	stopped := w.firstInner(api.PartStages, (*work).fellShort)
	switch deployed := w.firstInner(api.PartStages, (*work).foundDeployed); {
	case first != nil:
		result = api.Result{Status: api.Failed, Reason: first.result.Reason, Message: "failed in stage " + first.stage.Name}
		if first.result.Message != "" {
			result.Message += ": " + api.Clip(first.result.Message, terseMessage)
		}
	case stopped != nil:
		result = api.Result{Status: api.Skipped, Reason: api.ReasonRunStopped, Message: "stopped at stage " + stopped.stage.Name}
	case deployed != nil:
		result = api.Result{Status: api.Ignored, Reason: api.ReasonAlreadyDeployed, Message: deployed.result.Message}
	case w.firstInner("", (*work).isUnchecked) != nil:
		result.Reason = api.ReasonUnchecked
	}
	if w.rolledBack() {
		result.Message += "; rolled back"
	}
	for _, part := range []string{api.PartRollback, api.PartAlways} {
		if later := w.firstInner(part, (*work).failed); later != nil && later != first {
			result.Message += "; its " + part + " stage " + later.stage.Name + " failed too"
		}
	}
	result.Changed = slices.ContainsFunc(w.inner, func(inner *work) bool { return inner.result.Changed })
	return result
}

// enter applies an entered record.
func (r *Run) enter(block *work, rec Record) {
	block.attempts = rec.Try
	r.begin(block, rec.Time)
	r.queue = append(r.queue, block)
}

// innerEnded lets a block go on after one of its inner works has ended. The limits count a failure at once, so that no
// other target enters while a target that breaches a limit is still being rolled back.
func (r *Run) innerEnded(w *work) {
	block := w.block
	if !block.isInsideBlock() {
		return
	}
	if w.failed() && block.failure == nil {
		r.update(block, func() { block.failure = w })
	}
	r.queue = append(r.queue, block)
}

// innerToRedo returns the inner works that a retry of a block's work reopens. The retry begins at the first of the block's
// `stages` that was not completed, or at from if that is earlier. After a rollback, even a failed one, it begins at
// the start.
//
// A stage that a corrected plan has added before that point is done too.
func (w *work) innerToRedo(from *stage) (redo []*work) {
	if w.firstInner(api.PartRollback, (*work).wasTried) != nil {
		return w.inner
	}
	for i, inner := range w.inner {
		notNeeded := inner.result.Reason == api.ReasonNotNeeded
		completed := (inner.wasTried() || notNeeded) && inner.done() && !inner.fellShort()
		switch {
		case inner.stage.Part != api.PartStages || inner.stage == from || (!completed && !inner.added):
			return append(redo, w.inner[i:]...)
		case inner.added:
			redo = append(redo, inner)
		}
	}
	return redo
}
