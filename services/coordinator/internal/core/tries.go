package core

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/muster-fleet/muster/internal/wire/task"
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
	if rec.Message = api.Clip(message, maxMessage); m.Terse || rec.Message == w.result.Message {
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
		return r.progress(w, m, outcome)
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
	if outcome.Expired && !m.Terse && w.deadline.Sub(m.Now) > clockTolerance {
		return r.resend(w, m.Now)
	}
	at := m.Now
	if !event.Time.IsZero() && event.Time.Before(at) {
		at = event.Time // an outage since then takes no retry away
	}
	return r.conclude(w, m, at, result)
}

// progress returns the record that says what a try waits for, and that gives it more time if its worker asks.
func (r *Run) progress(w *work, m Moment, outcome api.Outcome) *Record {
	rec := r.note(w, m, outcome.Message)
	if outcome.Deadline.After(w.deadline) {
		rec = r.record(api.KindExtended, m.Now, w)
		rec.By, rec.Message = outcome.Deadline.Sub(w.deadline), trim(outcome.Result, m.Terse).Message
	}
	if rec != nil && (outcome.Reason == api.ReasonUnreachable || outcome.Reason == api.ReasonWorkerBusy) {
		rec.Reason = outcome.Reason
	}
	return rec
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
	result.Changes = merge(w.result.Changes, result.Changes)
	result.Outputs = mergeOutputs(w.result.Outputs, result.Outputs)
	rec := r.ended(w, m.Now, trim(result, m.Terse))

	next := at.Add(w.stage.RetryDelay)
	outOfTime := !next.Before(w.until) || (result.Reason == api.ReasonTimeout && !w.deadline.Before(w.until))
	finalReason := slices.Contains([]string{api.ReasonInvalid, api.ReasonOutcomeUnknown, api.ReasonWorkerFault}, result.Reason)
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

// merge returns the entries of both maps, and changes neither. Where both have a key, the newer map wins.
func merge(older, newer map[string]any) map[string]any {
	if len(older) == 0 {
		return newer
	}
	merged := maps.Clone(older)
	maps.Copy(merged, newer)
	return merged
}

// mergeOutputs adds a try's outputs to those of the earlier tries, within api.MaxOutputs. If both do not fit together, it
// keeps only the newer outputs. If the newer outputs alone are too large, it keeps only the older ones.
func mergeOutputs(older, newer map[string]any) map[string]any {
	if len(newer) == 0 {
		return older
	}
	for _, outputs := range []map[string]any{merge(older, newer), newer} {
		if data, _ := json.Marshal(outputs); len(data) <= api.MaxOutputs {
			return outputs
		}
	}
	return older
}

func trim(result api.Result, terse bool) api.Result {
	if result.Message = api.Clip(result.Message, maxMessage); terse {
		result.Message, result.Changes = api.Clip(result.Message, terseMessage), nil
	}
	if data, _ := json.Marshal(result.Changes); len(data) > maxChanges {
		result.Changes = map[string]any{"omitted": fmt.Sprintf("%d bytes of changes", len(data))}
	}
	if api.CheckName(strings.TrimLeft(result.Address, ":")) != nil {
		result.Address = ""
	}
	return result
}
