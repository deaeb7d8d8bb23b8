package actions

import (
	"context"
	"slices"
	"strconv"

	"github.com/muster-fleet/muster/internal/backend/maas"
	"github.com/muster-fleet/muster/internal/wire/task"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/maas-watcher/spec"
)

// releasable lists the statuses from which muster releases a machine. MAAS would also release a Broken machine, but
// that would undo an operator's decision that the hardware is faulty.
var releasable = []maas.Status{
	maas.Reserved, maas.Allocated, maas.Deploying, maas.Deployed,
	maas.FailedDeployment, maas.FailedReleasing, maas.FailedDiskErasing,
}

// Release serves maas.release. Each try sends at most one release. A retry does not release a machine that has been
// reinstalled since the first try.
func (h *Handlers) Release(ctx context.Context, t *worker.Task, p spec.ReleaseParams) error {
	l, err := h.newLook(ctx, t)
	if err != nil {
		return err
	}
	if !l.exists {
		return l.notFound()
	}
	startedStatuses := []maas.Status{maas.DiskErasing}
	// If MAAS erases on every release, its log shows only a release for the request that a worker of format 1 sent.
	if !p.Erase || task.ParseFormat1Note(t.Remembered(task.Format1Note)).Opened.Equal(t.Opened) {
		startedStatuses = append(startedStatuses, maas.Releasing)
	}
	if err := l.recoverStarted(ctx, startedStatuses...); err != nil {
		return err
	}
	m := l.machine
	switch held := slices.Contains(releasable, m.Status); {
	case m.Status == maas.Ready && p.Erase:
		return l.ensureErased(ctx, p)
	case m.Status == maas.Ready:
		return l.succeed("Ready")
	case held && !l.started:
		return l.startRelease(ctx, p)
	case m.Status.LeadsTo(maas.Ready) || !m.Status.Known():
		return l.keepWaiting()
	case l.started:
		return l.fail(spec.ReasonRelease, "the machine was released, but is now %s", l.describe(ctx))
	}
	return l.failStuck(ctx, "Ready")
}

// startRelease sends the try's only release request.
func (l *look) startRelease(ctx context.Context, p spec.ReleaseParams) error {
	m := l.machine
	events, _, err := l.client.History(ctx, m.SystemID)
	if err != nil {
		return err
	}
	if err := l.checkNotReinstalled(ctx, events); err != nil {
		return err
	}
	erasedAlready := m.Status == maas.FailedReleasing && erased(events)
	// If an earlier erasure failed, erase again even if the plan does not ask for it. Whoever asked for that erasure
	// did not want the data to reach the machine's next user.
	if p.Erase && !erasedAlready || m.Status == maas.FailedDiskErasing {
		return l.erase(ctx, p)
	}
	return l.sendRelease(ctx, "was ", func() error { return l.client.Release(ctx, m.SystemID) }, true)
}

// noteInstallation is a key for Task.Remember, which stores a value that survives restarts. The value identifies the
// installation that the first try set out to release. It is the ID of the MAAS event that started the installation, or
// "0" if there is no such event.
const noteInstallation = "installation"

// checkNotReinstalled fails the try if the machine was installed again after the first try, so that a retry does not
// destroy the new installation. Otherwise it records the current installation, for later tries to compare with.
func (l *look) checkNotReinstalled(ctx context.Context, newestFirst []maas.Event) error {
	latest := "0"
	for _, e := range newestFirst {
		if status, changed := e.NewStatus(); changed && status == maas.Deploying {
			latest = strconv.FormatInt(e.ID, 10)
			break
		}
	}
	// If the events show no installation (latest is "0"), the machine was not reinstalled. The recorded event may just be
	// too old to be listed, because MAAS returns only the latest events.
	if noted := l.task.Remembered(noteInstallation); noted != "" && latest != "0" && latest != noted {
		return l.fail(api.ReasonMismatch, "the machine is %s, and was reinstalled after this stage first tried to release it; "+
			"start a new run to release the new installation too", l.machine.Status)
	}
	return l.task.Remember(ctx, noteInstallation, latest)
}
