package provision

import (
	"cmp"
	"slices"

	"github.com/muster-fleet/muster/pkg/plan"
)

// turns says which targets of a block or stage never run at the same time, and which of them goes first. It follows the
// coordinator's rules for serial, max_unavailable and concurrency.
type turns struct {
	plan *plan.Plan
	// place and batch give each target's place in the order of entry, and the number of its batch.
	place, batch map[int]int
	// singleSlots has a set for each window's `per`. The set holds the groups that have only one slot.
	singleSlots map[string]map[string]bool
}

// newTurns returns the turns of a stage that is not inside a block.
func (f *forecast) newTurns(s *plan.Stage) *turns {
	t := &turns{plan: f.plan, place: map[int]int{}, batch: map[int]int{}, singleSlots: map[string]map[string]bool{}}
	order := slices.DeleteFunc(workingTargets(*s), func(target int) bool { return f.leftOut[target] })
	windows := slices.Concat(s.MaxUnavailable, s.Concurrency)
	if i := slices.IndexFunc(windows, func(w plan.Window) bool { return w.Per != "" }); i >= 0 &&
		(s.IsBlock() || len(s.MaxUnavailable) > 0) {
		t.interleave(order, windows[i].Per)
	}
	batch, room := -1, 0
	for place, target := range order {
		if room == 0 && len(s.Serial) > 0 {
			batch++
			size := s.Serial[min(batch, len(s.Serial)-1)]
			room = plan.Window{Max: cmp.Or(size.Count, len(order)), Percent: size.Percent}.Size(len(order))
		}
		t.place[target], t.batch[target] = place, batch
		room--
	}
	// With concurrency alone, a target enters once it has finished its earlier stages, so a check cannot know the order.
	if f.isCheck && len(s.MaxUnavailable) == 0 && len(s.After) > 0 {
		return t
	}
	for _, w := range windows {
		if t.singleSlots[w.Per] == nil {
			t.singleSlots[w.Per] = map[string]bool{}
		}
		for name, members := range t.groups(order, w.Per) {
			if w.Size(len(members)) == 1 {
				t.singleSlots[w.Per][name] = true
			}
		}
	}
	return t
}

func (t *turns) groupOf(target int, per string) string {
	if per == "" {
		return ""
	}
	return t.plan.Targets[target].Group(per)
}

func (t *turns) groups(targets []int, per string) map[string][]int {
	groups := map[string][]int{}
	for _, target := range targets {
		name := t.groupOf(target, per)
		groups[name] = append(groups[name], target)
	}
	return groups
}

// interleave sorts targets as if each were taken from the group that has the most left.
func (t *turns) interleave(targets []int, per string) {
	left := map[int]int{}
	for _, members := range t.groups(targets, per) {
		for i, target := range members {
			left[target] = len(members) - i
		}
	}
	slices.SortStableFunc(targets, func(a, b int) int { return cmp.Compare(left[b], left[a]) })
}

// precedes tells whether the target a has left the stage before the target b can enter it.
func (t *turns) precedes(a, b int) bool {
	first, hasA := t.place[a]
	second, hasB := t.place[b]
	if !hasA || !hasB || first >= second {
		return false
	}
	for per, single := range t.singleSlots {
		if group := t.groupOf(a, per); single[group] && group == t.groupOf(b, per) {
			return true
		}
	}
	return t.batch[a] < t.batch[b]
}
