package machine

import (
	"cmp"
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
	begun := []maas.Status{maas.DiskErasing}
	if !p.Erase {
		begun = append(begun, maas.Releasing)
	}
	if err := l.recollect(ctx, begun...); err != nil {
		return err
	}
	m := l.machine
	switch held := slices.Contains(releasable, m.Status); {
	case m.Status == maas.Ready && p.Erase:
		return l.ensureErased(ctx)
	case m.Status == maas.Ready:
		return l.succeed("Ready")
	case held && !l.started:
		lead, send := "was ", func() error { return l.client.Release(ctx, m.SystemID) }
		// Whoever asked for the erasure that failed did not mean these disks to reach the next user.
		if p.Erase || m.Status == maas.FailedDiskErasing {
			how, err := l.erasure(ctx, p)
			if err != nil {
				return err
			}
			lead, send = "erasing its disks; was ", func() error { return l.client.Erase(ctx, m.SystemID, how) }
		}
		return l.giveBack(ctx, lead, send, func() { l.started = true })
	case m.Status.LeadsTo(maas.Ready) || !m.Status.Known():
		return l.still()
	case l.started:
		return l.fail(reasonRelease, "released, and now %s", l.describe(ctx))
	}
	return l.stuck(ctx, "Ready")
}

// erasure returns how to erase. MAAS's settings decide what the plan leaves out.
func (l *look) erasure(ctx context.Context, p action.MAASReleaseParams) (maas.Erasure, error) {
	set, overrules, err := l.client.DefaultErasure(ctx)
	how := maas.Erasure{Quick: *cmp.Or(p.QuickErase, &set.Quick), Secure: *cmp.Or(p.SecureErase, &set.Secure)}
	if err == nil && overrules && how != set {
		return how, l.fail(reasonRefused, "MAAS is set to erase on every release, and so would use its own settings "+
			"(quick_erase %t, secure_erase %t); change those or the plan", set.Quick, set.Secure)
	}
	return how, err
}

// ensureErased judges a Ready machine whose disks are to be erased. MAAS erases only on a release, so a machine that
// still needs it is allocated first.
func (l *look) ensureErased(ctx context.Context) error {
	switch erased, err := l.erased(ctx); {
	case err != nil:
		return err
	case erased:
		return l.succeed("Ready, with its disks erased")
	case l.started:
		return l.fail(reasonRelease, "released, but MAAS's log shows no erasure of its disks")
	}
	id := l.machine.SystemID
	return l.write(ctx, change{
		key: "allocate", value: "to erase its disks; was Ready", send: func() error { return l.client.Allocate(ctx, id) },
	})
}
