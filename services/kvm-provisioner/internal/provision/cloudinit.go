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

// maxSeedSize is larger than any cloud-init disk, so a download of this many bytes reads the whole disk.
const maxSeedSize = 1 << 30

// needsSeed reports whether the VM gets a seed, which is cloud-init's term for the disk that holds its data.
func (c creation) needsSeed() bool {
	return hasImage(c.params) || c.params.CloudInit != nil || c.params.Minion != nil
}

func (c creation) needsKey() bool { return c.params.Minion != nil && !c.params.Minion.OwnKey }

func (c creation) buildSeed(key seed.Key) ([]byte, error) {
	content, err := seed.Build(seed.Guest{Name: c.name, Instance: hypervisor.UUID(c.name), Key: key}, c.params)
	if err != nil {
		return nil, worker.Fail(api.ReasonInvalid, "cloud_init: %v", err)
	}
	return content, nil
}

// attachSeed writes the cloud-init disk, and adds it to the domain. It rewrites an existing disk, because an earlier
// upload may have been interrupted.
//
// The volume's name and content depend only on the parameters and the minion's key. This matters if a paused worker
// resumes and writes the disk too. With the same key, that worker writes the same bytes. With another key, it writes to
// another volume. So the key on the domain's disk always matches the fingerprint in the domain's metadata.
func (c creation) attachSeed(ctx context.Context, domain *hypervisor.Domain) error {
	if !c.needsSeed() {
		return nil
	}
	earlier, err := c.earlierSeeds(ctx)
	if err != nil {
		return err
	}
	var key seed.Key
	name := c.volumeName(seedVolume + ".iso")
	if c.needsKey() {
		if key, err = c.minionKey(ctx, earlier); err != nil {
			return err
		}
		domain.Fingerprint = key.Fingerprint()
		name = c.volumeName(fmt.Sprintf("%s-%.16s.iso", seedVolume, strings.ReplaceAll(domain.Fingerprint, ":", "")))
	}
	content, err := c.buildSeed(key)
	if err != nil {
		return err
	}
	disk := hypervisor.Disk{Format: hypervisor.Raw, Bus: "virtio", ReadOnly: true}
	if err := c.task.Change("cloud_init", "written", func() (err error) {
		if disk.Path, err = c.ensureRaw(ctx, name); err != nil {
			return err
		}
		return c.conn.Upload(ctx, c.Pool, name, bytes.NewReader(content))
	}); err != nil {
		return err
	}
	domain.Disks = append(domain.Disks, disk)
	for _, other := range earlier {
		if other != name {
			if err := c.deleteVolume(ctx, other); err != nil {
				return err
			}
		}
	}
	return nil
}

// earlierSeeds returns the sorted names of the VM's existing cloud-init disks. Such disks are left behind by an
// interrupted try, or by vm.absent with keep_volumes.
func (c creation) earlierSeeds(ctx context.Context) (names []string, err error) {
	volumes, err := c.ownVolumes(ctx)
	for _, volume := range volumes {
		if c.isSeed(volume.Name) {
			names = append(names, volume.Name)
		}
	}
	return names, err
}

func (v vm) isSeed(volume string) bool {
	return strings.HasPrefix(volume, v.volumeName(seedVolume)) && strings.HasSuffix(volume, ".iso")
}

// minionKey returns the key from an earlier cloud-init disk, or else a new key. A guest whose disks were kept already
// has the earlier key installed, and would ignore a new key.
func (c creation) minionKey(ctx context.Context, earlier []string) (seed.Key, error) {
	for _, name := range earlier {
		head, err := c.conn.Download(ctx, c.Pool, name, 0, seed.KeySpace)
		if err != nil {
			return seed.Key{}, err
		}
		if key, found := seed.ReadKey(head); found {
			return key, nil
		}
	}
	return c.NewKey()
}

// compareSeed compares a domain's cloud-init disk with the disk that the plan describes.
func (c creation) compareSeed(ctx context.Context, d *differences, domain hypervisor.Domain) error {
	i := slices.IndexFunc(domain.Disks, func(disk hypervisor.Disk) bool { return c.isSeed(path.Base(disk.Path)) })
	switch {
	case i < 0 && c.needsSeed():
		d.add(spec.AcceptCloudInit, "the VM has no cloud-init disk")
	case i >= 0:
		return c.compareSeedVolume(ctx, d, path.Base(domain.Disks[i].Path))
	}
	return nil
}

// compareLeftoverSeed compares the cloud-init disk of an earlier VM with the plan. A guest applies cloud-init data only
// at its first boot, so a VM that boots from the earlier VM's disks would ignore new data.
func (c creation) compareLeftoverSeed(ctx context.Context, d *differences) error {
	earlier, err := c.earlierSeeds(ctx)
	if err != nil || len(earlier) == 0 {
		return err
	}
	return c.compareSeedVolume(ctx, d, earlier[0])
}

// compareSeedVolume compares a cloud-init volume with the bytes that the plan would produce. If the lengths differ, it
// ignores the extra bytes: an interrupted upload leaves the volume too short, and a rewrite may leave it too long. The
// reported difference quotes no data, because the data may be secret.
func (c creation) compareSeedVolume(ctx context.Context, d *differences, name string) error {
	has, err := c.conn.Download(ctx, c.Pool, name, 0, maxSeedSize)
	if errors.Is(err, hypervisor.ErrNotFound) {
		d.add(spec.AcceptCloudInit, "the cloud-init disk is not in the pool %s", c.Pool)
		return nil
	}
	if err != nil || len(has) < seed.KeySpace {
		return err
	}
	key, hasKey := seed.ReadKey(has[:seed.KeySpace])
	wants, err := c.buildSeed(key)
	if err != nil {
		return err
	}
	n := min(len(has), len(wants))
	if !c.needsSeed() || hasKey != c.needsKey() || !bytes.Equal(has[:n], wants[:n]) {
		d.add(spec.AcceptCloudInit, "the VM was created with other cloud_init or minion settings")
	}
	return nil
}
