package core

import (
	"slices"
	"time"

	"github.com/muster-fleet/muster/pkg/api"
)

// phase says what an unfinished run may still start. A run moves between running and paused, and from there only onward.
type phase int

const (
	running phase = iota
	// paused starts no target in a block or a plain stage. Whatever has started goes on.
	paused
	// stopping follows a breach or a cancel. Plain stages end, but the targets inside a block go on to its end.
	stopping
	// stoppingNow follows `cancel --now`. The targets inside a block skip to its rollback and always stages.
	stoppingNow
)

func (r *Run) isStopping() bool { return r.phase >= stopping }

// mustStop tells whether the run's phase ends this work early.
func (w *work) mustStop() bool {
	switch {
	case w.isInsideBlock():
		return false
	case w.block == nil || !w.block.isInsideBlock():
		return w.run.isStopping()
	}
	return w.run.phase == stoppingNow && w.stage.Part == api.PartStages
}

// Pause returns the record that pauses the run, or nil if it is paused already.
func (r *Run) Pause(now time.Time) (*Record, error) {
	if r.isStopping() || r.breach != nil {
		return nil, api.Errorf(api.CodeConflict, "run %s is stopping, so it starts nothing new anyway", r.id)
	}
	if r.phase == paused {
		return nil, nil
	}
	return r.record(api.KindPaused, now, nil), nil
}

// Resume returns the record that ends a pause, or nil if the run is not paused.
func (r *Run) Resume(now time.Time) *Record {
	if r.phase != paused {
		return nil
	}
	return r.record(api.KindResumed, now, nil)
}

// CancelledOnRequest is the message of a cancelled run. The leader adds the user's name.
const CancelledOnRequest = "cancelled on request"

// Cancel returns the record that stops the run, or nil if that would change nothing. immediately is the flag --now. A run
// that is stopping already keeps its verdict.
func (r *Run) Cancel(now time.Time, immediately bool) *Record {
	var rec *Record
	switch {
	case r.Finished() || r.phase == stoppingNow:
		return nil
	case !r.isStopping() && r.breach == nil:
		rec = r.stopRecord(now, api.Cancelled, CancelledOnRequest)
	case !immediately:
		return nil
	case r.isStopping():
		rec = r.stopRecord(now, r.stop.Status, r.stop.Message)
		rec.Stage = r.stop.Stage
	default:
		rec = r.stopForBreach(now)
	}
	rec.Now = immediately
	return rec
}

func (r *Run) stopRecord(now time.Time, status api.Status, why string) *Record {
	rec := r.record(api.KindStopping, now, nil)
	rec.Status, rec.Message = status, why
	return rec
}

func (r *Run) stopForBreach(now time.Time) *Record {
	rec := r.stopRecord(now, api.Failed, r.breach.message)
	if r.breach.stage != nil {
		rec.Stage = r.breach.stage.Name
	}
	return rec
}

func (r *Run) applyStop(rec api.Record) {
	r.stop, r.phase = &rec, stopping
	if rec.Now {
		r.phase = stoppingNow
	}
	for _, s := range r.stages {
		r.queue = append(r.queue, s.works...)
	}
}

// stoppedBy tells whether the run was stopped by a limit of the stage or, for an inner stage that has failures,
// of its block.
func (r *Run) stoppedBy(s *stage) bool {
	if s.Block != "" {
		return r.isStopping() && r.stop.Stage == s.Block && s.tally.Failed > 0 && !s.IgnoreErrors
	}
	return r.isStopping() && r.stop.Stage == s.Name
}

// Abandon returns the records that end the open tries of absent workers, if those tries may change their targets. A
// stopping run would otherwise wait for the deadlines of those tries.
func (r *Run) Abandon(now time.Time, absent []string) (records []*Record) {
	for _, s := range r.stages {
		for _, w := range s.works {
			if w.taskID != "" && w.writes() && w.mustStop() && slices.Contains(absent, s.worker()) {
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
// its worker reports. It is recalled a second time if `cancel --now` follows.
func (r *Run) stopWork(w *work, now time.Time) *Record {
	if w.taskID != "" && w.writes() {
		if w.recalled && w.aborted == (r.phase == stoppingNow) {
			return nil
		}
		return r.record(api.KindRecalled, now, w)
	}
	result := w.result
	result.Status, result.Reason = api.Skipped, api.ReasonRunStopped
	if lost := w.lostEarlier((*work).countsAsLost); lost != nil && w.result.Status == api.Pending {
		result = *lost
	}
	return r.ended(w, now, result)
}
