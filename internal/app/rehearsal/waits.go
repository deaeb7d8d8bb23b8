package rehearsal

import (
	"context"
	"slices"
	"time"

	"github.com/muster-fleet/muster/internal/process/simclock"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/client"
	"github.com/muster-fleet/muster/pkg/plan"
)

// lookInterval is the simulated time between two looks at whether a wait can be skipped.
const lookInterval = 30 * time.Second

// SkipWaits moves the clock forward whenever a run is waiting only for a soak to end, or for only_during to allow a start.
// It returns when ctx ends, or at once if the plan has no such wait.
func SkipWaits(ctx context.Context, p *plan.Plan, clock *simclock.Clock, c *client.Client, run string) {
	if !slices.ContainsFunc(p.Stages, func(s plan.Stage) bool { return s.Soak > 0 || len(s.OnlyDuring) > 0 }) {
		return
	}
	var previous time.Time
	for {
		select {
		case <-ctx.Done():
			return
		case <-clock.After(lookInterval):
		}
		report, err := c.Get(ctx, run)
		if err != nil {
			continue // the command that follows the run reports an error that persists
		}
		// A single look could fall between the end of one stage and the start of the next, so two looks must agree.
		until := idleUntil(report)
		if !until.IsZero() && until.Equal(previous) {
			clock.AdvanceTo(until)
		}
		previous = until
	}
}

// idleUntil returns the time at which the next target can start. It returns zero if a target is running now, or if no stage
// is waiting for the clock.
func idleUntil(report *api.Report) (until time.Time) {
	for _, s := range report.Stages {
		if s.Running > 0 {
			return time.Time{}
		}
		if s.Rollout == nil || s.Rollout.NextAt.IsZero() {
			continue
		}
		if until.IsZero() || s.Rollout.NextAt.Before(until) {
			until = s.Rollout.NextAt
		}
	}
	return until
}
