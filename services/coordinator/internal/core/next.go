package core

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/services/coordinator/internal/threshold"
)

// Moment is what a decision depends on besides the run.
type Moment struct {
	Now time.Time
	// Since is when the coordinator last began to listen, and every event stored before Through has been heard.
	// Silence counts only between the two.
	Since, Through time.Time
	// Grace is how long past a deadline a worker may take to report.
	Grace time.Duration
	// Terse keeps records small, because the log is nearly full.
	Terse bool
}

// Next returns the next decision, or nil if there is none until something is heard or Alarm has come.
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
		if !s.gate && r.stop == nil && r.mayOpen(s) {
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
	return r.ring(m)
}

// mayOpen tells whether no failure to come, in this stage or an earlier one, could stop the run.
func (r *Run) mayOpen(s *stage) bool {
	return s.unsafe == 0 && r.shutGate(s) == nil && (!s.Barrier || s.tally.Unfinished == 0) &&
		threshold.Safe(threshold.MaxPercent(r.start.Plan.MaxLost), s.exposure)
}

func (r *Run) shutGate(s *stage) *stage {
	for _, i := range s.After {
		if !r.stages[i].gate {
			return r.stages[i]
		}
	}
	return nil
}

// examine returns what becomes of a work now. If nothing does, the work has joined a line or awaits an event.
func (r *Run) examine(w *work, m Moment) *Record {
	switch {
	case w.done():
		return nil
	case r.stop != nil:
		return r.windUp(w, m.Now)
	case w.result.Status == api.Running:
		return r.signalled(w, m)
	}
	fate, blocker := w.fate()
	if fate != nil {
		return r.ended(w, m.Now, *fate)
	}
	if blocker != nil {
		blocker.untilDone.join(w)
		return nil
	}
	if line := r.obstacle(w); line != nil {
		line.join(w)
		return nil
	}
	if w.writes() {
		if holder := r.locks.holder(w); holder != nil {
			holder.untilUnlocked.join(w)
			what := "it"
			if holder.target.Name != w.target.Name {
				what = holder.target.Name
			}
			return r.note(w, m, "waiting for run "+holder.run.id+", which is changing "+what+" in stage "+holder.stage.Name)
		}
	}
	return r.try(w, m.Now, w.attempts+1, m.Now.Add(w.stage.Timeout))
}

// fate says what earlier work means for this one: a result, if it is not to be tried; or the work that must finish
// before that is known; or neither, if it may go ahead.
func (w *work) fate() (result *api.Result, blocker *work) {
	unfinished := func(w *work) bool { return !w.done() }
	if result := w.lostEarlier(); result != nil {
		return result, nil
	}
	if blocker := w.target.before(w.stage, unfinished); blocker != nil {
		return nil, blocker
	}
	for parent := w.target.parent; parent != nil; parent = parent.parent {
		if loss := parent.before(w.stage, (*work).lost); loss != nil { // the topmost is the cause
			message := fmt.Sprintf("%s was lost in stage %s", parent.Name, loss.stage.Name)
			result = &api.Result{Status: api.Failed, Reason: api.ReasonParentFailed, Message: message}
		}
		blocker = cmp.Or(blocker, parent.before(w.stage, unfinished))
	}
	if machine := w.target.deployed; result == nil && blocker == nil && machine != nil {
		message := machine.Name + " was already deployed"
		result = &api.Result{Status: api.Ignored, Reason: api.ReasonAlreadyDeployed, Message: message}
	}
	return result, blocker
}

func (w *work) lostEarlier() *api.Result {
	if loss := w.target.before(w.stage, (*work).lost); loss != nil {
		return &api.Result{Status: api.Skipped, Reason: api.ReasonLostEarlier, Message: "lost in stage " + loss.stage.Name}
	}
	return nil
}

// obstacle returns the line in which a work must wait for the rest of the run, if there is one.
func (r *Run) obstacle(w *work) *line {
	s := w.stage
	if shut := r.shutGate(s); shut != nil {
		return &shut.atGate
	}
	for _, other := range slices.Backward(r.stages) {
		if s.earlier[other.index] && other.tally.Unfinished > 0 && !w.target.takesPart(other) {
			return &other.untilDone
		}
	}
	if w.batch > s.batch {
		return &s.batches[w.batch].waiting
	}
	for _, slot := range w.slots {
		if slot.used >= slot.max {
			return &slot.waiting
		}
	}
	return nil
}

// takesPart tells whether the target or a parent is in a stage, be it ignored there.
func (t *target) takesPart(s *stage) bool {
	return t != nil && (slices.ContainsFunc(t.works, func(w *work) bool { return w.stage == s }) || t.parent.takesPart(s))
}

func (r *Run) stopping(now time.Time, status api.Status, why string) *Record {
	rec := r.record(api.KindStopping, now, nil)
	rec.Status, rec.Message = status, why
	return rec
}

// Cancel returns the record that stops the run, or nil if its verdict is certain already.
func (r *Run) Cancel(now time.Time) *Record {
	if r.stop != nil || r.breach != nil || r.Finished() {
		return nil
	}
	return r.stopping(now, api.Cancelled, "cancelled on request")
}

// Abandon returns the records that give up on the open tries of workers that are not there to report,
// so that a run which is stopping need not wait for their deadlines.
func (r *Run) Abandon(now time.Time, absent []string) (records []*Record) {
	for _, s := range r.stages {
		for _, w := range s.works {
			if w.task != "" && w.writes() && slices.Contains(absent, s.worker()) {
				result := w.result
				result.Status, result.Reason = api.Skipped, api.ReasonRunStopped
				result.Message = "no " + s.worker() + " is running to say whether the change was begun"
				records = append(records, r.ended(w, now, result))
			}
		}
	}
	return records
}

// windUp ends a work of a run that is stopping, unless it may be changing something: that is left to report.
func (r *Run) windUp(w *work, now time.Time) *Record {
	if w.task != "" && w.writes() {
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
	case r.whole.Failed > 0:
		rec.Status = api.Degraded
	default:
		rec.Status = api.Succeeded
	}
	rec.Summary, rec.Digest, rec.Files, rec.FileKey = r.Report(), r.start.Digest, r.start.Files, r.start.FileKey
	rec.Summary.Status, rec.Summary.Finished = rec.Status, now
	return rec
}
