package actions

import (
	"cmp"
	"context"
	"slices"
	"strconv"

	"github.com/muster-fleet/muster/internal/backend/maas"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/services/maas-watcher/spec"
)

// noteErasing is a key for Task.Remember, which stores a value that survives restarts. The value records that MAAS was
// asked to erase the disks, and is stored just before that request. It is the start time of the first try. `muster
// retry` resets that time, so the stored value no longer matches and the disks can be erased again.
const noteErasing = "erasing"

func (l *look) firstTryStart() string { return strconv.FormatInt(l.task.Started.UnixMilli(), 10) }

// erase asks MAAS to erase the machine's disks and release the machine.
func (l *look) erase(ctx context.Context, p spec.ReleaseParams) error {
	send, err := l.eraseRequest(ctx, p)
	if err != nil {
		return err
	}
	if err := l.task.Remember(ctx, noteErasing, l.firstTryStart()); err != nil {
		return err
	}
	return l.sendRelease(ctx, "erasing its disks; was ", send, true)
}

// eraseRequest returns a function that sends the request to erase the disks. Options that the plan leaves out come from
// MAAS's settings. It fails the try if MAAS would ignore the plan's options.
func (l *look) eraseRequest(ctx context.Context, p spec.ReleaseParams) (send func() error, err error) {
	defaults, forced, err := l.client.DefaultErasure(ctx)
	if err != nil {
		return nil, err
	}
	how := maas.Erasure{Quick: *cmp.Or(p.QuickErase, &defaults.Quick), Secure: *cmp.Or(p.SecureErase, &defaults.Secure)}
	id := l.machine.SystemID
	switch {
	case !forced:
		return func() error { return l.client.Erase(ctx, id, how) }, nil
	case how == defaults:
		// MAAS erases on every release anyway, so send a plain release. If the request also asked for an erasure, MAAS's
		// event log would show only the release, and muster could not confirm the erasure.
		return func() error { return l.client.Release(ctx, id) }, nil
	}
	return nil, l.fail(spec.ReasonRefused,
		"MAAS is set to erase on every release, so it would ignore the plan's erase method "+
			"and use its own (quick_erase %t, secure_erase %t); make the plan and MAAS's settings agree",
		defaults.Quick, defaults.Secure)
}

// ensureErased handles a Ready machine when the plan asks for erased disks. It succeeds if MAAS's log shows an erasure.
// Otherwise it allocates the machine, because MAAS erases disks only during a release.
func (l *look) ensureErased(ctx context.Context, p spec.ReleaseParams) error {
	events, _, err := l.client.History(ctx, l.machine.SystemID)
	switch {
	case err != nil:
		return err
	case erased(events):
		return l.succeed("Ready, with its disks erased")
	case l.started || l.task.Remembered(noteErasing) == l.firstTryStart():
		return l.fail(api.ReasonOutcomeUnknown, "the machine was released, but MAAS's log shows no erasure of its disks; "+
			"run `muster retry` to erase them again")
	}
	// Run the checks that could refuse the erasure now, so that a refusal does not leave the machine allocated.
	if _, err := l.eraseRequest(ctx, p); err != nil {
		return err
	}
	if err := l.checkNotReinstalled(ctx, events); err != nil {
		return err
	}
	id := l.machine.SystemID
	return l.write(ctx, change{
		key: "allocate", value: "to erase its disks; was Ready", send: func() error { return l.client.Allocate(ctx, id) },
	})
}

// erased reports whether a released machine's events show that its disks were erased after their last use.
func erased(newestFirst []maas.Event) bool {
	unerased := []maas.Status{maas.Deploying, maas.Deployed, maas.RescueMode, maas.FailedDiskErasing, maas.Broken}
	for _, e := range newestFirst {
		if status, changed := e.NewStatus(); changed && (status == maas.DiskErasing || slices.Contains(unerased, status)) {
			return status == maas.DiskErasing
		}
	}
	return false
}
