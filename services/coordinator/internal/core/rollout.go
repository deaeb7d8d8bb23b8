package core

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/muster-fleet/muster/pkg/api"
)

// Limits on the size of an api.Rollout.
const (
	maxInside      = 50
	maxWindows     = 100
	maxSlotHolders = 10
)

// hasRollout tells whether a report describes how targets move through the stage.
func (s *stage) hasRollout() bool { return s.tracksOutages() || s.Soak > 0 || len(s.OnlyDuring) > 0 }

// position returns the inner work that a target is in, or in which it failed or was stopped, or nil.
func (w *work) position() *work {
	switch {
	case w.isInsideBlock():
		return w.current()
	case w.result.Status == api.Failed:
		return w.failure
	case w.down || w.rolledBack():
		return cmp.Or(w.firstInner(api.PartStages, (*work).fellShort), w.current())
	}
	return nil
}

// addName counts a target, and lists it if fewer than limit are listed.
func addName(names *api.Names, t *target, limit int) {
	names.Count++
	if len(names.First) < limit {
		names.First = append(names.First, t.Name)
	}
}

func (r *Run) outOfService() (names api.Names) {
	listed := map[*target]bool{}
	for _, s := range r.stages {
		if !s.tracksOutages() {
			continue
		}
		for _, w := range s.works {
			if w.isOutOfService() && !listed[w.target] {
				listed[w.target] = true
				addName(&names, w.target, maxNames)
			}
		}
	}
	return names
}

// rollout describes a stage for a report. It returns nil for a stage that has no rollout.
func (r *Run) rollout(s *stage) *api.Rollout {
	if !s.hasRollout() {
		return nil
	}
	out := &api.Rollout{
		Stage: s.Name, InsideCount: s.running, MostInside: s.mostInside, Waiting: s.tally.Unfinished - s.running,
		Batch: min(s.batch+1, len(s.batches)), Batches: len(s.batches), Started: s.firstEntry,
	}
	for _, w := range s.ordered {
		if w.result.Status == api.Running && len(out.Inside) < maxInside {
			inside := api.Inside{Name: w.target.Name}
			if at := w.position(); at != nil {
				inside.Stage = at.stage.Name
			}
			out.Inside = append(out.Inside, inside)
		}
		if w.result.Status == api.Pending && len(out.FirstWaiting) < maxSlotHolders {
			out.FirstWaiting = append(out.FirstWaiting, w.target.Name)
		}
	}
	if s.tally.Unfinished == 0 {
		out.Finished = s.lastExit
	}
	out.Windows, out.MoreWindows = s.describeWindows()
	if out.Waiting > 0 && !r.isStopping() {
		out.Next, out.NextAt = r.explainNext(s), s.opensAt
	}
	return out
}

// shorten removes the lists from a rollout, and keeps its counts.
func shorten(rollout *api.Rollout) {
	rollout.MoreWindows += len(rollout.Windows)
	rollout.Inside, rollout.FirstWaiting, rollout.Windows = nil, nil, nil
}

func (s *stage) describeWindows() (described []api.Window, leftOut int) {
	windows := s.windows
	if len(windows) > maxWindows {
		windows = slices.SortedStableFunc(slices.Values(windows), func(a, b *window) int {
			return cmp.Or(cmp.Compare(b.used-b.inside, a.used-a.inside), cmp.Compare(b.used, a.used),
				cmp.Compare(b.mostInside, a.mostInside))
		})[:maxWindows]
	}
	for _, window := range windows {
		d := api.Window{Key: window.key, Scope: window.scope, Max: window.max, MostInside: window.mostInside}
		for _, w := range window.works {
			if w.result.Status == api.Running {
				addName(&d.Inside, w.target, maxSlotHolders)
			} else if window.key == maxUnavailable && w.isDown() {
				addName(&d.Down, w.target, maxSlotHolders)
			}
		}
		described = append(described, d)
	}
	return described, len(s.windows) - len(windows)
}

// explainNext says when the next of a stage's waiting targets can enter.
func (r *Run) explainNext(s *stage) string {
	waitsNow := func(w *work) bool { return w.result.Status == api.Pending && (w.batch <= s.batch || w.isDown()) }
	waitsForLock := func(w *work) bool { return waitsNow(w) && w.locksHost() && r.locks.holder(w) != nil }
	waitsForStage := func(w *work) bool { // s.notReady is too high in a run that is only being read
		_, blocker := w.checkEarlierStages()
		return w.notReady && blocker != nil
	}
	switch closed := r.closedGateBefore(s); {
	case r.phase == paused:
		return "when the run is resumed"
	case r.openRequest(s) != nil:
		return "when an operator approves"
	case closed != nil:
		return "when the gate of stage " + closed.Name + " opens"
	case len(s.MaxUnavailable) > 0 && slices.ContainsFunc(s.ordered, waitsForStage):
		return "when every target has finished its earlier stages"
	case !slices.ContainsFunc(s.ordered, waitsNow):
		return fmt.Sprintf("when batch %d has ended", s.batch+1)
	case !s.opensAt.IsZero() && s.opensAt.Equal(s.soakUntil):
		return fmt.Sprintf("when the soak after batch %d has ended", s.batch)
	case !s.opensAt.IsZero():
		return "when only_during next allows it"
	case s.queued > 0:
		return "when a slot is free"
	case slices.ContainsFunc(s.ordered, waitsForLock):
		return "when another run or stage has unlocked it"
	case slices.ContainsFunc(s.windows, (*window).isFull): // a run that is only being read has queued nothing
		return "when a slot is free"
	}
	return "when it has finished its earlier stages"
}
