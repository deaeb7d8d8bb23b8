package provision

import (
	"context"
	"slices"

	"github.com/muster-fleet/muster/internal/backend/hypervisor"
	"github.com/muster-fleet/muster/pkg/worker"
)

// checkLeftovers refuses to build a VM on the disks that keep_volumes or a broken try has left, if something else needs
// them or they are not as the plan describes.
func (b build) checkLeftovers(ctx context.Context) error {
	volumes, err := b.ownVolumes(ctx)
	if err != nil {
		return err
	}
	volumes = slices.DeleteFunc(volumes, func(v hypervisor.Volume) bool { return !isDisk(v) })
	if len(volumes) == 0 {
		return b.deleteMarkers(ctx) // as after virsh undefine --remove-all-storage
	}
	claimed, err := b.hasVolume(ctx, b.volumeName(claimVolume))
	if err != nil {
		return err
	}
	if claimed {
		return worker.Fail(reasonInUse, "%s has this VM's disks but not its domain, which may have migrated; "+
			"correct the parent, or if no hypervisor has the VM, run vm.absent with force and keep_volumes", b.host)
	}
	uses, err := b.conn.Uses(ctx)
	if err != nil {
		return err
	}
	if err := b.checkWritable(uses, volumes); err != nil {
		return err
	}
	var d differences
	for _, disk := range b.params.Disks {
		if i := slices.IndexFunc(volumes, func(v hypervisor.Volume) bool { return v.Name == b.diskName(disk) }); i >= 0 {
			if err := b.compareVolume(ctx, &d, volumes[i], disk); err != nil {
				return err
			}
		}
	}
	if err := b.compareLeftoverSeed(ctx, &d); err != nil {
		return err
	}
	return b.judge(d, "its volumes on "+b.host+" are left from another VM",
		"delete them with vm.absent and force: true if no hypervisor uses them")
}

// checkWritable refuses to boot from disks that something else depends on. A write to a base corrupts its overlays.
func (b build) checkWritable(uses []hypervisor.Use, disks []hypervisor.Volume) error {
	if dependent := b.dependent(uses, disks); dependent != "" {
		return worker.Fail(reasonInUse, "%s, which this VM would write to; remove that first", dependent)
	}
	return nil
}
