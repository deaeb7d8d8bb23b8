package machine

import (
	"context"
	"slices"
	"time"

	"github.com/muster-fleet/muster/internal/backend/maas"
)

// sameClock is the difference up to which MAAS's clock is taken to agree with ours. Its Date is in whole seconds.
const sameClock = 2 * time.Second

// recollect finds out whether the try has put the machine into one of these statuses, if it cannot know.
// It may replace the record in hand.
//
// A write that got no answer can land at any moment. So the log counts only if the record is the same before and after
// it was read.
func (l *look) recollect(ctx context.Context, statuses ...maas.Status) error {
	for l.unsure && !l.started {
		before := l.machine
		status, entered, err := l.enteredDuringTry(ctx, statuses...)
		if err != nil {
			return err
		}
		moved, err := l.moved(ctx, before)
		if err != nil || l.machine.SystemID != before.SystemID || l.machine.FQDN != before.FQDN {
			return l.again(err)
		}
		if moved {
			continue
		}
		l.unsure, l.started = false, entered
		if entered {
			l.task.Record(operations[status], l.named("started"))
		}
	}
	return nil
}

// enteredDuringTry asks MAAS's log whether the machine has entered one of the statuses since the try was opened.
func (l *look) enteredDuringTry(ctx context.Context, statuses ...maas.Status) (maas.Status, bool, error) {
	asked := l.worker.Clock().Now()
	events, theirNow, err := l.client.History(ctx, l.machine.SystemID)
	if err != nil {
		return 0, false, err
	}
	opened := l.worker.Clock().Now().Add(-l.task.Since(l.task.Opened))
	// MAAS read its clock at some moment between the question and the answer, so a slow answer is no sign of skew.
	skew := max(theirNow.Sub(l.worker.Clock().Now()), 0) + min(theirNow.Sub(asked), 0)
	if !theirNow.IsZero() && skew.Abs() > sameClock {
		opened = opened.Add(skew)
	}
	opened = opened.Truncate(time.Second)
	for _, e := range events {
		if status, changed := e.NewStatus(); changed && slices.Contains(statuses, status) && !e.Time().Before(opened) {
			// What began and ended within the opening second, as with a dead BMC, may be what the last try failed on.
			overAtOnce := status.Busy() && !l.machine.Status.Busy() && !events[0].Time().After(opened)
			return status, !overAtOnce, nil
		}
	}
	return 0, false, nil
}
