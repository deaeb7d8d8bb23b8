package core

import (
	"fmt"
	"time"

	"github.com/muster-fleet/muster/internal/wire/task"
	"github.com/muster-fleet/muster/pkg/api"
)

// clockTolerance is the largest difference between two times that is not acted on.
const clockTolerance = time.Second

// setAlarm notes when a running work needs attention next.
func (r *Run) setAlarm(w *work) {
	switch {
	case w.task == "":
		r.delays.set(w)
	case w.stage.hasWorker():
		r.answers.set(w)
	default:
		r.signals.set(w)
	}
}

// Extend returns the record that moves the run's deadlines past a time in which no coordinator led, or nil if there is
// nothing to move. lastLed is by the previous leader's clock, so this also makes up for a clock that differs from it.
//
// Workers are not told, which would take a message for each try. A try that runs out by its old deadline is resent then.
func (r *Run) Extend(lastLed, now time.Time) *Record {
	gap := now.Sub(lastLed)
	if lastLed.IsZero() || gap.Abs() < clockTolerance || r.Alarm(Moment{}).IsZero() {
		return nil
	}
	rec := r.record(api.KindExtended, now, nil)
	rec.By, rec.Message = gap, "deadlines move by "+task.Span(gap.Round(time.Second))
	return rec
}

// resend returns the record that sends a worker its open try again, with the deadline as it stands.
func (r *Run) resend(w *work, now time.Time) *Record {
	rec := r.record(api.KindExtended, now, w)
	rec.Message, rec.Reason = w.result.Message, w.hindrance
	return rec
}

// EventsLost is for when events have been dropped unread. It returns the records that have the workers repeat their
// outcomes. It returns false if the run still waits for custom events, which nobody would repeat.
func (r *Run) EventsLost(now time.Time) (records []*Record, canGoOn bool) {
	for _, s := range r.stages {
		if !s.hasWorker() && s.tally.Unfinished > 0 && r.stop == nil {
			return nil, false
		}
		for _, w := range s.works {
			if s.hasWorker() && w.task != "" {
				records = append(records, r.resend(w, now))
			}
		}
	}
	return records, true
}

func (r *Run) extend(by time.Duration) {
	for _, s := range r.stages {
		for _, w := range s.works {
			if w.result.Status == api.Running {
				r.postpone(w, by)
			}
		}
	}
}

func (r *Run) postpone(w *work, by time.Duration) {
	w.deadline, w.until = w.deadline.Add(by), w.until.Add(by)
	if w.task == "" {
		w.again = w.again.Add(by)
	}
	r.setAlarm(w)
}

// ring returns the decision that an alarm calls for, if one is due.
func (r *Run) ring(m Moment) *Record {
	if w := r.delays.due(m.Now); w != nil {
		return r.try(w, m.Now, w.attempts+1, w.until)
	}
	if w := r.signals.due(m.Through); w != nil {
		message := fmt.Sprintf("no %s after %s", w.signalSubject(), task.Span(w.limit()))
		return r.conclude(w, m, w.deadline, api.Result{Status: api.Failed, Reason: api.ReasonTimeout, Message: message})
	}
	overdue := m.Through.Add(-m.Grace)
	if w := r.answers.due(overdue); w != nil && !m.Since.After(overdue) {
		message := fmt.Sprintf("%s did not report within %s of the deadline", w.stage.worker(), task.Span(m.Grace))
		return r.conclude(w, m, m.Now, api.Result{Status: api.Failed, Reason: api.ReasonWorkerSilent, Message: message})
	}
	return nil
}

// Alarm returns when Next should be asked again, with Through as late, if nothing is heard before. Zero means never.
func (r *Run) Alarm(m Moment) time.Time {
	silence := r.answers.first().at
	if !silence.IsZero() {
		silence = silence.Add(max(m.Since.Sub(silence), 0) + m.Grace)
	}
	return Earliest(r.delays.first().at, r.signals.first().at, silence)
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
