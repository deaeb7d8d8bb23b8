package core_test

import (
	"slices"
	"strconv"

	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/plan"
)

// twin is the verdict rules again, written to be read and not to be fast. It knows no events, gates or time.
type twin struct{ *plan.Plan }

// results holds "status" or "status reason" by stage and target.
type results map[[2]string]string

const (
	succeeded    = "succeeded"
	failed       = "failed broken"
	parentFailed = "failed parent_failed"
	lostEarlier  = "skipped lost_earlier"
	ignored      = "ignored ignored"
	deployed     = "ignored already_deployed"
)

func (tw twin) earlier(stage int) (stages []int) {
	for _, i := range tw.Stages[stage].After {
		stages = append(append(stages, i), tw.earlier(i)...)
	}
	slices.Sort(stages)
	return slices.Compact(stages)
}

func (tw twin) parents(name string) (chain []string) {
	for _, t := range tw.Targets {
		if t.Name == name && t.Parent != "" {
			return append(tw.parents(t.Parent), t.Parent)
		}
	}
	return nil
}

func (tw twin) all() (stages []int) {
	for i := range tw.Stages {
		stages = append(stages, i)
	}
	return stages
}

func (tw twin) lost(r results, name string, stages []int) bool {
	return slices.ContainsFunc(stages, func(i int) bool {
		result := r[[2]string{tw.Stages[i].Name, name}]
		return (result == failed || result == parentFailed) && !tw.Stages[i].IgnoreErrors
	})
}

func (tw twin) leftAlone(r results, name string) bool {
	return slices.ContainsFunc(append(tw.parents(name), name), func(name string) bool {
		return r[[2]string{tw.Stages[0].Name, name}] == deployed
	})
}

// play returns how all work would end if nothing stopped the run. fates says how each would if it were tried.
// Stages follow only those written before them.
func (tw twin) play(fates results) results {
	r := results{}
	for i, s := range tw.Stages {
		for _, index := range s.Targets {
			name, earlier := tw.Targets[index].Name, tw.earlier(i)
			work := [2]string{s.Name, name}
			switch {
			case slices.Contains(s.Ignored, index):
				r[work] = ignored
			case tw.lost(r, name, earlier):
				r[work] = lostEarlier
			case slices.ContainsFunc(tw.parents(name), func(parent string) bool { return tw.lost(r, parent, earlier) }):
				r[work] = parentFailed
			case tw.leftAlone(r, name):
				r[work] = deployed
			default:
				r[work] = fates[work]
			}
		}
	}
	return r
}

func (tw twin) verdict(r results) api.Status {
	switch {
	case tw.breached(r, tw.all()):
		return api.Failed
	case slices.ContainsFunc(tw.Targets, func(t plan.Target) bool { return tw.lost(r, t.Name, tw.all()) }):
		return api.Degraded
	}
	return api.Succeeded
}

// over is failed * 100 > percentage * total, for percentages that are whole or end in a half.
func over(failed, total int, percentage plan.Percent) bool {
	p, err := strconv.ParseFloat(string(percentage), 64)
	return err == nil && failed*200 > int(p*2)*total
}

// count returns how many of the results failed, succeeded, and count at all.
func count(list []string) (bad, good, total int) {
	for _, result := range list {
		switch result {
		case ignored, deployed:
			continue
		case failed, parentFailed:
			bad++
		case succeeded:
			good++
		}
		total++
	}
	return bad, good, total
}

// breached tells whether max_lost_percentage or a limit of the given stages, all of whose work has ended, is breached.
func (tw twin) breached(r results, stages []int) bool {
	lost, total := 0, 0
	for i, t := range tw.Targets {
		takesPart := slices.ContainsFunc(tw.Stages, func(s plan.Stage) bool { return slices.Contains(s.Targets, i) })
		if tw.lost(r, t.Name, tw.all()) {
			lost, total = lost+1, total+1
		} else if takesPart && !tw.leftAlone(r, t.Name) {
			total++
		}
	}
	return over(lost, total, tw.MaxLost) ||
		slices.ContainsFunc(stages, func(i int) bool { return tw.stageBreached(r, tw.Stages[i]) })
}

func (tw twin) stageBreached(r results, s plan.Stage) bool {
	of := func(targets []int) (list []string) {
		for _, i := range targets {
			list = append(list, r[[2]string{s.Name, tw.Targets[i].Name}])
		}
		return list
	}
	bad, good, total := count(of(s.Targets))
	breached := over(bad, total, s.MaxFail) || (total > 0 && good == 0)
	for _, batch := range tw.batches(s) {
		bad, _, total := count(of(batch))
		breached = breached || over(bad, total, s.MaxFail) || (total > 0 && bad == total)
	}
	for _, limit := range s.Limits {
		units := map[string]map[string][]int{} // by group, then by what is counted
		for _, i := range s.Targets {
			t := &tw.Targets[i]
			group, unit := t.Labels[limit.Per], t.Name
			if limit.CountParents && t.Parent != "" {
				unit = t.Parent
			}
			if units[group] == nil {
				units[group] = map[string][]int{}
			}
			if len(limit.Where) == 0 || limit.Where["rack"] == t.Labels["rack"] {
				units[group][unit] = append(units[group][unit], i)
			}
		}
		for _, group := range units {
			var list []string
			for _, members := range group {
				switch bad, good, total := count(of(members)); {
				case bad > 0:
					list = append(list, failed)
				case good > 0:
					list = append(list, succeeded)
				case total > 0:
					list = append(list, lostEarlier)
				}
			}
			bad, good, total := count(list)
			breached = breached || over(bad, total, limit.MaxFail) || good < min(limit.MinSucceeded, total) ||
				(limit.MaxFailures != nil && bad > *limit.MaxFailures)
		}
	}
	return breached && !s.IgnoreErrors
}

// order returns a stage's targets in the order in which they start, without the ignored ones. In a rollout with a window
// that has `per`, the next target comes from the group with the most targets left. Ties go by plan order.
func (tw twin) order(s plan.Stage) (order []int) {
	left := slices.DeleteFunc(slices.Clone(s.Targets), func(i int) bool { return slices.Contains(s.Ignored, i) })
	windows := slices.Concat(s.MaxUnavailable, s.Concurrency)
	grouped := slices.IndexFunc(windows, func(w plan.Window) bool { return w.Per != "" })
	if grouped < 0 || (!s.IsBlock() && len(s.MaxUnavailable) == 0) {
		return left
	}
	group := func(i int) string { return tw.Targets[i].Group(windows[grouped].Per) }
	for len(left) > 0 {
		sizes := map[string]int{}
		for _, i := range left {
			sizes[group(i)]++
		}
		next := slices.MaxFunc(left, func(a, b int) int { return sizes[group(a)] - sizes[group(b)] })
		order, left = append(order, next), slices.DeleteFunc(left, func(i int) bool { return i == next })
	}
	return order
}

func (tw twin) batches(s plan.Stage) (batches [][]int) {
	if len(s.Serial) == 0 {
		return nil
	}
	left := tw.order(s)
	for total := len(left); len(left) > 0; {
		batch := s.Serial[min(len(batches), len(s.Serial)-1)]
		size := min(share(batch.Count, batch.Percent, total), len(left))
		if size == 0 {
			size = len(left)
		}
		batches, left = append(batches, left[:size]), left[size:]
	}
	return batches
}

// share returns the count or, if there is a percentage, that share of the total, rounded down to at least 1.
func share(count int, percentage plan.Percent, total int) int {
	if p, err := strconv.Atoi(string(percentage)); err == nil {
		return max(total*p/100, 1)
	}
	return count
}
