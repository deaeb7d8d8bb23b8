package core

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/plan"
	"github.com/muster-fleet/muster/services/coordinator/internal/threshold"
)

// maxScope limits the text that names a limit's group in a report, in bytes.
const maxScope = 200

// groupWorks assigns the stage's works to batches, limits and lanes. It returns all the counters.
func (s *stage) groupWorks() (counters []*counter) {
	for _, w := range s.works {
		w.workCounts = workCounts{}
	}
	for _, window := range s.windows {
		window.windowCounts = windowCounts{}
	}
	if s.Block != "" { // only the block itself has limits
		return nil
	}
	s.addLanes()
	works := s.ordered
	count := func(scope string, works []*work, rules ...threshold.Rule) *counter {
		c := &counter{scope: "stage " + s.Name + api.Clip(scope, maxScope), works: works}
		if !s.IgnoreErrors {
			c.rules = rules
		}
		for _, w := range works {
			w.counters = append(w.counters, c)
		}
		counters = append(counters, c)
		return c
	}
	for i, batch := range splitBatches(works, s.Serial) {
		scope := fmt.Sprintf(", batch %d", i+1)
		s.batches = append(s.batches, count(scope, batch, threshold.MaxPercent(s.MaxFail), threshold.NotAllFailed{}))
		for _, w := range batch {
			w.batch = i
		}
	}
	s.limits = [][]*counter{{count("", works, threshold.MaxPercent(s.MaxFail), threshold.MinSucceeded(1))}}
	for _, limit := range s.Limits {
		covered := slices.DeleteFunc(slices.Clone(works), func(w *work) bool { return !limit.Covers(w.target.Target) })
		groups, first := group(covered, limit.Per), len(counters)
		for _, value := range slices.Sorted(maps.Keys(groups)) {
			c := count(scopeOf(limit, value), groups[value], rulesOf(limit)...)
			if limit.CountParents {
				c.parents = map[string]*threshold.Tally{}
				for _, w := range c.works {
					c.parents[w.parentKey()] = &threshold.Tally{}
				}
			}
		}
		s.limits = append(s.limits, counters[first:])
	}
	return counters
}

// splitBatches makes batches as Ansible does: a percentage is rounded down to at least 1, and the last size repeats. It
// uses floats, unlike the limits, so that a converted playbook gets the same batches. For example, 58% of 50 is 28.
func splitBatches(works []*work, sizes []plan.Batch) (batches [][]*work) {
	for total := len(works); len(works) > 0 && len(sizes) > 0; {
		batch := sizes[min(len(batches), len(sizes)-1)]
		size := cmp.Or(batch.Count, total)
		if batch.Percent != "" {
			percent, _ := strconv.ParseFloat(string(batch.Percent), 64)
			size = max(int(percent/100*float64(total)), 1)
		}
		size = min(size, len(works))
		batches, works = append(batches, works[:size]), works[size:]
	}
	return batches
}

// group groups works by parent or by the label that per names. If per is empty, all works form one group.
func group(works []*work, per string) map[string][]*work {
	groups := map[string][]*work{}
	for _, w := range works {
		var value string
		if per != "" {
			value = w.target.Group(per)
		}
		groups[value] = append(groups[value], w)
	}
	return groups
}

func rulesOf(limit plan.Limit) []threshold.Rule {
	rules := []threshold.Rule{threshold.MaxPercent(limit.MaxFail), threshold.MinSucceeded(limit.MinSucceeded)}
	if limit.MaxFailures != nil {
		rules = append(rules, threshold.MaxFailures(*limit.MaxFailures))
	}
	return rules
}

// scopeOf names one group of a limit for messages, such as ", rack r2".
func scopeOf(limit plan.Limit, value string) (scope string) {
	for _, label := range slices.Sorted(maps.Keys(limit.Where)) {
		scope += ", " + label + " " + limit.Where[label]
	}
	switch {
	case limit.Per == "":
		return scope
	case value == "":
		return scope + ", no " + limit.Per
	}
	return scope + ", " + limit.Per + " " + value
}
