package actions

import (
	"cmp"
	"context"

	"github.com/muster-fleet/muster/internal/backend/maas"
	"github.com/muster-fleet/muster/services/maas-watcher/spec"
)

func (l *look) commission(ctx context.Context, skipBMCConfig bool) error {
	m := l.machine
	return l.write(ctx, change{
		key: operations[maas.Commissioning], value: "was " + m.Status.String(),
		send:            func() error { return l.client.Commission(ctx, m.SystemID, skipBMCConfig) },
		startsOperation: true,
	})
}

func (l *look) overrideTesting(ctx context.Context) error {
	m := l.machine
	return l.write(ctx, change{
		key: "override_failed_testing", value: "was " + l.describe(ctx),
		send: func() error { return l.client.OverrideFailedTesting(ctx, m.SystemID) },
	})
}

// notePermanentVM is a key for Task.Remember, which stores a value that survives restarts. The value is the system ID
// of a VM that is safe to release.
//
// Releasing is not always safe: if MAAS created a VM for a single allocation, MAAS deletes the VM on release. The
// machine's record does not identify such a VM, but such a VM is never Ready. So a VM counts as safe once a try has
// seen it in status Ready.
const notePermanentVM = "permanent_vm"

// releaseFailed releases a machine whose installation failed, so that the machine can be installed again.
func (l *look) releaseFailed(ctx context.Context) error {
	m := l.machine
	if m.VMHost.Name != "" && l.task.Remembered(notePermanentVM) != m.SystemID {
		return l.fail(spec.ReasonNotOurs, "%s; the machine is a VM on %s that this stage did not allocate, "+
			"and MAAS may delete the VM on release; use maas.release to release it anyway", l.describe(ctx), m.VMHost.Name)
	}
	return l.sendRelease(ctx, "was ", func() error { return l.client.Release(ctx, m.SystemID) }, false)
}

// sendRelease sends a release request. It first reads the end of the installer's log for the report, because MAAS
// discards the log on release.
func (l *look) sendRelease(ctx context.Context, prefix string, send func() error, startsOperation bool) error {
	if err := l.checkAvailable(ctx); err != nil {
		return err
	}
	was, err := l.explain(ctx)
	if err != nil {
		return err
	}
	return l.write(ctx, change{
		key: operations[maas.Releasing], value: prefix + was, send: send, startsOperation: startsOperation,
	})
}

// install starts an installation. It does not allocate the machine first: MAAS allocates and deploys in one
// transaction, so a crash of muster cannot fall between the two steps.
func (l *look) install(ctx context.Context, image maas.Image) error {
	if err := l.checkAvailable(ctx); err != nil {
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
		send:            func() error { return l.client.Deploy(ctx, m.SystemID, image) },
		startsOperation: true,
	})
}

// mayRelease reports whether this try may release the machine to recover from a failure. The machine's last
// installation or release must have failed. The try must be a retry, and must not have sent a release or started an
// installation yet.
func (l *look) mayRelease() bool {
	status := l.machine.Status
	return l.task.Retry && !l.started && !l.accepted[operations[maas.Releasing]] &&
		(status == maas.FailedDeployment || status == maas.FailedReleasing)
}
