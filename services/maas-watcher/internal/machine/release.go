package machine

import (
	"context"
	"slices"
	"strconv"

	"github.com/muster-fleet/muster/internal/backend/maas"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/maas-watcher/spec"
)

// releasable lacks Broken, which MAAS would release too: that would undo an operator's verdict on the hardware.
var releasable = []maas.Status{
	maas.Reserved, maas.Allocated, maas.Deploying, maas.Deployed,
	maas.FailedDeployment, maas.FailedReleasing, maas.FailedDiskErasing,
}

// Release serves maas.release. A try releases once at most, and no try releases a machine that was deployed again
// meanwhile.
func (a *Actions) Release(ctx context.Context, t *worker.Task, p spec.ReleaseParams) error {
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
		return l.ensureErased(ctx, p)
	case m.Status == maas.Ready:
		return l.succeed("Ready")
	case held && !l.started:
		return l.releaseHeld(ctx, p)
	case m.Status.LeadsTo(maas.Ready) || !m.Status.Known():
		return l.still()
	case l.started:
		return l.fail(reasonRelease, "released, and now %s", l.describe(ctx))
	}
	return l.stuck(ctx, "Ready")
}

// releaseHeld sends the try's one release.
func (l *look) releaseHeld(ctx context.Context, p spec.ReleaseParams) error {
	m := l.machine
	events, _, err := l.client.History(ctx, m.SystemID)
	if err != nil {
		return err
	}
	if err := l.sameInstallation(ctx, events); err != nil {
		return err
	}
	erasedAlready := m.Status == maas.FailedReleasing && erased(events)
	// Whoever asked for an erasure that failed did not mean these disks to reach the next user.
	if p.Erase && !erasedAlready || m.Status == maas.FailedDiskErasing {
		return l.erase(ctx, p)
	}
	return l.giveBack(ctx, "was ", func() error { return l.client.Release(ctx, m.SystemID) }, func() { l.started = true })
}

// noteInstallation holds the id of the event that began the installation which this work set out to release, or 0.
const noteInstallation = "installation"

// sameInstallation keeps a retry from destroying an installation that was made after the first try.
func (l *look) sameInstallation(ctx context.Context, newestFirst []maas.Event) error {
	latest := "0"
	for _, e := range newestFirst {
		if status, changed := e.NewStatus(); changed && status == maas.Deploying {
			latest = strconv.FormatInt(e.ID, 10)
			break
		}
	}
	// The event may have dropped out of the part of the log that MAAS returns.
	if noted := l.task.Remembered(noteInstallation); noted != "" && latest != "0" && latest != noted {
		return l.fail(api.ReasonMismatch, "%s, and installed again since this stage first tried to release it; "+
			"start a new run if that installation may go too", l.machine.Status)
	}
	return l.task.Remember(ctx, noteInstallation, latest)
}
