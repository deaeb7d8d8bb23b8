package leader

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/muster-fleet/muster/internal/wire/store"
)

// An outage of the coordinator or the bus does not count against any target's timeout. Each commit records the time, and
// the next leader moves every deadline by the time since the last commit.
const (
	// heartbeatInterval is how often a leader with live runs commits even if nothing has happened. So an outage is
	// overestimated by at most this much.
	heartbeatInterval = 5 * time.Second
	// maxClockStep is the largest jump of the system clock that does not end the term.
	maxClockStep = time.Second
)

// extendDeadlines moves the deadlines of all live runs by the time since the previous leader last committed.
func (l *leader) extendDeadlines(ctx context.Context) error {
	now := l.Clock.Now()
	lastLed := l.journal.LastLed(now)
	for _, run := range slices.Clone(l.live) {
		if err := l.writeAll(ctx, run, run.Extend(lastLed, now.UTC())); err != nil {
			return err
		}
	}
	l.lastCommitAt = now
	return l.commit(ctx)
}

// recordTime puts the current time into the cursor. It fails if the system clock has jumped since the last commit,
// because the pending decisions may then be wrong. That ends the term. The next term moves the deadlines by the size of
// the jump.
func (l *leader) recordTime() error {
	if l.lastCommitAt.IsZero() {
		return nil
	}
	now := l.Clock.Now()
	if step := clockStep(l.lastCommitAt, now); step.Abs() > maxClockStep {
		return fmt.Errorf("this machine's clock has jumped by %s", step.Round(time.Second))
	}
	l.lastCommitAt, l.journal.Cursor.LastLed = now, now.UTC()
	return nil
}

// clockStep returns how much further the wall clock has moved than the monotonic clock.
// Round(0) strips the monotonic reading.
func clockStep(from, to time.Time) time.Duration {
	return to.Round(0).Sub(from.Round(0)) - to.Sub(from)
}

// heartbeat commits regularly. It also ends the term when any stream stops working, since a commit tests only the log.
func (l *leader) heartbeat(ctx context.Context) error {
	ticker := time.NewTicker(heartbeatInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-ticker.C:
		}
		if err := store.CheckHealth(ctx, l.JS); err != nil {
			return err
		}
		if err := l.tell(ctx, func() error {
			l.needsCommit = l.needsCommit || len(l.live) > 0
			return nil
		}); err != nil {
			return err
		}
	}
}
