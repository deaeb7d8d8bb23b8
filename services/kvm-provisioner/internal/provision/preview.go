package provision

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"
	"strings"

	"github.com/muster-fleet/muster/internal/backend/hypervisor"
	"github.com/muster-fleet/muster/pkg/api"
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

func (p *Provisioner) previewPresent(ctx context.Context, t *worker.Task, params spec.PresentParams) error {
	state := worker.Memory[tryState](t)
	f, err := p.forecast(ctx, t)
	if err != nil {
		return err
	}
	pv := preview{creation: creation{vm{Provisioner: p, task: t, name: t.Target}, state, params}, forecast: f}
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
	if err := pv.checkAddresses(ctx); err != nil {
		return err
	}
	err = p.withVM(ctx, t, func(v vm) error {
		pv.vm = v
		return pv.judge(ctx)
	})
	// A hypervisor that an earlier stage would set up may not answer yet, or may have no pool. Some mistakes show
	// without it.
	if err != nil && !worker.IsCertain(err) && len(t.Unapplied()) > 0 && !state.hasDisks {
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
	if err := pv.checkFit(ctx, domain); err != nil {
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
	if _, err := pv.buildSeed(seed.Key{}); err != nil {
		return err
	}
	fetched, err := pv.checkImages(ctx, kept)
	if err != nil {
		return pv.explainImageError(err)
	}
	if len(fetched) > 0 {
		pv.task.Record("image", "to be fetched")
	}
	wouldChange := pv.task.Change("domain", describeDomain(domain, pv.host), nil)
	if slices.ContainsFunc(fetched, func(disk spec.Disk) bool { return disk.Checksum != "" }) {
		return worker.Unchecked("the image is on its server, but only a download can verify its checksum")
	}
	return wouldChange
}

// checkAddresses fails if another VM of the stage has one of this VM's addresses. The plan parser has already compared the
// addresses that are written in the plan. This finds those that come from a file, a secret or the model.
func (pv preview) checkAddresses(ctx context.Context) error {
	s, err := pv.stage(ctx, pv.task)
	if err != nil {
		return err
	}
	for _, claim := range pv.params.Claims().Addresses {
		key := [3]string{claim.Address}
		if claim.Network != "" {
			key[1], key[2] = pv.task.Parent, claim.Network
		}
		if other, _ := s.addresses.LoadOrStore(key, pv.name); other != pv.name {
			// The message leaves the address out, because it may be part of a secret.
			return worker.Certain(worker.Fail(api.ReasonInvalid,
				"%s gives this VM the same address as %s; give each VM its own", claim.Key, other))
		}
	}
	return nil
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

// explainImageError handles an error from checkImages. An image server that does not answer is no mistake if an earlier
// stage might start that server. The worker applies that rule to the reason "unreachable".
func (pv preview) explainImageError(err error) error {
	if silent, ok := errors.AsType[serverSilent](err); ok {
		return worker.Fail(api.ReasonUnreachable, "%v", silent)
	}
	return err
}

// findCertainMistake looks for a mistake in a new VM that does not depend on its hypervisor. It returns nil if it finds
// none.
func (pv preview) findCertainMistake(ctx context.Context) error {
	if err := pv.checkBootable(); err != nil {
		return err
	}
	for _, disk := range pv.params.Disks {
		if disk.Image == "" {
			continue
		}
		if placement := pv.placement(disk); pv.conn != nil {
			if _, err := pv.images.Find(ctx, placement, placement.Build()); err == nil {
				continue // the pool has the image, so its server does not matter
			}
		}
		remote, err := pv.probe(ctx, disk.Image)
		if err == nil {
			_, err = diskSize(disk, remote.Size)
		}
		if worker.IsCertain(err) {
			return err
		}
	}
	return nil
}

// checkImages returns the disks whose images would be fetched. It fails if an image is missing from its server, or does not
// fit on its disk or in the pool. It skips the disks in kept, and writes nothing.
func (c creation) checkImages(ctx context.Context, kept []hypervisor.Volume) (fetched []spec.Disk, err error) {
	poolFree := uint64(math.MaxUint64)
	// Removing the old VM frees an unknown amount of space, so the pool is judged only if there is no old VM.
	if old, err := c.ownDisks(ctx); err != nil {
		return nil, err
	} else if c.params.CheckFit && len(old) == len(kept) {
		poolFree = c.resources.PoolFree
	}
	for _, disk := range c.params.Disks {
		if disk.Image == "" || slices.ContainsFunc(kept, func(v hypervisor.Volume) bool { return v.Name == c.diskName(disk) }) {
			continue
		}
		size, fetches, err := c.checkImage(ctx, disk, poolFree)
		if err == nil {
			_, err = diskSize(disk, size)
		}
		if err != nil {
			return nil, err
		}
		if fetches {
			fetched = append(fetched, disk)
		}
	}
	return fetched, nil
}

// checkImage returns the size of a disk's image as the guest sees it, and whether the image would be fetched. As in a real
// run, the server is not asked about an image that the pool has under its checksum.
func (c creation) checkImage(ctx context.Context, disk spec.Disk, poolFree uint64) (size uint64, fetches bool, err error) {
	placement := c.placement(disk)
	if stored, err := c.images.Find(ctx, placement, placement.Build()); !errors.Is(err, hypervisor.ErrNotFound) {
		return stored.Size, false, err
	}
	remote, err := c.probe(ctx, disk.Image)
	if err != nil {
		return 0, false, err
	}
	fetches, err = remote.NeedsFetch(ctx, placement, poolFree)
	return remote.Size, fetches, c.imageError(err)
}

// guestActions are the actions that succeed only if the VM runs an operating system. A prefix ends with a dot.
var guestActions = []string{"port.wait", "ssh.", "salt.registered", "salt.reachable", "salt.refresh", "salt.state"}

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
	inMAAS := slices.ContainsFunc(f.stagesOf[f.targets[pv.name]], func(i int) bool {
		return strings.HasPrefix(f.plan.Stages[i].Action, "maas.")
	})
	if inMAAS || p.Firmware == "efi" || p.Loader != "" || hasImage(p) {
		return nil
	}
	for _, i := range f.later(pv.name) {
		s := f.plan.Stages[i]
		switch needsGuest := hasPrefix(s.Action, guestActions); {
		case needsGuest && !s.IgnoreErrors && !f.isConditional(i, pv.name) && pv.awaitsGuest(i):
			return worker.Certain(worker.Fail(reasonNoImage, "the VM has no image and would boot nothing, "+
				"but stage %s (%s) needs its guest; set image", s.Name, s.Action))
		case !needsGuest && !hasPrefix(s.Action, passiveActions):
			return nil
		}
	}
	return nil
}

// awaitsGuest is false for a stage that connects to another host, or that waits for a port to close.
func (pv preview) awaitsGuest(stage int) bool {
	var host, state string
	pv.forecast.param(stage, pv.name, "host", &host)
	pv.forecast.param(stage, pv.name, "state", &state)
	return pv.forecast.knows(stage, pv.name, "host", "state") &&
		slices.Contains([]string{"", pv.name, pv.task.Address}, host) &&
		!slices.Contains([]string{"stopped", "absent"}, strings.ToLower(state))
}
