package machine

import (
	"cmp"
	"context"
	"slices"
	"strconv"

	"github.com/muster-fleet/muster/internal/backend/maas"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/services/maas-watcher/spec"
)

// noteErasing tells that this work may have asked for an erasure. It holds the work's start, so that it does not count
// after `muster retry`.
const noteErasing = "erasing"

func (l *look) workStart() string { return strconv.FormatInt(l.task.Started.UnixMilli(), 10) }

// erase releases a machine in a way that erases its disks.
func (l *look) erase(ctx context.Context, p spec.ReleaseParams) error {
	send, err := l.erasure(ctx, p)
	if err != nil {
		return err
	}
	if err := l.task.Remember(ctx, noteErasing, l.workStart()); err != nil {
		return err
	}
	return l.giveBack(ctx, "erasing its disks; was ", send, func() { l.started = true })
}

// erasure returns the request that erases the disks. MAAS's settings decide what the plan leaves out.
func (l *look) erasure(ctx context.Context, p spec.ReleaseParams) (send func() error, err error) {
	set, overrules, err := l.client.DefaultErasure(ctx)
	how := maas.Erasure{Quick: *cmp.Or(p.QuickErase, &set.Quick), Secure: *cmp.Or(p.SecureErase, &set.Secure)}
	switch id := l.machine.SystemID; {
	case err != nil:
		return nil, err
	case !overrules:
		return func() error { return l.client.Erase(ctx, id, how) }, nil
	case how == set: // if it were asked to erase as well, MAAS would log only a release
		return func() error { return l.client.Release(ctx, id) }, nil
	}
	return nil, l.fail(reasonRefused, "MAAS is set to erase on every release, and so would use its own settings "+
		"(quick_erase %t, secure_erase %t); change those or the plan", set.Quick, set.Secure)
}

// ensureErased judges a Ready machine whose disks are to be erased. MAAS erases only on a release, so a machine that
// still needs it is allocated first.
func (l *look) ensureErased(ctx context.Context, p spec.ReleaseParams) error {
	events, _, err := l.client.History(ctx, l.machine.SystemID)
	switch {
	case err != nil:
		return err
	case erased(events):
		return l.succeed("Ready, with its disks erased")
	case l.started || l.task.Remembered(noteErasing) == l.workStart():
		return l.fail(api.ReasonOutcomeUnknown, "released, but MAAS's log shows no erasure of its disks; "+
			"muster retry erases them again")
	}
	// Whatever would refuse the erasure must do so while the machine is still free.
	if _, err := l.erasure(ctx, p); err != nil {
		return err
	}
	if err := l.sameInstallation(ctx, events); err != nil {
		return err
	}
	id := l.machine.SystemID
	return l.write(ctx, change{
		key: "allocate", value: "to erase its disks; was Ready", send: func() error { return l.client.Allocate(ctx, id) },
	})
}

// erased tells whether the log of a released machine shows that its disks were erased after they were last in use.
func erased(newestFirst []maas.Event) bool {
	unerased := []maas.Status{maas.Deploying, maas.Deployed, maas.RescueMode, maas.FailedDiskErasing, maas.Broken}
	for _, e := range newestFirst {
		if status, changed := e.NewStatus(); changed && (status == maas.DiskErasing || slices.Contains(unerased, status)) {
			return status == maas.DiskErasing
		}
	}
	return false
}
