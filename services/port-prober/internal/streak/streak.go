// Package streak implements the key `for`: a check must pass at every look for that long.
package streak

import (
	"context"
	"errors"
	"time"

	"github.com/jonboulle/clockwork"

	"github.com/muster-fleet/muster/internal/wire/task"
	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/worker"
)

// Streak is a series of looks that have all passed. Keep it in worker.Memory. A worker that takes a try over then starts
// the count again, as it must, because nobody was looking in between.
type Streak struct {
	since     time.Time // when the first look ended; zero if the latest look did not pass
	lastBreak string    // why the previous streak ended
	looked    bool
}

// Rule says how long a streak must last, and how often to look.
type Rule struct {
	// Clock is the worker's own clock. The coordinator's time may jump when another coordinator takes over.
	Clock      clockwork.Clock
	For, Sleep action.Duration
}

// Look calls check once, and returns what the action must return. If the check passes, it returns what it found.
// Any error from check ends the streak, whether the target is unhealthy or could not be asked.
func (s *Streak) Look(t *worker.Task, rule Rule, check func() (found string, err error)) error {
	needed, sleep, began := time.Duration(rule.For), time.Duration(rule.Sleep), rule.Clock.Now()
	t.LookAgainIn(sleep)
	found, err := check()
	isFirstLook := !s.looked
	s.looked = true
	switch {
	case err != nil:
		if !s.since.IsZero() && !errors.Is(err, context.Canceled) { // a look that the deadline cuts short found nothing
			s.lastBreak = " (last break: " + err.Error() + ")"
		}
		s.since = time.Time{}
		return err
	case needed == 0:
		t.Say("%s", found)
		return nil
	case isFirstLook && t.Inherited && t.Last(): // the coordinator then gives the target its full timeout again
		return worker.Fail(api.ReasonInterrupted, "%s, but no port-prober was running to watch it", found)
	case s.since.IsZero():
		if s.lastBreak == "" {
			t.StartOver()
		}
		s.since = rule.Clock.Now()
	case began.Sub(s.since) >= needed:
		t.Say("%s for %s", found, task.Span(needed))
		return nil
	}
	t.LookAgainIn(min(sleep, max(needed-rule.Clock.Since(s.since), time.Millisecond)))
	return worker.Waiting("%s, but not yet for %s without a break%s", found, task.Span(needed), s.lastBreak)
}
