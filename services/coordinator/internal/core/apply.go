package core

import (
	"fmt"
	"time"

	"github.com/muster-fleet/muster/pkg/api"
)

// Apply changes the run as a record says. It returns what the workers must be told of that, if anything.
// It fails only on a log that is damaged or from a later version.
func (r *Run) Apply(rec Record) (*Order, error) {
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
		s.gate = true
		s.atGate.wake()
	case rec.Kind == api.KindRetried:
		return nil, r.reopen(rec.Reopened)
	case rec.Kind == api.KindExtended:
		r.extend(rec.By)
	case rec.Kind == api.KindStopping:
		r.stop = &rec.Record
		for _, s := range r.stages {
			r.queue = append(r.queue, s.works...)
		}
	case rec.Kind == api.KindFinished:
		r.finished = &rec.Record
	default:
		return nil, unreadable(rec)
	}
	return nil, nil
}

func unreadable(rec Record) error { return fmt.Errorf("cannot apply the record %s", rec.Subject()) }

func (r *Run) applyToWork(rec Record, w *work) (*Order, error) {
	switch {
	case rec.Kind == api.KindTry:
		r.open(w, rec)
		return w.order(rec.Time), nil
	case rec.Kind == api.KindNote:
		w.result.Message, w.hindrance = rec.Message, rec.Reason
	case rec.Kind == api.KindExtended:
		w.result.Message, w.hindrance = rec.Message, rec.Reason
		r.postpone(w, rec.By)
		order := w.order(rec.Time)
		if order != nil {
			order.Message.Resent = rec.By == 0
		}
		return order, nil
	case rec.Kind == api.KindRemembered:
		w.notes = rec.Notes
		return w.order(rec.Time), nil
	case rec.Kind == api.KindRecalled:
		w.recalled = true
		return w.order(rec.Time), nil
	case rec.Result == nil:
		return nil, unreadable(rec)
	case rec.Kind == api.KindSignal:
		w.workSignals = workSignals{signal: rec.Result, signalRecords: w.signalRecords + 1, lastRecorded: rec.Event}
		r.queue = append(r.queue, w)
	case rec.Kind == api.KindAgain:
		order := w.close(rec)
		w.result, w.again, w.redo, w.hindrance = *rec.Result, rec.At, true, ""
		w.result.Status, w.result.Reason = api.Running, ""
		r.setAlarm(w)
		return order, nil
	case rec.Kind == api.KindEnded:
		order := w.close(rec)
		w.finished = rec.Time
		if rec.Result.Status == api.Succeeded {
			w.notes = nil
		}
		r.set(w, *rec.Result)
		r.release(w)
		return order, nil
	default:
		return nil, unreadable(rec)
	}
	return nil, nil
}

func (r *Run) open(w *work, rec Record) {
	if w.result.Status == api.Pending {
		w.started, w.hindrance = rec.Time, ""
		r.set(w, api.Result{Status: api.Running})
		if w.writes() {
			r.locks.take(w)
		}
	}
	if rec.Try == w.attempts {
		w.reprieves++
	}
	w.attempts, w.task, w.opened, w.deadline, w.until = rec.Try, rec.Task, rec.Time, rec.Deadline, rec.Until
	w.again = time.Time{}
	r.tasks++
	r.setAlarm(w)
	if !w.stage.hasWorker() {
		r.queue = append(r.queue, w) // its signal may have come already
	}
}

// close ends the open try, if there is one.
func (w *work) close(rec Record) *Order {
	w.again = time.Time{}
	w.target.learn(*rec.Result)
	if w.task == "" {
		return nil
	}
	w.task, w.workSignals = "", workSignals{}
	return w.order(rec.Time)
}

// release wakes whatever waited for a work that has ended.
func (r *Run) release(w *work) {
	r.locks.release(w)
	r.freed = append(r.freed, w.slots...)
	w.untilDone.wake()
	w.stage.nextBatch()
	if w.stage.tally.Unfinished == 0 {
		w.stage.untilDone.wake()
	}
	if w.lost() || (w.result.Reason == api.ReasonAlreadyDeployed && w.attempts > 0) {
		for t := range w.target.family {
			r.queue = append(r.queue, t.works...)
		}
	}
}

// nextBatch moves past the batches that have finished, and wakes the first that has not.
func (s *stage) nextBatch() {
	for ; s.batch < len(s.batches); s.batch++ {
		if s.batches[s.batch].waiting.wake(); s.batches[s.batch].tally.Unfinished > 0 {
			return
		}
	}
}

func (r *Run) reopen(refs []Ref) error {
	for _, ref := range refs {
		w, err := r.find(ref)
		if err != nil {
			return err
		}
		w.redo, w.forgiven, w.reprieves = w.failedItself(), w.attempts, 0
		w.result, w.started, w.finished = api.Result{Status: api.Pending}, time.Time{}, time.Time{}
	}
	r.recount()
	return nil
}

// failedItself tells a failure from what follows from another's.
func (w *work) failedItself() bool {
	return w.result.Status == api.Failed && w.result.Reason != api.ReasonParentFailed
}
