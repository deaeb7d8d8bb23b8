package core

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/services/coordinator/internal/threshold"
)

// Moment holds the inputs of a decision other than the run's own state.
type Moment struct {
	Now time.Time
	// Since is when the coordinator began to read events. Every event stored before Through has been handled. A missing
	// event counts as a timeout only for the time between the two.
	Since, Through time.Time
	// Grace is how long past a deadline a worker may take to report.
	Grace time.Duration
	// Terse keeps records small, because the log is nearly full.
	Terse bool
}

// Next returns the next decision. It returns nil if there is nothing to decide until an event arrives or the time that
// Alarm returns has come.
func (r *Run) Next(m Moment) *Record {
	if r.Finished() {
		return nil
	}
	if r.breach != nil && !r.isStopping() {
		return r.stopForBreach(m.Now)
	}
	for _, s := range r.stages {
		if !s.gateOpen && !r.isStopping() && r.mayOpen(s) {
			rec := r.record(api.KindGate, m.Now, nil)
			rec.Stage = s.Name
			return rec
		}
	}
	for w := r.pop(); w != nil; w = r.pop() {
		if rec := r.examine(w, m); rec != nil {
			return rec
		}
	}
	// Only now is it known which targets are ready to start, and which of them hold a slot because they were lost.
	for _, s := range r.stages {
		if rec := r.admit(s, m); rec != nil {
			return rec
		}
	}
	if r.unfinished == 0 {
		return r.finish(m.Now)
	}
	return r.checkAlarms(m)
}

// mayOpen tells whether a stage's gate can open, because no further failure in this stage or an earlier one could stop
// the run. The gate of a barrier also waits for all of the stage's works to end.
func (r *Run) mayOpen(s *stage) bool {
	return s.atRisk == 0 && r.closedGateBefore(s) == nil && (!s.Barrier || s.tally.Unfinished == 0) &&
		threshold.Safe(threshold.MaxPercent(r.start.Plan.MaxLost), s.lossRisk)
}

// closedGateBefore returns a stage that s directly follows and whose gate is closed, or nil.
func (r *Run) closedGateBefore(s *stage) *stage {
	for _, i := range s.After {
		if !r.stages[i].gateOpen {
			return r.stages[i]
		}
	}
	return nil
}

// examine returns the next decision about a work. If it returns nil, the work is finished, is on a wait list or in its
// lane, or is waiting for an event.
func (r *Run) examine(w *work, m Moment) *Record {
	switch {
	case w.done():
		return nil
	case w.block != nil:
		return r.examineInner(w, m)
	case w.isInsideBlock():
		return r.advance(w, m)
	case w.mustStop():
		return r.stopWork(w, m.Now)
	case w.result.Status == api.Running:
		return r.signalled(w, m)
	}
	result, blocker := w.checkEarlierStages()
	if result != nil {
		return r.ended(w, m.Now, *result)
	}
	if blocker != nil {
		blocker.awaitingEnd.join(w)
		return nil
	}
	if result := w.checkConditions(); result != nil {
		return r.ended(w, m.Now, *result)
	}
	w.markReady()
	if result := w.checkSlots(); result != nil {
		return r.ended(w, m.Now, *result)
	}
	if list := r.waitListFor(w); list != nil {
		list.join(w)
	} else {
		w.joinLane()
	}
	return nil
}

// checkEarlierStages looks at the earlier works of the target and of its ancestors. It returns:
//   - a result, if the work must end without a try;
//   - otherwise a blocker, if an earlier work must finish first;
//   - otherwise neither, and the work can start.
func (w *work) checkEarlierStages() (result *api.Result, blocker *work) {
	if result := w.lostEarlier((*work).lost); result != nil {
		return result, nil
	}
	if blocker := w.target.lastWorkBefore(w.stage, (*work).unfinished); blocker != nil {
		return nil, blocker
	}
	for parent := w.target.parent; parent != nil; parent = parent.parent {
		if loss := parent.lastWorkBefore(w.stage, (*work).lost); loss != nil { // the topmost lost ancestor is named
			message := fmt.Sprintf("%s was lost in stage %s", parent.Name, loss.stage.Name)
			result = &api.Result{Status: api.Failed, Reason: api.ReasonParentFailed, Message: message}
		}
		blocker = cmp.Or(blocker, parent.lastWorkBefore(w.stage, (*work).unfinished))
	}
	if result == nil && blocker == nil {
		result = w.leftOutEarlier()
	}
	if machine := w.target.deployed; result == nil && blocker == nil && machine != nil {
		message := machine.Name + " was already deployed"
		result = &api.Result{Status: api.Ignored, Reason: api.ReasonAlreadyDeployed, Message: message}
	}
	return result, blocker
}

// lostEarlier returns the result for a work whose target was lost in an earlier stage, or nil. isLoss says which
// earlier works count.
func (w *work) lostEarlier(isLoss func(*work) bool) *api.Result {
	if loss := w.target.lastWorkBefore(w.stage, isLoss); loss != nil {
		return &api.Result{Status: api.Skipped, Reason: api.ReasonLostEarlier, Message: "lost in stage " + loss.stage.Name}
	}
	return nil
}

// leftOutEarlier returns the result for a work whose target, or one of its ancestors, got no slot in an earlier stage.
// It returns nil for any other work.
func (w *work) leftOutEarlier() *api.Result {
	for t := w.target; t != nil && w.run.noSlot > 0; t = t.parent {
		if skipped := t.lastWorkBefore(w.stage, (*work).gotNoSlot); skipped != nil {
			message := fmt.Sprintf("%s did not go through stage %s", t.Name, skipped.stage.Name)
			return &api.Result{Status: api.Skipped, Reason: api.ReasonNoSlot, Message: message}
		}
	}
	return nil
}

// waitListFor returns the wait list of the gate, stage or batch that blocks a work, or nil.
func (r *Run) waitListFor(w *work) *waitList {
	s := w.stage
	if closed := r.closedGateBefore(s); closed != nil {
		return &closed.awaitingGate
	}
	for _, other := range slices.Backward(r.stages) {
		if s.earlier[other.index] && other.tally.Unfinished > 0 && !w.target.takesPart(other) {
			return &other.awaitingEnd
		}
	}
	// A target that is down need not wait for its batch. It holds a slot that the earlier batches may be waiting for.
	if w.batch > s.batch && !w.isDown() {
		return &s.batches[w.batch].waiting
	}
	return nil
}

// takesPart tells whether the target or one of its ancestors is in a stage, even as an ignored target.
func (t *target) takesPart(s *stage) bool {
	return t != nil && (slices.ContainsFunc(t.works, func(w *work) bool { return w.stage == s }) || t.parent.takesPart(s))
}

func (r *Run) finish(now time.Time) *Record {
	rec := r.record(api.KindFinished, now, nil)
	rec.Summary, rec.Digest, rec.Files, rec.FileKey = r.Report(), r.start.Digest, r.start.Files, r.start.FileKey
	switch {
	case r.isStopping():
		rec.Status, rec.Message = r.stop.Status, r.stop.Message
	case r.noSlot > 0:
		rec.Status, rec.Message = api.Failed, r.explainNoSlot()
	case r.targetTally.Failed > 0 || rec.Summary.OutOfService.Count > 0:
		rec.Status = api.Degraded
	default:
		rec.Status = api.Succeeded
	}
	rec.Summary.Status, rec.Summary.Message, rec.Summary.Finished, rec.Summary.Paused = rec.Status, rec.Message, now, false
	return rec
}
