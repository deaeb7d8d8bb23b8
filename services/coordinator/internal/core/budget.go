package core

import (
	"slices"
	"strings"

	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/services/coordinator/internal/threshold"
)

// mostBudgets bounds those of one stage in a report.
const mostBudgets = 8

func budgetOf(t threshold.Tally, allowed int) api.Budget {
	return api.Budget{Counts: "targets", Total: t.Total(), Failed: t.Failed, Unfinished: t.Unfinished, Allowed: allowed}
}

func (c *counter) budget(s *stage) api.Budget {
	b := budgetOf(c.tally, threshold.Allowed(c.tally, c.rules...))
	if b.Scope = strings.TrimPrefix(strings.TrimPrefix(c.scope, "stage "+s.Name), ", "); c.parents != nil {
		b.Counts = "parents"
	}
	return b
}

// budgets returns the stage's own, then that of the batch under way, then the tightest of each further limit.
func (s *stage) budgets() (budgets []api.Budget) {
	if s.IgnoreErrors || s.tally.Total() == 0 {
		return nil
	}
	for i, counters := range s.limits[:min(len(s.limits), mostBudgets-1)] {
		var groups []api.Budget
		seen := map[threshold.Tally]bool{} // a limit for each of many parents has few different tallies
		for _, c := range counters {
			if !seen[c.tally] {
				seen[c.tally], groups = true, append(groups, c.budget(s))
			}
		}
		if len(groups) > 0 {
			budgets = append(budgets, slices.MinFunc(groups, func(a, b api.Budget) int { return a.Left() - b.Left() }))
		}
		if i == 0 && len(s.batches) > 0 {
			budgets = append(budgets, s.batches[min(s.batch, len(s.batches)-1)].budget(s))
		}
	}
	return budgets
}

// lossBudget is that of max_lost_percentage, over a tally of the run's targets.
func (r *Run) lossBudget(t threshold.Tally) *api.Budget {
	if r.start.Plan.MaxLost == "" {
		return nil
	}
	b := budgetOf(t, r.start.Plan.MaxLost.Of(t.Total()))
	b.Scope = "max_lost_percentage"
	return &b
}
