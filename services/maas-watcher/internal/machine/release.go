package machine

import (
	"context"
	"slices"

	"github.com/muster-fleet/muster/internal/maas"
	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/worker"
)

// releasable lacks Broken, which MAAS would release too: that would undo an operator's verdict on the hardware.
var releasable = []maas.Status{
	maas.Reserved, maas.Allocated, maas.Deploying, maas.Deployed,
	maas.FailedDeployment, maas.FailedReleasing, maas.FailedDiskErasing,
}

// Release serves maas.release. A try releases once at most, so it spares a machine that is deployed again meanwhile.
func (a *Actions) Release(ctx context.Context, t *worker.Task, p action.MAASReleaseParams) error {
	l, err := a.look(ctx, t)
	if err != nil {
		return err
	}
	if !l.exists {
		return l.notFound()
	}
	if err := l.recollect(ctx, maas.Releasing, maas.DiskErasing); err != nil {
		return err
	}
	m := l.machine
	switch held := slices.Contains(releasable, m.Status); {
	case m.Status == maas.Ready && p.Erase && !l.started:
		return l.succeed("Ready without a release, so muster had no disk erased")
	case m.Status == maas.Ready:
		return l.succeed("Ready")
	case held && !l.started:
		lead, send := "was ", func() error { return l.client.Release(ctx, m.SystemID) }
		// Whoever asked for the erasure that failed did not mean these disks to reach the next user.
		if p.Erase || m.Status == maas.FailedDiskErasing {
			how, err := l.client.Erasure(ctx, p.QuickErase, p.SecureErase)
			if err != nil {
				return err
			}
			lead, send = "erasing its disks; was ", func() error { return l.client.Erase(ctx, m.SystemID, how) }
		}
		return l.giveBack(ctx, lead, send, func() { l.started = true })
	case m.Status.LeadsTo(maas.Ready) || !m.Status.Known():
		return l.still()
	case l.started:
		return worker.Fail(reasonRelease, "released, and now %s", l.describe(ctx))
	}
	return l.stuck(ctx, "Ready")
}
