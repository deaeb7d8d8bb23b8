package provision

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"

	"github.com/muster-fleet/muster/internal/hypervisor"
	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/kvm-provisioner/internal/image"
)

const defaultDiskSize = 8 * action.GiB

func (b build) diskName(disk action.VMDisk) string {
	return b.volumeName(disk.Name + "." + disk.Format)
}

func (b build) place(disk action.VMDisk) image.Place {
	return image.Place{Volumes: b.conn, Pool: b.Pool, URL: disk.Image, Checksum: disk.Checksum}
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
				volume.Path, err = b.conn.CreateVolume(ctx, b.Pool, volume)
				return err
			}); err != nil {
				return nil, err
			}
		}
		disks = append(disks, hypervisor.Disk{Path: volume.Path, Format: hypervisor.Format(disk.Format), Bus: disk.Bus})
	}
	return disks, nil
}

func (b build) planVolume(ctx context.Context, disk action.VMDisk) (volume hypervisor.Volume, err error) {
	var base image.Image
	if disk.Image != "" {
		if base, err = b.image(ctx, b.place(disk)); err != nil {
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

// image returns an image once it is on the hypervisor, and until then sees that it is being fetched.
func (b build) image(ctx context.Context, place image.Place) (image.Image, error) {
	fetching := worker.Waiting("still fetching the image to %s", b.host)
	if b.fetchErr != nil {
		// Not Waiting, which would reset the pause between attempts, and hide the cause from a timeout.
		fetching = fmt.Errorf("%w; trying again", b.fetchErr)
	}
	if b.fetch != nil {
		over, err := b.fetch.Result()
		if !over {
			return image.Image{}, fetching
		}
		if err := b.fetched(err); err != nil {
			return image.Image{}, err
		}
	}
	found, err := place.Find(ctx)
	switch {
	case !errors.Is(err, hypervisor.ErrNotFound):
		return found, err
	case b.task.Check:
		return found, b.task.Change("image", "fetched", nil)
	case b.task.Last() && b.fetchErr != nil:
		return found, b.fetchErr
	}
	room := uint64(math.MaxUint64)
	if b.params.CheckFit {
		room = b.resources.PoolFree
	}
	return found, b.task.Begin(func() (err error) {
		b.fetch, err = b.Images.Join(ctx, place, room, func() { b.Wake(b.name) })
		return cmp.Or(err, fetching)
	})
}

// fetched judges the end of a fetch.
func (b build) fetched(err error) error {
	b.fetch, b.fetchErr = nil, nil
	if unusable, ok := errors.AsType[image.Unusable](err); ok {
		return worker.Fail(reasonBadImage, "cannot use the image: %s", unusable)
	}
	if tooLarge, ok := errors.AsType[image.TooLarge](err); ok {
		return worker.Fail(reasonDoesNotFit, "%s: %v; make room, and run virsh pool-refresh %s", b.host, tooLarge, b.Pool)
	}
	if err != nil {
		b.fetchErr, b.resources = fmt.Errorf("fetch the image: %w", err), nil
		return b.fetchErr
	}
	b.task.Record("image", "fetched")
	return nil
}
