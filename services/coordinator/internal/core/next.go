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
	if r.breach != nil && r.stop == nil {
		rec := r.stopping(m.Now, api.Failed, r.breach.message)
		if r.breach.stage != nil {
			rec.Stage = r.breach.stage.Name
		}
		return rec
	}
	for _, s := range r.stages {
		if !s.gateOpen && r.stop == nil && r.mayOpen(s) {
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

// examine returns the next decision about a work. If it returns nil, the work is finished, is on a wait list, or is
// waiting for an event.
func (r *Run) examine(w *work, m Moment) *Record {
	switch {
	case w.done():
		return nil
	case r.stop != nil:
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
	if list := r.waitListFor(w); list != nil {
		list.join(w)
		return nil
	}
	if result := w.checkInputs(); result != nil {
		return r.ended(w, m.Now, *result)
	}
	if w.writes() {
		if holder := r.locks.holder(w); holder != nil {
			holder.awaitingUnlock.join(w)
			what := "it"
			if holder.target.Name != w.target.Name {
				what = holder.target.Name
			}
			return r.note(w, m, "waiting for run "+holder.run.id+", which is changing "+what+" in stage "+holder.stage.Name)
		}
	}
	return r.try(w, m.Now, w.attempts+1, m.Now.Add(w.stage.Timeout))
}

// checkEarlierStages looks at the earlier works of the target and of its ancestors. It returns:
//   - a result, if the work must end without a try;
//   - otherwise a blocker, if an earlier work must finish first;
//   - otherwise neither, and the work can start.
func (w *work) checkEarlierStages() (result *api.Result, blocker *work) {
	unfinished := func(w *work) bool { return !w.done() }
	if result := w.lostEarlier(); result != nil {
		return result, nil
	}
	if blocker := w.target.lastWorkBefore(w.stage, unfinished); blocker != nil {
		return nil, blocker
	}
	for parent := w.target.parent; parent != nil; parent = parent.parent {
		if loss := parent.lastWorkBefore(w.stage, (*work).lost); loss != nil { // the topmost lost ancestor is named
			message := fmt.Sprintf("%s was lost in stage %s", parent.Name, loss.stage.Name)
			result = &api.Result{Status: api.Failed, Reason: api.ReasonParentFailed, Message: message}
		}
		blocker = cmp.Or(blocker, parent.lastWorkBefore(w.stage, unfinished))
	}
	if machine := w.target.deployed; result == nil && blocker == nil && machine != nil {
		message := machine.Name + " was already deployed"
		result = &api.Result{Status: api.Ignored, Reason: api.ReasonAlreadyDeployed, Message: message}
	}
	return result, blocker
}

// lostEarlier returns the result for a work whose target was lost in an earlier stage, or nil.
func (w *work) lostEarlier() *api.Result {
	if loss := w.target.lastWorkBefore(w.stage, (*work).lost); loss != nil {
		return &api.Result{Status: api.Skipped, Reason: api.ReasonLostEarlier, Message: "lost in stage " + loss.stage.Name}
	}
	return nil
}

// waitListFor returns the wait list of the gate, stage, batch or concurrency window that blocks a work, or nil.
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
	if w.batch > s.batch {
		return &s.batches[w.batch].waiting
	}
	for _, window := range w.windows {
		if window.used >= window.max {
			return &window.waiting
		}
	}
	return nil
}

// takesPart tells whether the target or one of its ancestors is in a stage, even as an ignored target.
func (t *target) takesPart(s *stage) bool {
	return t != nil && (slices.ContainsFunc(t.works, func(w *work) bool { return w.stage == s }) || t.parent.takesPart(s))
}

func (r *Run) stopping(now time.Time, status api.Status, why string) *Record {
	rec := r.record(api.KindStopping, now, nil)
	rec.Status, rec.Message = status, why
	return rec
}

// Cancel returns the record that stops the run. It returns nil if the run has finished, is stopping or is about to stop.
func (r *Run) Cancel(now time.Time) *Record {
	if r.stop != nil || r.breach != nil || r.Finished() {
		return nil
	}
	return r.stopping(now, api.Cancelled, "cancelled on request")
}

// Abandon returns the records that end the open tries of absent workers, if those tries may change their targets. A
// stopping run would otherwise wait for the deadlines of those tries.
func (r *Run) Abandon(now time.Time, absent []string) (records []*Record) {
	for _, s := range r.stages {
		for _, w := range s.works {
			if w.taskID != "" && w.writes() && slices.Contains(absent, s.worker()) {
				result := w.result
				result.Status, result.Reason = api.Skipped, api.ReasonRunStopped
				result.Message = s.worker() + " is not running, so it is unknown whether the change began"
				records = append(records, r.ended(w, now, result))
			}
		}
	}
	return records
}

// stopWork ends a work of a stopping run. An open try that may be changing its target is recalled instead, and ends when
// its worker reports.
func (r *Run) stopWork(w *work, now time.Time) *Record {
	if w.taskID != "" && w.writes() {
		if w.recalled {
			return nil
		}
		return r.record(api.KindRecalled, now, w)
	}
	result := w.result
	result.Status, result.Reason = api.Skipped, api.ReasonRunStopped
	if lost := w.lostEarlier(); lost != nil && w.result.Status == api.Pending {
		result = *lost
	}
	return r.ended(w, now, result)
}

func (r *Run) finish(now time.Time) *Record {
	rec := r.record(api.KindFinished, now, nil)
	switch {
	case r.stop != nil:
		rec.Status, rec.Message = r.stop.Status, r.stop.Message
	case r.targetTally.Failed > 0:
		rec.Status = api.Degraded
	default:
		rec.Status = api.Succeeded
	}
	rec.Summary, rec.Digest, rec.Files, rec.FileKey = r.Report(), r.start.Digest, r.start.Files, r.start.FileKey
	rec.Summary.Status, rec.Summary.Finished = rec.Status, now
	return rec
}
