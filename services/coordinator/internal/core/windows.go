package core

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/muster-fleet/muster/internal/text/brief"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/plan"
)

// The plan's keys for windows.
const (
	concurrency    = "concurrency"
	maxUnavailable = "max_unavailable"
)

// window limits how many works of one group are in a stage at once.
type window struct {
	key   string // concurrency or maxUnavailable
	scope string // the group, such as "rack r2", or "" for all of the stage
	max   int
	works []*work
	// mostInside is the peak of inside. Unlike the counts, it survives a retry within the run.
	mostInside int
	windowCounts
}

type windowCounts struct {
	// inside counts the works that are running. used also counts the targets that hold a slot because they are down.
	inside, used int
	// stuck are the works that have ended and still hold a slot. Only a retry can free those slots.
	stuck  []*work
	parked lanes // the lanes that wait for a slot
}

func (w *window) isFull() bool { return w.used >= w.max }

// isBlocked tells whether no slot can become free without a retry.
func (w *window) isBlocked() bool { return len(w.stuck) >= w.max }

// addWindows puts a stage's works in the order in which they enter, and assigns them to its windows.
func (s *stage) addWindows() {
	for _, w := range s.works {
		if !w.excluded {
			s.ordered = append(s.ordered, w)
		}
	}
	add := func(key string, limits []plan.Window) {
		for _, limit := range limits {
			groups := group(s.ordered, limit.Per)
			for _, value := range slices.Sorted(maps.Keys(groups)) {
				scope := strings.TrimPrefix(scopeOf(plan.Limit{Per: limit.Per}, value), ", ")
				shared := &window{key: key, scope: api.Clip(scope, maxScope), max: limit.Size(len(groups[value])), works: groups[value]}
				for _, w := range shared.works {
					w.windows = append(w.windows, shared)
				}
				s.windows = append(s.windows, shared)
			}
		}
	}
	add(maxUnavailable, s.MaxUnavailable)
	add(concurrency, s.Concurrency)

	limits := slices.Concat(s.MaxUnavailable, s.Concurrency)
	if i := slices.IndexFunc(limits, func(w plan.Window) bool { return w.Per != "" }); i >= 0 && s.tracksOutages() {
		interleave(s.ordered, limits[i].Per)
	}
}

// interleave sorts works as if each were taken from the group that has the most left. In plan order, a few groups would be
// left to the end, and their windows would then keep most slots empty.
func interleave(works []*work, per string) {
	left := make(map[*work]int, len(works))
	for _, members := range group(works, per) {
		for i, w := range members {
			left[w] = len(members) - i
		}
	}
	slices.SortStableFunc(works, func(a, b *work) int { return cmp.Compare(left[b], left[a]) })
}

// tracksOutages tells whether a target that does not get through the stage counts as out of service.
func (s *stage) tracksOutages() bool { return s.IsBlock() || len(s.MaxUnavailable) > 0 }

// tracksOutages tells whether any stage of the run does.
func (r *Run) tracksOutages() bool { return slices.ContainsFunc(r.stages, (*stage).tracksOutages) }

// isOutOfService tells whether the stage has taken the target down and left it so. A check takes nothing down.
func (w *work) isOutOfService() bool {
	return w.down && w.result.Status != api.Running && !w.run.start.Check
}

// isDown tells whether a target that is not inside holds a slot of max_unavailable.
func (w *work) isDown() bool {
	lost := w.result.Reason == api.ReasonLostEarlier || w.result.Reason == api.ReasonParentFailed
	return w.isOutOfService() || (lost && !w.run.start.Check)
}

// takesSlotAsLost tells whether the stage has max_unavailable, and the target or an ancestor was lost in an earlier stage.
// The work's own result may not say so, if the run stopped before that loss.
func (w *work) takesSlotAsLost() bool {
	for t := w.target; t != nil && len(w.stage.MaxUnavailable) > 0; t = t.parent {
		if t.lastWorkBefore(w.stage, (*work).lost) != nil {
			return true
		}
	}
	return false
}

func (w *work) gotNoSlot() bool { return w.result.Reason == api.ReasonNoSlot }

// countSlots adds a work to its windows' counts if n is 1, and removes it if n is -1.
func (r *Run) countSlots(w *work, n int) {
	for _, window := range w.windows {
		switch {
		case w.result.Status == api.Running:
			window.inside += n
			window.used += n
			window.mostInside = max(window.mostInside, window.inside)
		case window.key == maxUnavailable && w.isDown():
			window.used += n
			if w.done() { // a work that has ended is never removed from the counts
				r.markStuck(window, w)
			}
		}
	}
}

// markStuck notes that a work keeps its slot. If that blocks the window, the window's other works are examined again.
func (r *Run) markStuck(window *window, w *work) {
	window.stuck = append(window.stuck, w)
	if len(window.stuck) == window.max {
		r.queue = append(r.queue, window.works...)
	}
}

// checkSlots returns the result for a work that can never get a slot, or nil. A target that is down has its slot already.
func (w *work) checkSlots() *api.Result {
	for _, window := range w.windows {
		if window.isBlocked() && !w.isDown() {
			return &api.Result{Status: api.Skipped, Reason: api.ReasonNoSlot, Message: window.explainBlocked()}
		}
	}
	return nil
}

func (w *window) explainBlocked() string {
	var holders []string
	for _, holder := range w.stuck[:min(len(w.stuck), 5)] {
		holders = append(holders, holder.target.Name)
	}
	where, verb := "", "is"
	if w.scope != "" {
		where = " in " + w.scope
	}
	if len(w.stuck) > 1 {
		verb = "are"
	}
	names := brief.JoinSample(holders, len(w.stuck))
	return fmt.Sprintf("max_unavailable allows %d%s, and %s %s down", w.max, where, names, verb)
}

// explainNoSlot says why a run has failed although no limit was breached.
func (r *Run) explainNoSlot() string {
	for _, s := range r.stages {
		var names []string
		for _, w := range s.works {
			if w.gotNoSlot() && len(s.MaxUnavailable) > 0 {
				names = append(names, w.target.Name)
			}
		}
		if len(names) > 0 {
			return fmt.Sprintf("stage %s: %s got no slot, because targets that are down fill max_unavailable",
				s.Name, brief.Join(names, 5))
		}
	}
	return ""
}
