package provision

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/muster-fleet/muster/internal/hypervisor"
	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/kvm-provisioner/internal/image"
	"github.com/muster-fleet/muster/services/kvm-provisioner/internal/seed"
)

const defaultDiskSize = 8 * action.GiB

// disks makes those of a domain's disks that are missing, and returns them all.
func (l look) disks(ctx context.Context, domain hypervisor.Domain) ([]hypervisor.Disk, error) {
	var disks []hypervisor.Disk
	for i, disk := range l.params.Disks {
		name := volumeName(domain.Name, disk.Name, "qcow2")
		volume, err := l.conn.Volume(ctx, l.Pool, name)
		if errors.Is(err, hypervisor.ErrNotFound) {
			volume.Path, err = l.createDisk(ctx, name, disk, i == 0)
		}
		if err != nil {
			return nil, err
		}
		disks = append(disks, hypervisor.Disk{Path: volume.Path, Format: hypervisor.Qcow2})
	}
	if l.params.Image == "" && l.params.CloudInit == nil && l.params.Minion == nil {
		return disks, nil
	}
	path, err := l.writeSeed(ctx, domain)
	return append(disks, hypervisor.Disk{Path: path, Format: hypervisor.Raw, ReadOnly: true}), err
}

func (l look) createDisk(ctx context.Context, name string, disk action.VMDisk, first bool) (path string, err error) {
	var base image.Image
	if first && l.params.Image != "" {
		if base, err = l.image(ctx); err != nil {
			return "", err
		}
	}
	size := disk.Size
	if size == 0 {
		size = max(defaultDiskSize, action.Size(base.Size))
	}
	if uint64(size) < base.Size { // libvirt would cut the guest's file system short
		return "", worker.Fail(reasonBadImage, "disk %s has %s, and the image needs %s", disk.Name, size, action.Size(base.Size))
	}
	err = l.task.Change("disk "+disk.Name, size.String(), func() (err error) {
		path, err = l.conn.CreateVolume(ctx, l.Pool, hypervisor.Volume{
			Name: name, Format: hypervisor.Qcow2, Capacity: uint64(size), Backing: base.Volume, BackingFormat: base.Format,
		})
		return err
	})
	return path, err
}

// image returns the VM's image once it is on the hypervisor, and until then sees that it is being fetched.
func (l look) image(ctx context.Context) (image.Image, error) {
	fetching := worker.Waiting("still fetching the image to %s", l.task.Parent)
	if l.fetchErr != nil {
		// Not Waiting, which would reset the pause between attempts, and hide the cause from a timeout.
		fetching = fmt.Errorf("%w; trying again", l.fetchErr)
	}
	if l.fetch != nil {
		over, err := l.fetch.Result()
		if !over {
			return image.Image{}, fetching
		}
		l.fetch, l.fetchErr = nil, nil
		if unusable, ok := errors.AsType[image.Unusable](err); ok {
			return image.Image{}, worker.Fail(reasonBadImage, "cannot use the image: %s", unusable)
		}
		if err != nil {
			l.fetchErr = fmt.Errorf("fetch the image: %w", err)
			return image.Image{}, l.fetchErr
		}
		l.task.Record("image", "fetched")
	}
	place := image.Place{Volumes: l.conn, Pool: l.Pool, URL: l.params.Image}
	found, err := place.Find(ctx)
	switch {
	case !errors.Is(err, hypervisor.ErrNotFound):
		return found, err
	case l.task.Check:
		return found, l.task.Change("image", "fetched", nil)
	case l.task.Last() && l.fetchErr != nil:
		return found, l.fetchErr
	}
	return found, l.task.Begin(func() (err error) {
		l.fetch, err = l.Images.Join(ctx, place, func() { l.Wake(l.task.Target) })
		return cmp.Or(err, fetching)
	})
}

// writeSeed writes the cloud-init disk even if it exists, since it may be a part. A paused worker that wakes up to do
// the same writes the same bytes.
func (l look) writeSeed(ctx context.Context, domain hypervisor.Domain) (path string, err error) {
	content, err := seed.Build(domain.Name, domain.UUID, l.params)
	if err != nil {
		return "", worker.Fail(api.ReasonInvalid, "cloud_init: %v", err)
	}
	name := volumeName(domain.Name, "cloud-init", "iso")
	err = l.task.Change("cloud_init", "written", func() error {
		volume, err := l.conn.Volume(ctx, l.Pool, name)
		if errors.Is(err, hypervisor.ErrNotFound) {
			volume.Path, err = l.conn.CreateVolume(ctx, l.Pool, hypervisor.Volume{Name: name, Format: hypervisor.Raw})
		}
		if err != nil {
			return err
		}
		path = volume.Path
		return l.conn.Upload(ctx, l.Pool, name, bytes.NewReader(content))
	})
	return path, err
}
