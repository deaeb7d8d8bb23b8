package leader

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/muster-fleet/muster/internal/wire/store"
)

// Time in which no coordinator leads on a working bus counts against no target. Each commit records the time, and the next
// leader moves every deadline by the gap since then.
const (
	// beatEvery is how often a leader commits although it has nothing to say. A gap seems longer by up to as much.
	beatEvery = 5 * time.Second
	// maxClockStep is the largest correction of the system's clock that a term lives through.
	maxClockStep = time.Second
)

func (l *leader) extendDeadlines(ctx context.Context) error {
	now := l.Clock.Now()
	for _, run := range slices.Clone(l.live) {
		if err := l.writeAll(ctx, run, run.Extend(l.journal.Cursor.Led, now.UTC())); err != nil {
			return err
		}
	}
	l.led = now
	return l.commit(ctx)
}

// noteTime puts the present into the cursor. If the clock was set since the last commit, the decisions made since then
// cannot be trusted. So the term ends, and the next one moves the deadlines by the step.
func (l *leader) noteTime() error {
	if l.led.IsZero() {
		return nil
	}
	now := l.Clock.Now()
	if step := clockStep(l.led, now); step.Abs() > maxClockStep {
		return fmt.Errorf("this machine's clock has jumped by %s", step.Round(time.Second))
	}
	l.led, l.journal.Cursor.Led = now, now.UTC()
	return nil
}

// clockStep is how much further the wall clock has gone than the monotonic one. Round(0) drops the monotonic reading.
func clockStep(from, to time.Time) time.Duration {
	return to.Round(0).Sub(from.Round(0)) - to.Sub(from)
}

func (l *leader) beatRegularly(ctx context.Context) error {
	ticker := time.NewTicker(beatEvery)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-ticker.C:
		}
		if err := store.CheckHealth(ctx, l.JS); err != nil { // such as a stream that takes no events, while the log works
			return err
		}
		if err := l.tell(ctx, func() error {
			l.moved = l.moved || len(l.live) > 0
			return nil
		}); err != nil {
			return err
		}
	}
}
