package provision

import (
	"context"
	"slices"

	"github.com/muster-fleet/muster/internal/backend/hypervisor"
	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/kvm-provisioner/spec"
)

// checkLeftovers checks the VM's existing disks before a new domain reuses them. Such disks are left behind by an
// interrupted try, or by vm.absent with keep_volumes. The check fails if something else uses the disks, or if they
// differ from the plan.
func (c creation) checkLeftovers(ctx context.Context) error {
	volumes, err := c.ownDisks(ctx)
	if err != nil {
		return err
	}
	if len(volumes) == 0 {
		return c.deleteMarkers(ctx) // virsh undefine --remove-all-storage leaves the markers behind
	}
	hasDomain, err := c.hasVolume(ctx, c.volumeName(definedMarker))
	if err != nil {
		return err
	}
	if hasDomain {
		return worker.Fail(spec.ReasonInUse, "%s has this VM's disks but not its domain, which may have migrated; "+
			"correct the parent, or if no hypervisor has the VM, run vm.absent with force and keep_volumes", c.host)
	}
	return c.compareLeftovers(ctx, volumes)
}

// compareLeftovers fails if something else uses the VM's existing disks, or if they differ from the plan.
func (c creation) compareLeftovers(ctx context.Context, volumes []hypervisor.Volume) error {
	uses, err := c.conn.FileUses(ctx)
	if err != nil {
		return err
	}
	if err := c.checkWritable(uses, volumes); err != nil {
		return err
	}
	d, err := c.compareDisks(ctx, volumes)
	if err != nil {
		return err
	}
	if err := c.compareLeftoverSeed(ctx, &d); err != nil {
		return err
	}
	if c.task.Check && c.params.Resize {
		c.recordGrowth(d)
	}
	return c.requireUsable(d, "an earlier VM left volumes on "+c.host+" that differ from the plan",
		"delete them with vm.absent and force: true if no hypervisor uses them")
}

// requireUsable is requireAccepted for disks that a new domain is to take up. With `resize`, a disk may be too small,
// because it grows before the domain starts.
func (c creation) requireUsable(d differences, problem, remedy string) error {
	others := d.where(func(diff difference) bool { return !diff.resizable })
	if c.params.Resize {
		d = others
	} else if len(others.where(c.rejects)) == 0 {
		remedy = "set resize: true to grow them"
	}
	return c.requireAccepted(d, problem, remedy)
}

// compareDisks compares each of the plan's disks with its volume, if volumes has one.
func (c creation) compareDisks(ctx context.Context, volumes []hypervisor.Volume) (d differences, err error) {
	for _, disk := range c.params.Disks {
		if i := slices.IndexFunc(volumes, func(v hypervisor.Volume) bool { return v.Name == c.diskName(disk) }); i >= 0 {
			if err := c.compareVolume(ctx, &d, volumes[i], disk); err != nil {
				return nil, err
			}
		}
	}
	return d, nil
}

// checkWritable fails if another domain or an overlay depends on the disks. Writing to a backing file corrupts its
// overlays.
func (c creation) checkWritable(uses []hypervisor.FileUse, disks []hypervisor.Volume) error {
	if dependent := c.describeDependent(uses, disks); dependent != "" {
		return worker.Fail(spec.ReasonInUse, "%s, which this VM would write to; remove that dependency first", dependent)
	}
	return nil
}
