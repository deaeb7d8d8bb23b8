package actions

import (
	"context"
	"slices"
	"time"

	"github.com/muster-fleet/muster/internal/backend/maas"
)

// maxIgnoredSkew is the largest difference between MAAS's clock and ours that is treated as none. MAAS's Date header
// has only whole seconds.
const maxIgnoredSkew = 2 * time.Second

// recoverStarted brings l.started up to date after a takeover or a failed write. It checks MAAS's event log for whether
// the machine entered one of the statuses during this try. It may replace l.machine with a newer record.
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
		changed, err := l.reread(ctx, before)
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
	// MAAS read its clock at some point between our request and its response. Only a time outside that interval counts
	// as clock skew, so a slow response is not mistaken for skew.
	skew := max(maasNow.Sub(l.worker.Clock().Now()), 0) + min(maasNow.Sub(asked), 0)
	if !maasNow.IsZero() && skew.Abs() > maxIgnoredSkew {
		opened = opened.Add(skew)
	}
	opened = opened.Truncate(time.Second)
	for _, e := range events {
		if status, changed := e.NewStatus(); changed && slices.Contains(statuses, status) && !e.Time().Before(opened) {
			// Event times have whole seconds. An operation that started and ended in the second in which this try was
			// opened may belong to the previous try. That happens with a dead BMC, which makes an operation fail at
			// once.
			fromPreviousTry := status.Busy() && !l.machine.Status.Busy() && !events[0].Time().After(opened)
			return status, !fromPreviousTry, nil
		}
	}
	return 0, false, nil
}
