package core

import (
	"fmt"
	"time"

	"github.com/muster-fleet/muster/pkg/api"
)

// Apply changes the run as a record says. If a worker must learn of the change, Apply returns the message for that
// worker. It fails only for a record that is damaged or was written by a newer muster.
func (r *Run) Apply(rec Record) (*TaskUpdate, error) {
	if err := checkVersion(rec); err != nil {
		return nil, err
	}
	if rec.Target != "" {
		w, err := r.find(Ref{rec.Stage, rec.Target})
		if err != nil {
			return nil, err
		}
		return r.applyToWork(rec, w)
	}
	switch s := r.stageNamed(rec.Stage); {
	case rec.Kind == api.KindGate && s != nil:
		s.gateOpen = true
		s.awaitingGate.wake()
	case rec.Kind == api.KindRetried:
		return nil, r.reopen(rec.Reopened)
	case rec.Kind == api.KindExtended:
		r.extend(rec.Time, rec.By)
	case rec.Kind == api.KindPaused && r.phase == running:
		r.phase = paused
	case rec.Kind == api.KindResumed && r.phase == paused:
		r.phase = running
	case rec.Kind == api.KindApproval && s != nil && rec.Approval != nil:
		r.applyRequest(s, *rec.Approval)
	case rec.Kind == api.KindApproved && s != nil && rec.Approval != nil && rec.Command != nil:
		r.applyApproval(s, rec.Record)
	case rec.Kind == api.KindStopping:
		r.applyStop(rec.Record)
	case rec.Kind == api.KindFinished:
		r.finished = new(rec.Record)
	default:
		return nil, unreadable(rec)
	}
	return nil, nil
}

func unreadable(rec Record) error {
	return fmt.Errorf("the record %s is of an unknown kind, or lacks a field that its kind needs", rec.Subject())
}

func (r *Run) applyToWork(rec Record, w *work) (*TaskUpdate, error) {
	// Notes and signals can come before a work begins.
	if w.activity == nil && rec.Kind != api.KindNote && rec.Kind != api.KindSignal {
		w.activity = &activity{}
	}
	switch {
	case rec.Kind == api.KindEntered && w.stage.IsBlock():
		r.enter(w, rec)
	case rec.Kind == api.KindTry:
		r.openTry(w, rec)
		return w.taskUpdate(rec.Time), nil
	case rec.Kind == api.KindNote:
		w.result.Message, w.waitReason = rec.Message, rec.Reason
	case rec.Kind == api.KindExtended:
		w.result.Message, w.waitReason = rec.Message, rec.Reason
		r.postpone(w, rec.By)
		update := w.taskUpdate(rec.Time)
		if update != nil {
			update.Message.Resent = rec.By == 0
		}
		return update, nil
	case rec.Kind == api.KindRemembered:
		w.notes = rec.Notes
		return w.taskUpdate(rec.Time), nil
	case rec.Kind == api.KindRecalled:
		w.recalled, w.aborted = true, r.phase == stoppingNow
		return w.taskUpdate(rec.Time), nil
	case rec.Result == nil:
		return nil, unreadable(rec)
	case rec.Kind == api.KindSignal:
		w.workSignals = workSignals{signal: rec.Result, signalRecords: w.signalRecords + 1, lastRecorded: rec.Event}
		r.queue = append(r.queue, w)
	case rec.Kind == api.KindAgain:
		update := w.closeTry(rec)
		w.result = *rec.Result
		w.result.Status, w.result.Reason = api.Running, ""
		w.nextTryAt, w.failedBefore, w.waitReason = rec.NextTryAt, true, ""
		r.setAlarm(w)
		return update, nil
	case rec.Kind == api.KindEnded:
		update := w.closeTry(rec)
		w.finished = rec.Time
		if w.wasTried() {
			w.stage.lastExit = rec.Time
		}
		if w.stage.Soak > 0 && w.wasTried() {
			w.soakUntil = rec.Time.Add(w.stage.Soak)
		}
		if rec.Result.Status == api.Succeeded {
			w.notes = nil
		}
		r.update(w, func() {
			w.down = w.staysDown(*rec.Result)
			w.result = *rec.Result
		})
		r.release(w)
		w.activity = nil
		return update, nil
	default:
		return nil, unreadable(rec)
	}
	return nil, nil
}

// begin makes a pending work run.
func (r *Run) begin(w *work, now time.Time) {
	w.started, w.waitReason = now, ""
	r.update(w, func() { w.result = api.Result{Status: api.Running} })
	if w.locksHost() {
		r.locks.take(w)
	}
	s := w.stage
	s.mostInside = max(s.mostInside, s.running)
	if s.firstEntry.IsZero() {
		s.firstEntry = now
	}
}

// staysDown tells whether a target is out of service after its work has ended with the result.
func (w *work) staysDown(result api.Result) bool {
	switch {
	case w.result.Status != api.Running:
		return w.down
	case w.stage.IsBlock():
		return !w.restored()
	}
	return w.down && !w.stage.IgnoreErrors && (result.Status == api.Failed || result.Status == api.Skipped)
}

func (r *Run) openTry(w *work, rec Record) {
	if w.result.Status == api.Pending {
		w.values, _ = w.target.Values(w.stage.Stage, w.lookUp) // firstTry has checked them
		r.begin(w, rec.Time)
		w.joinCohort(rec.Cohort)
		if w.stage.Part == api.PartRollback {
			w.block.noteRollback(rec.Time)
		}
	}
	if top := w.topLevel(); top.stage.tracksOutages() && w.stage.Part != api.PartAlways {
		top.down = true // this changes no count, since the target is inside
	}
	if rec.Try == w.attempts { // an interrupted try is opened again under the same number
		w.timeoutExtensions++
	}
	if rec.Notes != nil {
		w.notes = rec.Notes
	}
	w.attempts, w.taskID, w.tryStarted = rec.Try, rec.Task, rec.Time
	w.tryDeadline, w.stageDeadline = rec.TryDeadline, rec.StageDeadline
	w.nextTryAt = time.Time{}
	r.tasks++
	r.setAlarm(w)
	if w.stage.isEventWait() {
		r.queue = append(r.queue, w) // the event that it waits for may have arrived already
	}
}

// closeTry ends the open try, if there is one, and returns the message that closes the worker's task.
func (w *work) closeTry(rec Record) *TaskUpdate {
	w.nextTryAt = time.Time{}
	w.target.learn(*rec.Result)
	if w.taskID == "" {
		return nil
	}
	w.taskID, w.workSignals = "", workSignals{}
	return w.taskUpdate(rec.Time)
}

// release frees the lock and the windows of a work that has ended, and queues the works that waited for it.
func (r *Run) release(w *work) {
	r.locks.release(w)
	for _, window := range w.windows {
		w.stage.wakeLane(window)
	}
	r.queue = append(r.queue, w.inner...)
	if w.block != nil {
		r.innerEnded(w)
	}
	w.awaitingEnd.wake()
	w.stage.nextBatch()
	if w.stage.tally.Unfinished == 0 {
		w.stage.awaitingEnd.wake()
	}
	if w.lost() || (w.foundDeployed() && w.attempts > 0) {
		for t := range w.target.family {
			r.queue = append(r.queue, t.works...)
		}
	}
}

// reopen makes finished works pending again, for a retry within a live run.
func (r *Run) reopen(refs []Ref) error {
	// carriesChange looks at the later works, so it must come before any result is reset.
	if err := r.forEach(refs, func(w *work) { w.changedBefore = w.carriesChange() }); err != nil {
		return err
	}
	r.withdrawRequests()
	defer r.recount()
	return r.forEach(refs, func(w *work) {
		w.stage.approvedBatch = 0
		w.failedBefore, w.attemptsBeforeRetry, w.timeoutExtensions = w.failedItself(), w.attempts, 0
		w.result = api.Result{Status: api.Pending}
		w.started, w.finished, w.soakUntil = time.Time{}, time.Time{}, time.Time{}
	})
}

// failedItself tells whether the work failed for a reason other than the loss of a parent.
func (w *work) failedItself() bool {
	return w.result.Status == api.Failed && w.result.Reason != api.ReasonParentFailed
}
