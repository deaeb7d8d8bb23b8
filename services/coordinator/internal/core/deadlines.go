package core

import (
	"fmt"
	"slices"
	"time"

	"github.com/muster-fleet/muster/internal/wire/task"
	"github.com/muster-fleet/muster/pkg/api"
)

// clockTolerance is the smallest difference between two times that moves a deadline or resends a task.
const clockTolerance = time.Second

// setAlarm schedules the next decision about a running work: its next try, or the deadline of its open try.
func (r *Run) setAlarm(w *work) {
	switch {
	case w.taskID == "":
		r.retryAlarms.set(w)
	case w.stage.hasWorker():
		r.workerAlarms.set(w)
	default:
		r.eventAlarms.set(w)
	}
}

// Extend returns the record that moves the run's deadlines by the time in which no coordinator was leading. It returns
// nil if there is nothing to move. lastLed comes from the previous leader's clock, so the record also corrects for a
// difference between the two clocks.
//
// Workers are not told, because that would take a message for each try. If a worker reports a timeout by the old
// deadline, its task is sent again with the new deadline.
func (r *Run) Extend(lastLed, now time.Time) *Record {
	gap := now.Sub(lastLed)
	soaking := slices.ContainsFunc(r.stages, func(s *stage) bool { return s.soakUntil.After(lastLed) })
	if lastLed.IsZero() || gap.Abs() < clockTolerance || (!soaking && r.Alarm(Moment{}).IsZero()) {
		return nil
	}
	rec := r.record(api.KindExtended, now, nil)
	rec.By, rec.Message = gap, "deadlines move by "+task.Span(gap.Round(time.Second))
	return rec
}

// resend returns the record that sends an open try to its worker again, with the current deadline.
func (r *Run) resend(w *work, now time.Time) *Record {
	rec := r.record(api.KindExtended, now, w)
	rec.Message, rec.Reason = w.result.Message, w.waitReason
	return rec
}

// EventsLost handles events that were dropped before they were read. It returns the records that make the workers repeat
// their outcomes. canGoOn is false if the run has an unfinished event.wait, because nobody repeats a custom event.
func (r *Run) EventsLost(now time.Time) (records []*Record, canGoOn bool) {
	for _, s := range r.stages {
		for _, w := range s.works {
			if s.isEventWait() && !w.done() && !w.mustStop() {
				return nil, false
			}
			if s.hasWorker() && w.taskID != "" {
				records = append(records, r.resend(w, now))
			}
		}
	}
	return records, true
}

// extend moves every deadline, and each soak that was under way when the outage began. Nobody watched the batch during the
// outage, and the new coordinator's clock may differ.
func (r *Run) extend(now time.Time, by time.Duration) {
	for _, s := range r.stages {
		if s.soakUntil.After(now.Add(-by)) {
			s.soakUntil, s.opensAt = s.soakUntil.Add(by), time.Time{}
		}
		if until := r.approvalDeadline(s); !until.IsZero() {
			s.request.Until = until.Add(by)
		}
		for _, w := range s.works {
			if w.soakUntil.After(now.Add(-by)) {
				w.soakUntil = w.soakUntil.Add(by)
			}
			if w.activity != nil && !s.IsBlock() {
				r.postpone(w, by)
			}
		}
	}
}

func (r *Run) postpone(w *work, by time.Duration) {
	w.tryDeadline, w.stageDeadline = w.tryDeadline.Add(by), w.stageDeadline.Add(by)
	if w.taskID == "" {
		w.nextTryAt = w.nextTryAt.Add(by)
	}
	r.setAlarm(w)
}

// checkAlarms returns the decision for an alarm that is due, or nil.
func (r *Run) checkAlarms(m Moment) *Record {
	if rec := r.checkApprovalTimeouts(m.Now); rec != nil {
		return rec
	}
	if w := r.retryAlarms.due(m.Now); w != nil {
		return r.try(w, m.Now, w.attempts+1, w.stageDeadline)
	}
	if w := r.eventAlarms.due(m.Through); w != nil {
		message := fmt.Sprintf("no %s after %s", w.signalSubject(), task.Span(w.timeout()))
		return r.endTry(w, m, w.tryDeadline, api.Result{Status: api.Failed, Reason: api.ReasonTimeout, Message: message})
	}
	overdue := m.Through.Add(-m.Grace)
	if w := r.workerAlarms.due(overdue); w != nil && !m.Since.After(overdue) {
		message := fmt.Sprintf("%s did not report within %s of the deadline", w.stage.worker(), task.Span(m.Grace))
		return r.endTry(w, m, m.Now, api.Result{Status: api.Failed, Reason: api.ReasonWorkerSilent, Message: message})
	}
	return nil
}

// Alarm returns when to call Next again if no event arrives first. Moment.Through must have reached that time too. The
// zero time means that the run has no alarm.
func (r *Run) Alarm(m Moment) time.Time {
	silence := r.workerAlarms.first().at
	if !silence.IsZero() {
		// The grace period starts at the deadline, or when this coordinator began to read events if that is later.
		silence = silence.Add(max(m.Since.Sub(silence), 0) + m.Grace)
	}
	at := Earliest(r.retryAlarms.first().at, r.eventAlarms.first().at, silence)
	for _, s := range r.stages {
		at = Earliest(at, s.opensAt, r.approvalDeadline(s))
	}
	return at
}

// Earliest returns the earliest of the times that are not zero.
func Earliest(times ...time.Time) (first time.Time) {
	for _, t := range times {
		if first.IsZero() || (!t.IsZero() && t.Before(first)) {
			first = t
		}
	}
	return first
}
