package core

import (
	"cmp"
	"time"

	"github.com/muster-fleet/muster/pkg/api"
)

// admission holds what decides when a stage's next target starts. recount rebuilds it.
type admission struct {
	candidates lanes // the lanes that may have a work that can start
	queued     int   // the works in all lanes
	// notReady counts the pending works that may still be waiting for their targets' earlier stages.
	notReady int
	// soakUntil is when the pause after the previous batch ends.
	soakUntil time.Time
	// opensAt is set while only soak or only_during holds the queued works back. It is when they can start.
	opensAt time.Time
}

// markReady notes that the work no longer waits for its target's earlier stages.
func (w *work) markReady() {
	if w.notReady {
		w.notReady = false
		w.stage.notReady--
	}
}

// awaitsEarlierStages tells whether max_unavailable holds the whole stage back. Until every target has finished its earlier
// stages, it is not known how many are lost and take a slot.
func (s *stage) awaitsEarlierStages() bool { return len(s.MaxUnavailable) > 0 && s.notReady > 0 }

// admit returns the record that starts the stage's next target, that asks for approval, or that says which run the
// target is waiting for. It returns nil if no target can start now.
func (r *Run) admit(s *stage, m Moment) *Record {
	// A cohort that has begun is completed, even if the run was paused or its time window closed in between.
	midCohort := s.unopened > 0
	if s.queued == 0 || r.isStopping() || (r.phase == paused && !midCohort) || s.awaitsEarlierStages() || s.awaitsCohort() {
		s.opensAt = time.Time{}
		return nil
	}
	if r.openRequest(s) != nil {
		s.opensAt = time.Time{}
		return nil
	}
	if !r.start.Check && !midCohort && !s.isOpen(m.Now) { // a check changes nothing, so it need not wait
		return nil
	}
	for w := s.firstInLine(); w != nil; w = s.firstInLine() {
		holder := r.lockHolder(w)
		if holder == nil && r.needsApproval(w) {
			return r.askForApproval(s, m.Now)
		}
		if holder == nil {
			return r.startWork(w, m.Now)
		}
		w.lane.dropFirst()
		holder.awaitingUnlock.join(w)
		if rec := r.note(w, m, lockMessage(w, holder)); rec != nil {
			return rec
		}
		if s.awaitsCohort() {
			break
		}
	}
	return nil
}

// lockHolder returns the work whose lock keeps w from starting, or nil. A cohort begins only when all of its hosts are
// free. Otherwise two runs could each hold a host that the other is waiting for.
func (r *Run) lockHolder(w *work) *work {
	if !w.locksHost() {
		return nil
	}
	if !w.stage.beginsCohort() {
		return r.locks.holder(w)
	}
	for _, member := range w.stage.ordered {
		if holder := r.locks.holder(member); holder != nil && member.result.Status == api.Pending {
			return holder
		}
	}
	return nil
}

// isOpen tells whether soak and only_during let a target start. If not, it sets opensAt.
func (s *stage) isOpen(now time.Time) bool {
	if !now.Before(s.soakUntil) && s.schedule.IsOpen(now) {
		s.opensAt = time.Time{}
		return true
	}
	if !s.opensAt.After(now) || s.opensAt.Before(s.soakUntil) {
		from := now
		if s.soakUntil.After(now) {
			from = s.soakUntil
		}
		s.opensAt = s.schedule.NextOpen(from)
	}
	return false
}

func lockMessage(w, holder *work) string {
	what := "it"
	if holder.target.Name != w.target.Name {
		what = holder.target.Name
	}
	if holder.run == w.run {
		return "waiting for stage " + holder.stage.Name + ", which is changing " + what
	}
	return "waiting for run " + holder.run.id + ", which is changing " + what + " in stage " + holder.stage.Name
}

func (r *Run) startWork(w *work, now time.Time) *Record {
	if !w.stage.IsBlock() {
		return r.firstTry(w, now)
	}
	rec := r.record(api.KindEntered, now, w)
	rec.Try++
	return rec
}

// firstTry returns the record that starts a pending work of an action.
func (r *Run) firstTry(w *work, now time.Time) *Record {
	if result := cmp.Or(w.checkInputs(), w.checkValues()); result != nil {
		return r.ended(w, now, *result)
	}
	return r.try(w, now, w.attempts+1, now.Add(w.stage.Timeout))
}

// nextBatch advances to the stage's first unfinished batch, and queues the works that waited for that batch. The soak runs
// from when the last target that started in an earlier batch ended.
func (s *stage) nextBatch() {
	for ; s.batch < len(s.batches); s.batch++ {
		batch := s.batches[s.batch]
		batch.waiting.wake()
		if batch.unfinished > 0 {
			return
		}
		for _, w := range batch.works {
			if w.soakUntil.After(s.soakUntil) {
				s.soakUntil = w.soakUntil
			}
		}
	}
}
