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
	// maxTimeoutExtensions limits how often a work gets its whole timeout again after an outage.
	maxTimeoutExtensions = 3

	// Size limits for the parts of a stored result, in bytes.
	maxMessage   = 2 << 10
	maxChanges   = 16 << 10
	terseMessage = 160
)

// try returns the record that opens a try. Its deadline is after try_timeout, but no later than stageDeadline.
func (r *Run) try(w *work, now time.Time, number int, stageDeadline time.Time) *Record {
	rec := r.record(api.KindTry, now, w)
	rec.Try, rec.Task = number, task.ID(r.start.UID, r.tasks+1)
	rec.TryDeadline, rec.StageDeadline = stageDeadline, stageDeadline
	if w.stage.Together {
		rec.Cohort = w.cohortFor(rec.Task)
	}
	if limit := w.stage.TryTimeout; limit > 0 && now.Add(limit).Before(stageDeadline) {
		rec.TryDeadline = now.Add(limit)
	}
	return rec
}

// timeout returns the setting that the open try's deadline comes from: try_timeout or timeout.
func (w *work) timeout() time.Duration {
	if w.tryDeadline.Before(w.stageDeadline) {
		return w.stage.TryTimeout
	}
	return w.stage.Timeout
}

// note returns the record that says what a work is waiting for. It returns nil if the message is unchanged or the log is
// nearly full.
func (r *Run) note(w *work, m Moment, message string) *Record {
	rec := r.record(api.KindNote, m.Now, w)
	rec.Message = api.Clip(message, maxMessage)
	if m.Terse || rec.Message == w.result.Message {
		return nil
	}
	return rec
}

// HandleOutcome returns the decision that follows from a worker's event, or nil. noun comes from the event's subject.
// The event is ignored unless it is about the open try and the noun belongs to the action's worker.
func (r *Run) HandleOutcome(m Moment, noun string, event api.Event[api.Outcome]) *Record {
	outcome := event.Data
	w, err := r.find(Ref{outcome.Stage, event.Subject})
	if err != nil || w.taskID == "" || w.taskID != outcome.Task {
		return nil
	}
	if !w.stage.hasWorker() || noun != w.stage.action.Service.Noun {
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
		if !r.start.Check || result.Reason != api.ReasonUnchecked {
			result.Reason = ""
		}
	case api.Skipped:
		if !w.recalled {
			return nil
		}
		result.Reason = api.ReasonRunStopped
	case api.Failed, api.Ignored:
		if isCoordinatorReason(result.Reason) || api.CheckToken(result.Reason) != nil {
			result.Reason = "unknown"
		}
	default:
		return nil
	}
	if result.Reason == api.ReasonInterrupted && !w.mustStop() && w.timeoutExtensions < maxTimeoutExtensions {
		return r.try(w, m.Now, w.attempts, m.Now.Add(w.stage.Timeout))
	}
	if outcome.Expired && !m.Terse && w.tryDeadline.Sub(m.Now) > clockTolerance {
		return r.resend(w, m.Now)
	}
	at := m.Now
	if !event.Time.IsZero() && event.Time.Before(at) {
		at = event.Time // so that a coordinator outage after the event cannot cost the work a retry
	}
	return r.endTry(w, m, at, result)
}

// progress returns the record for a progress report, or nil. It grants a worker's request for a later deadline.
func (r *Run) progress(w *work, m Moment, outcome api.Outcome) *Record {
	rec := r.note(w, m, outcome.Message)
	if outcome.Deadline.After(w.tryDeadline) {
		rec = r.record(api.KindExtended, m.Now, w)
		rec.By, rec.Message = outcome.Deadline.Sub(w.tryDeadline), trim(outcome.Result, m.Terse).Message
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

// isCoordinatorReason tells whether only the coordinator may give a reason, because its decisions depend on that reason.
func isCoordinatorReason(reason string) bool {
	switch reason {
	case api.ReasonIgnored, api.ReasonLostEarlier, api.ReasonParentFailed, api.ReasonRunStopped, api.ReasonNoSlot,
		api.ReasonUnchecked:
		return true
	}
	return false
}

// endTry returns the record that ends a try at the time `at`. If the try failed, and there is a retry left and time for
// it, the record schedules the next try. Otherwise it ends the work.
func (r *Run) endTry(w *work, m Moment, at time.Time, result api.Result) *Record {
	result.Changed = result.Changed || w.result.Changed
	result.Address = cmp.Or(result.Address, w.result.Address)
	result.Changes = merge(w.result.Changes, result.Changes)
	result.Outputs = mergeOutputs(w.result.Outputs, result.Outputs)
	if m.Terse {
		result.Outputs = w.neededOutputs(result.Outputs)
	}
	rec := r.ended(w, m.Now, trim(result, m.Terse))

	next := at.Add(w.stage.RetryDelay)
	stageTimedOut := result.Reason == api.ReasonTimeout && !w.tryDeadline.Before(w.stageDeadline)
	outOfTime := stageTimedOut || !next.Before(w.stageDeadline)
	finalReason := slices.Contains([]string{api.ReasonInvalid, api.ReasonOutcomeUnknown, api.ReasonWorkerFault}, result.Reason)
	retriesUsedUp := w.attempts-w.attemptsBeforeRetry > w.stage.Retries
	if result.Status != api.Failed || retriesUsedUp || finalReason || w.mustStop() || r.start.Check {
		return rec
	}
	if !outOfTime {
		rec.Kind, rec.NextTryAt, rec.OutOfService = api.KindAgain, next, false
	} else if at.Before(w.tryDeadline) || w.tryDeadline.Before(w.stageDeadline) {
		// The stage's timeout has not passed yet, so say why the remaining retries are not used.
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

// trim applies the size limits to a result's message and changes, and drops a malformed address.
func trim(result api.Result, terse bool) api.Result {
	result.Message = api.Clip(result.Message, maxMessage)
	if terse {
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
