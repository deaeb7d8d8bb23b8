package machine

import (
	"cmp"
	"context"

	"github.com/muster-fleet/muster/internal/backend/maas"
)

func (l *look) commission(ctx context.Context, skipBMCConfig bool) error {
	m := l.machine
	return l.write(ctx, change{
		key: operations[maas.Commissioning], value: "was " + m.Status.String(),
		send: func() error { return l.client.Commission(ctx, m.SystemID, skipBMCConfig) },
		sent: func() { l.started = true },
	})
}

func (l *look) overrideTesting(ctx context.Context) error {
	m := l.machine
	return l.write(ctx, change{
		key: "override_failed_testing", value: "was " + l.describe(ctx),
		send: func() error { return l.client.OverrideFailedTesting(ctx, m.SystemID) },
	})
}

// notePermanentVM holds the system id of a VM that this work has seen Ready. MAAS deletes a VM that it composed for one
// allocation when that is released. The record does not tell such a VM from others, but it is never Ready.
const notePermanentVM = "permanent_vm"

// release is the remedy for an installation that failed.
func (l *look) release(ctx context.Context) error {
	m := l.machine
	if m.VMHost.Name != "" && l.task.Remembered(notePermanentVM) != m.SystemID {
		return l.fail(reasonNotOurs, "%s; it is a VM on %s that this stage did not allocate, and MAAS may delete it on release; "+
			"use maas.release if it may go", l.describe(ctx), m.VMHost.Name)
	}
	return l.giveBack(ctx, "was ", func() error { return l.client.Release(ctx, m.SystemID) }, nil)
}

// giveBack sends a release only once the end of the installer's log is in hand, since MAAS discards the log.
func (l *look) giveBack(ctx context.Context, lead string, send func() error, sent func()) error {
	if err := l.mayTake(ctx); err != nil {
		return err
	}
	was, err := l.explain(ctx)
	if err != nil {
		return err
	}
	return l.write(ctx, change{key: operations[maas.Releasing], value: lead + was, send: send, sent: sent})
}

// install needs no allocation first: MAAS makes one in the same transaction, so no crash can fall between the two.
func (l *look) install(ctx context.Context, image maas.Image) error {
	if err := l.mayTake(ctx); err != nil {
		return err
	}
	m := l.machine
	if m.VMHost.Name != "" && m.Status == maas.Ready {
		if err := l.task.Remember(ctx, notePermanentVM, m.SystemID); err != nil {
			return err
		}
	}
	return l.write(ctx, change{
		key: operations[maas.Deploying], value: cmp.Or(image.DistroSeries, "MAAS's default release"),
		send: func() error { return l.client.Deploy(ctx, m.SystemID, image) },
		sent: func() { l.started = true },
	})
}

// mayRelease tells whether the machine holds nothing but an installation that failed, and this try may discard it.
func (l *look) mayRelease() bool {
	status := l.machine.Status
	return l.task.Retry && !l.started && !l.accepted[operations[maas.Releasing]] &&
		(status == maas.FailedDeployment || status == maas.FailedReleasing)
}
