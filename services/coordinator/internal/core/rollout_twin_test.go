package core_test

import (
	"slices"
	"time"

	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/plan"
	"github.com/muster-fleet/muster/services/coordinator/internal/core"
)

// rolloutTwin is the rules of docs/concepts/rollouts.md again, written to be read and not to be fast. It knows only
// what one run's records have said, and works out every answer afresh.
type rolloutTwin struct {
	twin   // its plan has only the targets within --limit
	id     string
	check  bool
	others *[]*rolloutTwin // every run, this one too
	// rows holds every stage's rows, those of inner stages too. A row that is missing is pending.
	rows  map[core.Ref]api.Result
	gates map[string]bool
	// visits has an entry for each target that is inside a block or is at work in a plain stage.
	visits map[core.Ref]*visit
	// history is handed on to the run's retry.
	history map[core.Ref]history
	// requests holds each stage's latest request. approved holds how many batches had ended at its latest approval.
	requests map[string]twinRequest
	approved map[string]int

	paused, stopNow bool
	stop            api.Status
	mostInside      map[windowKey]int
	firstEntry      map[string]time.Time
}

// visit is one target's way through a block. For a plain stage it stays empty.
type visit struct {
	todo    []plan.Stage // the inner stages that must still run, in order
	tried   bool         // one of the block's `stages` has begun
	failure *api.Result  // the first failure
	// unfinished means that the target did not get through `stages`.
	unfinished, rollbackFailed, alwaysFailed, deployed bool
	// untouched means that the target was in service, and was stopped before its first try.
	untouched bool
}

// history is what a target's past visits to a stage mean for the future.
type history struct {
	down, rolledBack bool
	// failed means that the latest result is a failure.
	failed bool
	// resumeAt counts the block's `stages` that the next visit skips.
	resumeAt  int
	soakUntil time.Time
}

// windowKey names one group of one window. With only a stage, it names the stage as a whole.
type windowKey struct {
	stage, key, scope string
	size              int
}

func (rt *rolloutTwin) stage(name string) plan.Stage { return rt.Stages[rt.index(name)] }

func (rt *rolloutTwin) index(stage string) int {
	return slices.IndexFunc(rt.Stages, func(s plan.Stage) bool { return s.Name == stage })
}

func (rt *rolloutTwin) ref(s plan.Stage, target int) core.Ref {
	return core.Ref{Stage: s.Name, Target: rt.Targets[target].Name}
}

// refs returns every row, in plan order.
func (rt *rolloutTwin) refs() (refs []core.Ref) {
	for _, s := range rt.Stages {
		for _, target := range s.Targets {
			refs = append(refs, rt.ref(s, target))
		}
	}
	return refs
}

// outer returns the blocks and the plain stages.
func (rt *rolloutTwin) outer() []int {
	return slices.DeleteFunc(rt.all(), func(i int) bool { return rt.Stages[i].Block != "" })
}

func (rt *rolloutTwin) part(block plan.Stage, part string) (stages []plan.Stage) {
	for _, i := range block.Inner {
		if rt.Stages[i].Part == part {
			stages = append(stages, rt.Stages[i])
		}
	}
	return stages
}

func (rt *rolloutTwin) done(s plan.Stage, target int) bool {
	return rt.rows[rt.ref(s, target)].Status.Final() || slices.Contains(s.Ignored, target)
}

func (rt *rolloutTwin) inside(s plan.Stage, target int) bool {
	return rt.visits[rt.ref(s, target)] != nil
}

// bestCase returns the results if all unfinished work succeeded. A failure inside a block counts at once.
func (rt *rolloutTwin) bestCase() results {
	r := results{}
	for _, i := range rt.outer() {
		s := rt.Stages[i]
		for _, target := range s.Targets {
			ref, result := rt.ref(s, target), succeeded
			row, v := rt.rows[ref], rt.visits[ref]
			switch {
			case row.Status == api.Failed || (v != nil && v.failure != nil):
				result = failed
			case row.Reason == api.ReasonAlreadyDeployed:
				result = deployed
			case row.Status == api.Ignored || slices.Contains(s.Ignored, target):
				result = ignored
			case row.Status == api.Skipped:
				result = lostEarlier
			}
			r[[2]string{s.Name, ref.Target}] = result
		}
	}
	return r
}

func (rt *rolloutTwin) limitBreached() bool { return rt.breached(rt.bestCase(), rt.outer()) }

func (rt *rolloutTwin) finalStatus() api.Status {
	if rt.stop != "" {
		return rt.stop
	}
	for _, row := range rt.rows {
		if row.Reason == api.ReasonNoSlot {
			return api.Failed
		}
	}
	if rt.limitBreached() {
		return api.Failed
	}
	best := rt.bestCase()
	if slices.ContainsFunc(rt.Targets, func(t plan.Target) bool { return rt.lost(best, t.Name, rt.all()) }) {
		return api.Degraded
	}
	if slices.ContainsFunc(rt.refs(), func(ref core.Ref) bool { return rt.history[ref].down && !rt.check }) {
		return api.Degraded
	}
	return api.Succeeded
}

// excuse returns the reason, from an earlier stage, for which a target does not run a stage. It is empty if there is none.
func (rt *rolloutTwin) excuse(s plan.Stage, target int) string {
	name := rt.Targets[target].Name
	inEarlier := func(names []string, matches func(plan.Stage, api.Result) bool) bool {
		for _, i := range rt.earlier(rt.index(s.Name)) {
			for _, name := range names {
				if matches(rt.Stages[i], rt.rows[core.Ref{Stage: rt.Stages[i].Name, Target: name}]) {
					return true
				}
			}
		}
		return false
	}
	lost := func(s plan.Stage, row api.Result) bool { return row.Status == api.Failed && !s.IgnoreErrors }
	because := func(reason string) func(plan.Stage, api.Result) bool {
		return func(_ plan.Stage, row api.Result) bool { return row.Reason == reason }
	}
	family := append(rt.parents(name), name)
	switch {
	case inEarlier([]string{name}, lost):
		return api.ReasonLostEarlier
	case inEarlier(rt.parents(name), lost):
		return api.ReasonParentFailed
	case inEarlier(family, because(api.ReasonNoSlot)):
		return api.ReasonNoSlot
	case inEarlier(family, because(api.ReasonAlreadyDeployed)):
		return api.ReasonAlreadyDeployed
	}
	return ""
}

// holdsSlot tells whether a target that is not inside holds a slot of max_unavailable.
func (rt *rolloutTwin) holdsSlot(s plan.Stage, target int) bool {
	if rt.check || rt.inside(s, target) {
		return false
	}
	ref := rt.ref(s, target)
	reason := rt.rows[ref].Reason
	if !rt.done(s, target) {
		reason = rt.excuse(s, target)
	}
	return rt.history[ref].down || reason == api.ReasonLostEarlier || reason == api.ReasonParentFailed
}

// slots is one group of one window.
type slots struct {
	windowKey
	inside, down []int
}

// windowsOf returns the windows in which a target needs a slot.
func (rt *rolloutTwin) windowsOf(s plan.Stage, target int) (list []slots) {
	for i, w := range slices.Concat(s.MaxUnavailable, s.Concurrency) {
		group, members := slots{windowKey: windowKey{stage: s.Name, key: "concurrency"}}, 0
		if i < len(s.MaxUnavailable) {
			group.key = "max_unavailable"
		}
		if w.Per != "" {
			group.scope = w.Per + " " + rt.Targets[target].Group(w.Per)
		}
		for _, other := range s.Targets {
			if slices.Contains(s.Ignored, other) || rt.Targets[other].Group(w.Per) != rt.Targets[target].Group(w.Per) {
				continue
			}
			members++
			if rt.inside(s, other) {
				group.inside = append(group.inside, other)
			} else if group.key == "max_unavailable" && rt.holdsSlot(s, other) {
				group.down = append(group.down, other)
			}
		}
		group.size = share(w.Max, w.Percent, members)
		list = append(list, group)
	}
	return list
}

// neverGetsSlot tells whether one of the target's windows is full of targets that are down and will not run again.
func (rt *rolloutTwin) neverGetsSlot(s plan.Stage, target int) bool {
	return slices.ContainsFunc(rt.windowsOf(s, target), func(w slots) bool {
		willRun := func(i int) bool { return !rt.done(s, i) && rt.excuse(s, i) == "" }
		return !slices.Contains(w.down, target) && len(slices.DeleteFunc(w.down, willRun)) >= w.size
	})
}

// isBehind tells whether a pending target, or one of its parents, has not finished an earlier stage.
func (rt *rolloutTwin) isBehind(s plan.Stage, target int) bool {
	isPending := !rt.done(s, target) && !rt.inside(s, target)
	return isPending && slices.ContainsFunc(rt.earlier(rt.index(s.Name)), func(i int) bool {
		return !rt.allDone(rt.Stages[i], rt.familyIn(rt.Stages[i], target))
	})
}

// awaitsOthers tells whether an earlier stage is unfinished in which neither a target nor one of its parents takes part.
func (rt *rolloutTwin) awaitsOthers(s plan.Stage, target int) bool {
	return slices.ContainsFunc(rt.earlier(rt.index(s.Name)), func(i int) bool {
		return len(rt.familyIn(rt.Stages[i], target)) == 0 && !rt.allDone(rt.Stages[i], rt.Stages[i].Targets)
	})
}

// familyIn returns those of a target and its parents that are in a stage.
func (rt *rolloutTwin) familyIn(s plan.Stage, target int) []int {
	family := append(rt.parents(rt.Targets[target].Name), rt.Targets[target].Name)
	return slices.DeleteFunc(slices.Clone(s.Targets), func(t int) bool { return !slices.Contains(family, rt.Targets[t].Name) })
}

func (rt *rolloutTwin) allDone(s plan.Stage, targets []int) bool {
	return !slices.ContainsFunc(targets, func(t int) bool { return !rt.done(s, t) })
}

func (rt *rolloutTwin) locksHost(s plan.Stage) bool {
	return !rt.check && (s.IsBlock() || rt.Actions[s.Action].Effect == action.Changes)
}

func (rt *rolloutTwin) hostLocked(name string) bool {
	for _, run := range *rt.others {
		for ref := range run.visits {
			if ref.Target == name && run.locksHost(run.stage(ref.Stage)) {
				return true
			}
		}
	}
	return false
}

// withinHours knows only one span, in UTC, on every day.
func withinHours(s plan.Stage, now time.Time) bool {
	if len(s.OnlyDuring) == 0 {
		return true
	}
	from, until, clock := s.OnlyDuring[0].From, s.OnlyDuring[0].Until, now.Hour()*60+now.Minute()
	if from < until {
		return from <= clock && clock < until
	}
	return from <= clock || clock < until
}

// currentBatch returns the number of batches that have ended, and when the soak after them ends.
func (rt *rolloutTwin) currentBatch(s plan.Stage) (ended int, soakUntil time.Time) {
	for _, batch := range rt.batches(s) {
		if !rt.allDone(s, batch) {
			break
		}
		ended++
		for _, target := range batch {
			if until := rt.history[rt.ref(s, target)].soakUntil; until.After(soakUntil) {
				soakUntil = until
			}
		}
	}
	return ended, soakUntil
}

// obstacle says what keeps a target from entering a block or starting a plain stage now. It is empty if nothing does.
// It leaves out the run's limits; see limitBreached.
func (rt *rolloutTwin) obstacle(s plan.Stage, target int, now time.Time) string {
	if rt.done(s, target) || rt.inside(s, target) {
		return "not pending"
	}
	batch, soakUntil := rt.currentBatch(s)
	isFull := func(w slots) bool { return !slices.Contains(w.down, target) && len(w.inside)+len(w.down) >= w.size }
	isBehind := func(t int) bool { return rt.isBehind(s, t) }
	switch {
	case rt.stop != "":
		return "a stop"
	case rt.paused:
		return "a pause"
	case slices.ContainsFunc(rt.earlier(rt.index(s.Name)), func(i int) bool { return !rt.gates[rt.Stages[i].Name] }):
		return "a gate"
	case isBehind(target) || rt.awaitsOthers(s, target):
		return "its earlier work"
	case rt.excuse(s, target) != "":
		return "an earlier result"
	case len(s.MaxUnavailable) > 0 && slices.ContainsFunc(s.Targets, isBehind):
		return "the earlier work of others"
	case len(s.Serial) > 0 && !slices.Contains(rt.batches(s)[batch], target) && !rt.holdsSlot(s, target):
		return "an earlier batch"
	case now.Before(soakUntil):
		return "soak"
	case !rt.check && !withinHours(s, now):
		return "only_during"
	case slices.ContainsFunc(rt.windowsOf(s, target), isFull):
		return "a window"
	case rt.locksHost(s) && rt.hostLocked(rt.Targets[target].Name):
		return "a lock"
	}
	return ""
}

// mayGoNext returns the targets of which one must be the next to enter. Those that failed before go first, in any order.
func (rt *rolloutTwin) mayGoNext(s plan.Stage, now time.Time) []int {
	free := slices.DeleteFunc(rt.order(s), func(t int) bool { return rt.obstacle(s, t, now) != "" })
	again := slices.DeleteFunc(slices.Clone(free), func(t int) bool {
		return !rt.history[rt.ref(s, t)].failed && !rt.holdsSlot(s, t)
	})
	if len(again) > 0 {
		return again
	}
	return free[:min(len(free), 1)]
}
