package provision

import (
	"cmp"
	"context"
	"errors"
	"path"

	"github.com/muster-fleet/muster/internal/backend/hypervisor"
	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/kvm-provisioner/internal/image"
	"github.com/muster-fleet/muster/services/kvm-provisioner/spec"
)

const defaultDiskSize = 8 * action.GiB

func (b build) diskName(disk spec.Disk) string {
	return b.volumeName(disk.Name + "." + disk.Format)
}

// disks makes those of the VM's disks that are missing, and returns them all. It makes none until it can make each.
func (b build) disks(ctx context.Context) (disks []hypervisor.Disk, err error) {
	volumes := make([]hypervisor.Volume, len(b.params.Disks))
	for i, disk := range b.params.Disks {
		volumes[i], err = b.conn.Volume(ctx, b.Pool, b.diskName(disk))
		if errors.Is(err, hypervisor.ErrNotFound) {
			volumes[i], err = b.planVolume(ctx, disk)
		}
		if err != nil {
			return nil, err
		}
	}
	for i, disk := range b.params.Disks {
		volume := volumes[i]
		if volume.Path == "" {
			if err := b.task.Change("disk "+disk.Name, action.Size(volume.Capacity).String(), func() (err error) {
				if i == 0 {
					if err := b.markUnfinished(ctx); err != nil {
						return err
					}
				}
				volume.Path, err = b.conn.CreateVolume(ctx, b.Pool, volume)
				return err
			}); err != nil {
				return nil, err
			}
		}
		disks = append(disks, attach(volume, disk))
	}
	return disks, nil
}

// attach names a base that has no file extension, since AppArmor's helper would not find it by itself. It names no
// other: a backing chain in a definition goes stale when someone rebases the disk.
func attach(volume hypervisor.Volume, disk spec.Disk) hypervisor.Disk {
	attached := hypervisor.Disk{Path: volume.Path, Format: hypervisor.Format(disk.Format), Bus: disk.Bus}
	if image.IsUploadWithoutExtension(volume.Backing) {
		attached.Backing, attached.BackingFormat = path.Join(path.Dir(volume.Path), volume.Backing), volume.BackingFormat
	}
	return attached
}

func (b build) planVolume(ctx context.Context, disk spec.Disk) (volume hypervisor.Volume, err error) {
	var base image.Image
	if disk.Image != "" {
		if base, err = b.image(ctx, disk); err != nil {
			return volume, err
		}
	}
	needs := action.Size(base.Size)
	size := cmp.Or(disk.Size, max(defaultDiskSize, needs))
	if size < needs { // libvirt would cut the guest's file system short
		return volume, worker.Fail(reasonBadImage, "disk %s has %s, and the image needs %s", disk.Name, size, needs)
	}
	return hypervisor.Volume{
		Name: b.diskName(disk), Format: hypervisor.Format(disk.Format), Capacity: uint64(size),
		Backing: base.Volume, BackingFormat: base.Format,
	}, nil
}
