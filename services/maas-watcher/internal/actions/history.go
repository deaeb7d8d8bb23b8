package actions

import (
	"context"
	"slices"
	"time"

	"github.com/muster-fleet/muster/internal/backend/maas"
)

// maxIgnoredSkew is how far MAAS's clock may differ from ours before we correct for the difference. A small difference
// cannot be measured, because MAAS's Date header has only whole seconds.
const maxIgnoredSkew = 2 * time.Second

// recoverStarted finds out whether this try has already started its operation, such as a deployment, and sets
// l.started. That is in doubt after a failed write, or after this process took the try over from another. The operation
// has started if MAAS's event log shows that the machine entered one of the statuses during this try. recoverStarted
// may replace l.machine with a newer record.
//
// A write that got no response can take effect at any moment. So recoverStarted trusts the log only if the machine's
// record is the same before and after reading the log.
func (l *look) recoverStarted(ctx context.Context, statuses ...maas.Status) error {
	for l.mustCheckLog && !l.started {
		before := l.machine
		status, entered, err := l.enteredDuringTry(ctx, statuses...)
		if err != nil {
			return err
		}
		changed, err := l.reread(ctx, change{before: before})
		if err != nil || l.machine.SystemID != before.SystemID || l.machine.FQDN != before.FQDN {
			return l.lookAgain(err)
		}
		if changed {
			continue
		}
		l.mustCheckLog, l.started = false, entered
		if entered {
			l.task.Record(operations[status], l.withMAASName("started"))
		}
	}
	return nil
}

// enteredDuringTry checks MAAS's event log for whether the machine has entered one of the statuses since the try was
// opened. It returns the latest such status.
func (l *look) enteredDuringTry(ctx context.Context, statuses ...maas.Status) (maas.Status, bool, error) {
	asked := l.worker.Clock().Now()
	events, maasNow, err := l.client.History(ctx, l.machine.SystemID)
	if err != nil {
		return 0, false, err
	}
	opened := l.worker.Clock().Now().Add(-l.task.Since(l.task.Opened))
	// MAAS read its clock at some point between our request and its response. So count as clock skew only the amount by
	// which MAAS's time lies outside that interval. A slow response is then not mistaken for skew.
	skew := max(maasNow.Sub(l.worker.Clock().Now()), 0) + min(maasNow.Sub(asked), 0)
	if !maasNow.IsZero() && skew.Abs() > maxIgnoredSkew {
		opened = opened.Add(skew)
	}
	opened = opened.Truncate(time.Second)
	for _, e := range events {
		if status, changed := e.NewStatus(); changed && slices.Contains(statuses, status) && !e.Time().Before(opened) {
			// Event times have only whole seconds. If an operation started and ended within the second in which this try began,
			// the previous try may have started it. An operation can end that quickly if the BMC is dead.
			fromPreviousTry := status.Busy() && !l.machine.Status.Busy() && !events[0].Time().After(opened)
			return status, !fromPreviousTry, nil
		}
	}
	return 0, false, nil
}
