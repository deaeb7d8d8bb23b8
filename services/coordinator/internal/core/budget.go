package core

import (
	"slices"
	"strings"

	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/services/coordinator/internal/threshold"
)

const (
	// maxLimits is how many of a stage's limits a report shows.
	maxLimits = 7
	// maxSpent is how many groups of one limit a report shows as out of budget.
	maxSpent = 6
)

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
// limit, it returns the budgets of the tightest groups.
func (s *stage) budgets() (budgets []api.Budget) {
	if s.IgnoreErrors || s.Block != "" || s.tally.Total() == 0 {
		return nil
	}
	for i, counters := range s.limits[:min(len(s.limits), maxLimits)] {
		budgets = append(budgets, s.tightest(counters)...)
		if i == 0 && len(s.batches) > 0 {
			budgets = append(budgets, s.batches[min(s.batch, len(s.batches)-1)].budget(s))
		}
	}
	return budgets
}

// tightest returns the budgets of a limit's groups that have failures and can afford no more, the worst first. If there
// are none, it returns the budget of the group that has the fewest failures left.
func (s *stage) tightest(counters []*counter) []api.Budget {
	var spent, others []api.Budget
	seen := map[threshold.Tally]bool{} // a limit can have many groups, and most have equal tallies
	for _, c := range counters {
		if c.tally.Failed == 0 && seen[c.tally] {
			continue
		}
		seen[c.tally] = true
		if b := c.budget(s); b.Failed > 0 && b.Left() <= 0 && b.Allowed < b.Total {
			spent = append(spent, b)
		} else {
			others = append(others, b)
		}
	}
	byLeft := func(a, b api.Budget) int { return a.Left() - b.Left() }
	if len(spent) == 0 && len(others) > 0 {
		return []api.Budget{slices.MinFunc(others, byLeft)}
	}
	slices.SortStableFunc(spent, byLeft)
	if len(spent) > maxSpent {
		spent[maxSpent-1].MoreSpent = len(spent) - maxSpent
		spent = spent[:maxSpent]
	}
	return spent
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
