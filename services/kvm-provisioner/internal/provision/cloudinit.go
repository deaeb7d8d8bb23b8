package provision

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/muster-fleet/muster/internal/backend/hypervisor"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/kvm-provisioner/internal/seed"
	"github.com/muster-fleet/muster/services/kvm-provisioner/spec"
)

// maxSeed is more than any cloud-init disk has.
const maxSeed = 1 << 30

func (b build) needsSeed() bool {
	hasImage := slices.ContainsFunc(b.params.Disks, func(d spec.Disk) bool { return d.Image != "" })
	return hasImage || b.params.CloudInit != nil || b.params.Minion != nil
}

func (b build) needsKey() bool { return b.params.Minion != nil && !b.params.Minion.OwnKey }

func (b build) buildSeed(key seed.Key) ([]byte, error) {
	content, err := seed.Build(seed.Guest{Name: b.name, Instance: hypervisor.UUID(b.name), Key: key}, b.params)
	if err != nil {
		return nil, worker.Fail(api.ReasonInvalid, "cloud_init: %v", err)
	}
	return content, nil
}

// attachSeed writes the cloud-init disk even if it exists, since it may be a part.
//
// The volume's name and bytes follow from the parameters and the minion's key. So a paused worker that wakes up to
// write too either writes the same or writes elsewhere, and the domain's fingerprint is always that of its disk's key.
func (b build) attachSeed(ctx context.Context, domain *hypervisor.Domain) error {
	if !b.needsSeed() {
		return nil
	}
	earlier, err := b.earlierSeeds(ctx)
	if err != nil {
		return err
	}
	var key seed.Key
	name := b.volumeName(seedVolume + ".iso")
	if b.needsKey() {
		if key, err = b.minionKey(ctx, earlier); err != nil {
			return err
		}
		domain.Fingerprint = key.Fingerprint()
		name = b.volumeName(fmt.Sprintf("%s-%.16s.iso", seedVolume, strings.ReplaceAll(domain.Fingerprint, ":", "")))
	}
	content, err := b.buildSeed(key)
	if err != nil {
		return err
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
	volumes, err := b.ownVolumes(ctx)
	for _, volume := range volumes {
		if b.isSeed(volume.Name) {
			names = append(names, volume.Name)
		}
	}
	return names, err
}

func (v vm) isSeed(volume string) bool {
	return strings.HasPrefix(volume, v.volumeName(seedVolume)) && strings.HasSuffix(volume, ".iso")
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

// compareSeed compares a domain's cloud-init disk with the one that the plan would give it.
func (b build) compareSeed(ctx context.Context, d *differences, domain hypervisor.Domain) error {
	i := slices.IndexFunc(domain.Disks, func(disk hypervisor.Disk) bool { return b.isSeed(path.Base(disk.Path)) })
	switch {
	case i < 0 && b.needsSeed():
		d.add(spec.AcceptCloudInit, "it has no cloud-init disk")
	case i >= 0:
		return b.compareSeedVolume(ctx, d, path.Base(domain.Disks[i].Path))
	}
	return nil
}

// compareLeftoverSeed matters because a guest applies its cloud-init data once: a kept disk would not take new data.
func (b build) compareLeftoverSeed(ctx context.Context, d *differences) error {
	earlier, err := b.earlierSeeds(ctx)
	if err != nil || len(earlier) == 0 {
		return err
	}
	return b.compareSeedVolume(ctx, d, earlier[0])
}

// compareSeedVolume compares as many bytes as both have. A broken upload leaves fewer, and a volume that was written
// again may have more. Its message holds nothing of the data, which may be secret.
func (b build) compareSeedVolume(ctx context.Context, d *differences, name string) error {
	has, err := b.conn.Download(ctx, b.Pool, name, 0, maxSeed)
	if errors.Is(err, hypervisor.ErrNotFound) {
		d.add(spec.AcceptCloudInit, "its cloud-init disk is not in the pool %s", b.Pool)
		return nil
	}
	if err != nil || len(has) < seed.KeySpace {
		return err
	}
	key, hasKey := seed.ReadKey(has[:seed.KeySpace])
	wants, err := b.buildSeed(key)
	if err != nil {
		return err
	}
	if n := min(len(has), len(wants)); !b.needsSeed() || hasKey != b.needsKey() || !bytes.Equal(has[:n], wants[:n]) {
		d.add(spec.AcceptCloudInit, "it was made with other cloud_init or minion settings")
	}
	return nil
}
