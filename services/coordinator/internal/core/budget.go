package core

import (
	"slices"
	"strings"

	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/services/coordinator/internal/threshold"
)

// maxBudgets limits how many budgets a report shows for one stage.
const maxBudgets = 8

func budgetOf(t threshold.Tally, allowed int) api.Budget {
	return api.Budget{Counts: "targets", Total: t.Total(), Failed: t.Failed, Unfinished: t.Unfinished, Allowed: allowed}
}

func (c *counter) budget(s *stage) api.Budget {
	b := budgetOf(c.tally, threshold.Allowed(c.tally, c.rules...))
	b.Scope = strings.TrimPrefix(strings.TrimPrefix(c.scope, "stage "+s.Name), ", ")
	if c.parents != nil {
		b.Counts = "parents"
	}
	return b
}

// budgets returns the failure budget of the whole stage, then the budget of the current batch. Then, for each further
// limit, it returns the budget of the group that has the fewest failures left.
func (s *stage) budgets() (budgets []api.Budget) {
	if s.IgnoreErrors || s.Block != "" || s.tally.Total() == 0 {
		return nil
	}
	for i, counters := range s.limits[:min(len(s.limits), maxBudgets-1)] {
		var groups []api.Budget
		seen := map[threshold.Tally]bool{} // a limit can have many groups, and most have equal tallies
		for _, c := range counters {
			if !seen[c.tally] {
				seen[c.tally] = true
				groups = append(groups, c.budget(s))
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

// lossBudget returns the budget of max_lost_percentage for a tally of the run's targets, or nil if the plan sets none.
func (r *Run) lossBudget(t threshold.Tally) *api.Budget {
	if r.start.Plan.MaxLost == "" {
		return nil
	}
	b := budgetOf(t, r.start.Plan.MaxLost.Of(t.Total()))
	b.Scope = "max_lost_percentage"
	return &b
}
