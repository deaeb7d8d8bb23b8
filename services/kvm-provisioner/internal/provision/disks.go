package provision

import (
	"cmp"
	"context"
	"errors"
	"path"
	"slices"

	"github.com/muster-fleet/muster/internal/backend/hypervisor"
	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/kvm-provisioner/internal/image"
	"github.com/muster-fleet/muster/services/kvm-provisioner/spec"
)

const defaultDiskSize = 8 * action.GiB

func (c creation) diskName(disk spec.Disk) string {
	return c.volumeName(disk.Name + "." + disk.Format)
}

// ensureDisks creates the VM's missing disks, and returns all its disks. It creates nothing until all the images are in
// the pool, and each image is known to fit on its disk.
func (c creation) ensureDisks(ctx context.Context) (disks []hypervisor.Disk, err error) {
	volumes := make([]hypervisor.Volume, len(c.params.Disks))
	for i, disk := range c.params.Disks {
		volumes[i], err = c.conn.Volume(ctx, c.Pool, c.diskName(disk))
		if errors.Is(err, hypervisor.ErrNotFound) {
			volumes[i], err = c.planVolume(ctx, disk)
		}
		if err != nil {
			return nil, err
		}
	}
	for i, disk := range c.params.Disks {
		volume := volumes[i]
		if volume.Path == "" {
			create := func() (err error) {
				if i == 0 {
					if err := c.markUnfinished(ctx); err != nil {
						return err
					}
				}
				volume.Path, err = c.conn.CreateVolume(ctx, c.Pool, volume)
				return err
			}
			if err := c.task.Change("disk "+disk.Name, action.Size(volume.Capacity).String(), create); err != nil {
				return nil, err
			}
		}
		disks = append(disks, domainDisk(volume, disk))
	}
	return disks, nil
}

// domainDisk converts a volume to a disk for a domain's definition. The definition normally omits the backing file,
// because that entry would become wrong if someone rebased the disk. The exception is an image that an earlier version
// of muster uploaded. Such an image has no file extension, so AppArmor's virt-aa-helper finds it only if it is named.
func domainDisk(volume hypervisor.Volume, disk spec.Disk) hypervisor.Disk {
	attached := hypervisor.Disk{Path: volume.Path, Format: hypervisor.Format(disk.Format), Bus: disk.Bus}
	if image.IsLegacyUpload(volume.Backing) {
		attached.Backing, attached.BackingFormat = path.Join(path.Dir(volume.Path), volume.Backing), volume.BackingFormat
	}
	return attached
}

// planVolume returns the volume to create for a disk, once the disk's image is in the pool.
func (c creation) planVolume(ctx context.Context, disk spec.Disk) (volume hypervisor.Volume, err error) {
	var base image.Image
	if disk.Image != "" {
		if base, err = c.ensureImage(ctx, disk); err != nil {
			return volume, err
		}
	}
	size, err := diskSize(disk, base.Size)
	return hypervisor.Volume{
		Name: c.diskName(disk), Format: hypervisor.Format(disk.Format), Capacity: uint64(size),
		Backing: base.Volume, BackingFormat: base.Format,
	}, err
}

// diskSize returns the size of a new disk, given the size of its image in bytes.
func diskSize(disk spec.Disk, imageSize uint64) (action.Size, error) {
	needs := action.Size(imageSize)
	size := cmp.Or(disk.Size, max(defaultDiskSize, needs))
	if size < needs { // libvirt would accept a disk that is smaller than its image, and so truncate the guest's file system.
		return 0, worker.Certain(worker.Fail(spec.ReasonBadImage,
			"the size of disk %s is %s, but its image needs %s; increase the size", disk.Name, size, needs))
	}
	return size, nil
}

func hasImage(p spec.PresentParams) bool {
	return slices.ContainsFunc(p.Disks, func(d spec.Disk) bool { return d.Image != "" })
}
