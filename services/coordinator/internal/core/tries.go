package core

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"strings"
	"time"

	"github.com/muster-fleet/muster/internal/task"
	"github.com/muster-fleet/muster/pkg/api"
)

const (
	// maxReprieves bounds how often an outage gives a work its time again.
	maxReprieves = 3

	// What a record keeps of a result, in bytes.
	maxMessage   = 2 << 10
	maxChanges   = 16 << 10
	terseMessage = 160
)

// try opens a try, which ends at the stage's try_timeout or with the time that the work has left.
func (r *Run) try(w *work, now time.Time, number int, until time.Time) *Record {
	rec := r.record(api.KindTry, now, w)
	rec.Try, rec.Task, rec.Deadline, rec.Until = number, task.ID(r.start.UID, r.tasks+1), until, until
	if limit := w.stage.TryTimeout; limit > 0 && now.Add(limit).Before(until) {
		rec.Deadline = now.Add(limit)
	}
	return rec
}

// limit is the timeout that the open try's deadline comes from.
func (w *work) limit() time.Duration {
	if w.deadline.Before(w.until) {
		return w.stage.TryTimeout
	}
	return w.stage.Timeout
}

func (r *Run) note(w *work, m Moment, message string) *Record {
	rec := r.record(api.KindNote, m.Now, w)
	if rec.Message = clip(message, maxMessage); m.Terse || rec.Message == w.result.Message {
		return nil
	}
	return rec
}

// Hear returns what a worker's event decides. That is nothing, unless it answers the open try under the noun of the
// action's own service.
func (r *Run) Hear(m Moment, noun string, event api.Event[api.Outcome]) *Record {
	outcome := event.Data
	w, err := r.find(Ref{outcome.Stage, event.Subject})
	if err != nil || w.task == "" || w.task != outcome.Task || !w.stage.hasWorker() || noun != w.stage.action.Service.Noun {
		return nil
	}
	if len(outcome.Notes) > 0 {
		return r.remember(w, m.Now, outcome.Notes)
	}
	result := outcome.Result
	switch result.Status {
	case api.Running:
		rec := r.note(w, m, result.Message)
		if rec != nil && result.Reason == api.ReasonUnreachable {
			rec.Reason = result.Reason
		}
		return rec
	case api.Succeeded:
		result.Reason = ""
	case api.Skipped:
		if result.Reason = api.ReasonRunStopped; !w.recalled {
			return nil
		}
	case api.Failed, api.Ignored:
		if isOurs(result.Reason) || api.CheckToken(result.Reason) != nil {
			result.Reason = "unknown"
		}
	default:
		return nil
	}
	if result.Reason == api.ReasonInterrupted && r.stop == nil && w.reprieves < maxReprieves {
		return r.try(w, m.Now, w.attempts, m.Now.Add(w.stage.Timeout))
	}
	at := m.Now
	if !event.Time.IsZero() && event.Time.Before(at) {
		at = event.Time // an outage since then takes no retry away
	}
	return r.conclude(w, m, at, result)
}

// remember returns the record that stores a worker's notes, or nil if they are stored already or are too large.
func (r *Run) remember(w *work, now time.Time, more task.Notes) *Record {
	notes, err := w.notes.With(more)
	if err != nil || maps.Equal(notes, w.notes) {
		return nil
	}
	rec := r.record(api.KindRemembered, now, w)
	rec.Notes = notes
	return rec
}

// isOurs tells the reasons that only the coordinator may give, because it acts on them.
func isOurs(reason string) bool {
	switch reason {
	case api.ReasonIgnored, api.ReasonLostEarlier, api.ReasonParentFailed, api.ReasonRunStopped:
		return true
	}
	return false
}

// conclude ends a try, and with it the work, unless there is a try left and time for it.
func (r *Run) conclude(w *work, m Moment, at time.Time, result api.Result) *Record {
	result.Changed = result.Changed || w.result.Changed
	result.Address = cmp.Or(result.Address, w.result.Address)
	result.Fingerprint = cmp.Or(result.Fingerprint, w.result.Fingerprint)
	if len(w.result.Changes) > 0 {
		merged := maps.Clone(w.result.Changes)
		maps.Copy(merged, result.Changes)
		result.Changes = merged
	}
	rec := r.ended(w, m.Now, trim(result, m.Terse))

	next := at.Add(w.stage.RetryDelay)
	outOfTime := !next.Before(w.until) || (result.Reason == api.ReasonTimeout && !w.deadline.Before(w.until))
	finalReason := result.Reason == api.ReasonInvalid || result.Reason == api.ReasonOutcomeUnknown
	noRetry := finalReason || r.stop != nil || r.start.Check
	switch {
	case result.Status != api.Failed || w.attempts-w.forgiven > w.stage.Retries || noRetry:
	case !outOfTime:
		rec.Kind, rec.At = api.KindAgain, next
	case at.Before(w.deadline) || w.deadline.Before(w.until):
		rec.Result.Message = strings.TrimPrefix(rec.Result.Message+"; the timeout leaves no time for a retry", "; ")
	}
	return rec
}

func trim(result api.Result, terse bool) api.Result {
	if result.Message = clip(result.Message, maxMessage); terse {
		result.Message, result.Changes = clip(result.Message, terseMessage), nil
	}
	if data, _ := json.Marshal(result.Changes); len(data) > maxChanges {
		result.Changes = map[string]any{"omitted": fmt.Sprintf("%d bytes of changes", len(data))}
	}
	if api.CheckName(strings.TrimLeft(result.Address, ":")) != nil {
		result.Address = ""
	}
	if api.CheckName(result.Fingerprint) != nil {
		result.Fingerprint = ""
	}
	return result
}

func clip(text string, most int) string {
	if len(text) <= most {
		return text
	}
	return strings.ToValidUTF8(text[:most], "") + "…"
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
