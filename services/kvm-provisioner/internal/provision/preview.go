package provision

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/muster-fleet/muster/internal/backend/hypervisor"
	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/kvm-provisioner/internal/seed"
	"github.com/muster-fleet/muster/services/kvm-provisioner/spec"
)

// This file is vm.present under --check. It judges the VM against the hypervisor as the earlier stages would leave it.

// preview is the state of one call of Present in a check.
type preview struct {
	creation
	forecast *forecast
	// removals names the vm.absent stages that would have removed the VM just before this stage.
	removals []string
}

// dependsOnVMStages tells a check which earlier stages matter to a vm.* action. Those are the stages that change the
// hypervisor, and the vm.* stages that change the VM, apart from those named in judged. A stage that acts inside the guest
// does not alter what the hypervisor can do.
func dependsOnVMStages(t *worker.Task, judged ...string) {
	t.DependsOn(func(u worker.Unapplied) bool {
		return changesHypervisor(t, u) || u.Target == t.Target && !u.Waits && u.Uses("vm.") && !slices.Contains(judged, u.Stage)
	})
}

// leaveHostAlone lists the actions that change what Salt, the model or a cluster knows of a host, but not the host.
var leaveHostAlone = []string{"salt.registered", "salt.key_absent", "salt.refresh", "reclass.", "k8s."}

func changesHypervisor(t *worker.Task, u worker.Unapplied) bool {
	return u.ChangesTarget() && u.Target != t.Target && !u.Uses(leaveHostAlone...)
}

// outOfRoom marks a lack of CPUs or memory as certain, unless an earlier stage of a check would rebuild the hypervisor.
// A Salt state may add a bridge to a hypervisor, but is not expected to make room on it.
func outOfRoom(t *worker.Task, failure error) error {
	rebuilds := func(u worker.Unapplied) bool { return changesHypervisor(t, u) && !u.Uses("salt.") }
	if slices.ContainsFunc(t.Unapplied(), rebuilds) {
		return failure
	}
	return worker.Certain(failure)
}

func (pv preview) run(ctx context.Context) error {
	t, f := pv.task, pv.forecast
	for _, u := range t.Unapplied() {
		if u.Target != t.Target || u.Waits || !u.Uses("vm.") {
			continue
		}
		if i := f.stageIndex(u.Stage); i < 0 || !f.is(i, spec.Absent.Name) || !f.knows(i, t.Target, "keep_volumes") {
			break
		}
		pv.removals = append(pv.removals, u.Stage)
	}
	dependsOnVMStages(t, pv.removals...)
	err := pv.withVM(ctx, t, func(v vm) error {
		pv.vm = v
		return pv.judge(ctx)
	})
	// A hypervisor that an earlier stage would set up may not answer yet, or may have no pool. Some mistakes show
	// without it.
	if err != nil && !worker.IsCertain(err) && len(t.Unapplied()) > 0 && !pv.hasDisks {
		return cmp.Or(pv.findCertainMistake(ctx), err)
	}
	return err
}

func (pv preview) judge(ctx context.Context) error {
	if err := pv.refreshPool(ctx); err != nil {
		return err
	}
	_, err := pv.conn.State(ctx, pv.name)
	if hypervisor.IgnoreNotFound(err) != nil {
		return err
	}
	if err == nil && len(pv.removals) == 0 {
		pv.hasDisks = true
		return pv.present(ctx)
	}
	kept, err := pv.keptDisks(ctx)
	if err != nil {
		return err
	}
	pv.hasDisks = len(kept) > 0
	domain := desiredDomain(pv.name, pv.params)
	if err := pv.checkNoTwin(ctx, anyState); err != nil {
		return err
	}
	if err := pv.checkFit(ctx); err != nil {
		return err
	}
	switch {
	case len(pv.removals) == 0:
		err = pv.checkLeftovers(ctx)
	case pv.hasDisks: // vm.absent would delete the marker that checkLeftovers objects to
		err = pv.compareLeftovers(ctx, kept)
	}
	if err != nil {
		return err
	}
	if !pv.hasDisks {
		if err := pv.checkBootable(); err != nil {
			return err
		}
	}
	if _, err := pv.buildSeed(seed.Keys{}); err != nil {
		return err
	}
	fetches, doubts, err := pv.checkImages(ctx, kept)
	if err != nil {
		return err
	}
	if fetches {
		pv.task.Record("image", "to be fetched")
	}
	wouldChange := pv.task.Change("domain", describeDomain(domain, pv.host), nil)
	if doubts = slices.Concat(pv.hardwareDoubts, doubts); len(doubts) > 0 {
		return worker.Unchecked("%s", strings.Join(slices.Compact(doubts), "; "))
	}
	return wouldChange
}

// keptDisks returns the VM's disks that would still exist when this stage runs.
func (pv preview) keptDisks(ctx context.Context) ([]hypervisor.Volume, error) {
	for _, stage := range pv.removals {
		var keeps bool
		if pv.forecast.param(pv.forecast.stageIndex(stage), pv.name, "keep_volumes", &keeps); !keeps {
			return nil, nil
		}
	}
	return pv.ownDisks(ctx)
}

// findCertainMistake looks for a mistake in a new VM that does not depend on its hypervisor. It returns nil if it finds
// none.
func (pv preview) findCertainMistake(ctx context.Context) error {
	if err := pv.checkBootable(); err != nil {
		return err
	}
	for _, disk := range pv.disksToFill(nil) {
		if placement := pv.placement(disk); pv.conn != nil {
			if _, err := pv.images.Find(ctx, placement, placement.Build()); err == nil {
				continue // the pool has the image, so its server does not matter
			}
		}
		remote, err := pv.probe(ctx, disk.Image)
		if err == nil {
			_, err = diskSize(disk, remote.Size)
		}
		if worker.IsCertain(err) && pv.publisherOf(ctx, disk.Image) == "" {
			return err
		}
	}
	return nil
}

// guestActions are the actions that succeed only if the VM runs an operating system. A prefix ends with a dot.
var guestActions = []string{
	"port.wait", "ssh.",
	"salt.registered", "salt.reachable", "salt.refresh", "salt.state", "salt.highstate", "salt.call", "salt.reboot",
}

// passiveActions are the other actions that cannot install an operating system on a VM.
var passiveActions = []string{"vm.wait", "salt.", "reclass.", "k8s."}

func hasPrefix(action string, prefixes []string) bool {
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(action, prefix) })
}

// checkBootable fails a new VM whose disks are all blank, if a later stage needs its guest and nothing would install one.
//
// Such a VM passes if it has UEFI, because that firmware tries the network when the disks are blank. The BIOS does not.
// The VM also passes if it is in MAAS, or if an event.wait or another worker's stage comes first. Any of those may
// stand for an installation.
func (pv preview) checkBootable() error {
	f, p := pv.forecast, pv.params
	if f.isInMAAS(pv.name) || p.Firmware == "efi" || p.Loader != "" || hasImage(p) {
		return nil
	}
	for _, i := range f.later(pv.name) {
		s := f.plan.Stages[i]
		switch needsGuest := hasPrefix(s.Action, guestActions); {
		case needsGuest && !s.IgnoreErrors && !f.isConditional(i, pv.name) && f.awaitsGuest(i, pv.task):
			return worker.Certain(worker.Fail(spec.ReasonNoImage, "the VM has no image and would boot nothing, "+
				"but stage %s (%s) needs its guest; set image", s.Name, s.Action))
		case !needsGuest && !hasPrefix(s.Action, passiveActions):
			return nil
		}
	}
	return nil
}

// awaitsGuest is false for a stage that connects to another host, or that waits for a port to close.
func (f *forecast) awaitsGuest(stage int, t *worker.Task) bool {
	var host, state string
	f.param(stage, t.Target, "host", &host)
	f.param(stage, t.Target, "state", &state)
	return f.knows(stage, t.Target, "host", "state") &&
		slices.Contains([]string{"", t.Target, t.Address}, host) &&
		!slices.Contains([]string{"stopped", "absent"}, strings.ToLower(state))
}
