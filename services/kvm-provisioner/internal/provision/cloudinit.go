package provision

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/muster-fleet/muster/internal/hypervisor"
	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/kvm-provisioner/internal/seed"
)

// attachSeed writes the cloud-init disk even if it exists, since it may be a part.
//
// The volume's name and bytes follow from the parameters and the minion's key. So a paused worker that wakes up to
// write too either writes the same or writes elsewhere, and the domain's fingerprint is always that of its disk's key.
func (b build) attachSeed(ctx context.Context, domain *hypervisor.Domain) error {
	hasImage := slices.ContainsFunc(b.params.Disks, func(d action.VMDisk) bool { return d.Image != "" })
	if !hasImage && b.params.CloudInit == nil && b.params.Minion == nil {
		return nil
	}
	earlier, err := b.earlierSeeds(ctx)
	if err != nil {
		return err
	}
	guest, name := seed.Guest{Name: b.name, Instance: domain.UUID}, b.volumeName(seedVolume+".iso")
	if b.params.Minion != nil && !b.params.Minion.OwnKey {
		if guest.Key, err = b.minionKey(ctx, earlier); err != nil {
			return err
		}
		domain.Fingerprint = guest.Key.Fingerprint()
		name = b.volumeName(fmt.Sprintf("%s-%.16s.iso", seedVolume, strings.ReplaceAll(domain.Fingerprint, ":", "")))
	}
	content, err := seed.Build(guest, b.params)
	if err != nil {
		return worker.Fail(api.ReasonInvalid, "cloud_init: %v", err)
	}
	disk := hypervisor.Disk{Format: hypervisor.Raw, Bus: "virtio", ReadOnly: true}
	if err := b.task.Change("cloud_init", "written", func() (err error) {
		if disk.Path, err = b.ensureRaw(ctx, name); err != nil {
			return err
		}
		return b.conn.Upload(ctx, b.Pool, name, bytes.NewReader(content))
	}); err != nil {
		return err
	}
	domain.Disks = append(domain.Disks, disk)
	for _, other := range earlier {
		if other != name {
			if err := b.deleteVolume(ctx, other); err != nil {
				return err
			}
		}
	}
	return nil
}

// earlierSeeds names, in order, the cloud-init disks that a broken try or keep_volumes has left.
func (b build) earlierSeeds(ctx context.Context) (names []string, err error) {
	volumes, err := b.conn.Volumes(ctx, b.Pool, b.volumeName(seedVolume))
	for _, volume := range volumes {
		if b.owns(volume) && strings.HasSuffix(volume.Name, ".iso") {
			names = append(names, volume.Name)
		}
	}
	slices.Sort(names)
	return names, err
}

// minionKey takes up the key of an earlier disk: a guest whose disks were kept has that key, and will not take another.
func (b build) minionKey(ctx context.Context, earlier []string) (seed.Key, error) {
	for _, name := range earlier {
		head, err := b.conn.Download(ctx, b.Pool, name, 0, seed.KeySpace)
		if err != nil {
			return seed.Key{}, err
		}
		if key, found := seed.ReadKey(head); found {
			return key, nil
		}
	}
	return b.NewKey()
}
