package provision

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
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
	return hasImage(c.params) || c.params.CloudInit != nil || c.params.Minion != nil || c.params.HostKey
}

func (c creation) needsKey() bool { return c.params.Minion != nil && !c.params.Minion.OwnKey }

func (c creation) buildSeed(keys seed.Keys) ([]byte, error) {
	content, err := seed.Build(seed.Guest{Name: c.name, Instance: hypervisor.UUID(c.name), Keys: keys}, c.params)
	if err != nil {
		return nil, worker.Fail(api.ReasonInvalid, "cloud_init: %v", err)
	}
	return content, nil
}

// attachSeed writes the cloud-init disk, and adds it to the domain. It rewrites an existing disk, because an earlier
// upload may have been interrupted.
//
// The volume's name and content depend only on the parameters and the keys. This matters if a paused worker resumes and
// writes the disk too. With the same keys, that worker writes the same bytes. With other keys, it writes to another
// volume. So the keys on the domain's disk always match the domain's metadata.
func (c creation) attachSeed(ctx context.Context, domain *hypervisor.Domain) error {
	if !c.needsSeed() {
		return nil
	}
	earlier, err := c.earlierSeeds(ctx)
	if err != nil {
		return err
	}
	keys, err := c.seedKeys(ctx, earlier)
	if err != nil {
		return err
	}
	if c.needsKey() {
		domain.Fingerprint = keys.Minion.Fingerprint()
	}
	domain.HostKey = keys.Host.Public()
	name := c.seedName(*domain)
	content, err := c.buildSeed(keys)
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

// seedName returns the name of the volume for a cloud-init disk that holds the keys in a domain's metadata.
func (v vm) seedName(d hypervisor.Domain) string {
	id := strings.ReplaceAll(d.Fingerprint, ":", "")
	if d.HostKey != "" {
		id = fmt.Sprintf("%x", sha256.Sum256([]byte(id+d.HostKey)))
	}
	if id == "" {
		return v.volumeName(seedVolume + ".iso")
	}
	return v.volumeName(fmt.Sprintf("%s-%.16s.iso", seedVolume, id))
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

// seedKeys returns the keys that the plan asks for. Each comes from an earlier cloud-init disk, or else is new. A guest
// whose disks were kept already has the earlier keys installed, and would ignore new ones.
func (c creation) seedKeys(ctx context.Context, earlier []string) (keys seed.Keys, err error) {
	if !c.needsKey() && !c.params.HostKey {
		return keys, nil
	}
	var found seed.Keys
	for _, name := range earlier {
		head, err := c.conn.Download(ctx, c.Pool, name, 0, seed.KeySpace)
		if err != nil {
			return keys, err
		}
		read := seed.ReadKeys(head)
		found = seed.Keys{Minion: cmp.Or(found.Minion, read.Minion), Host: cmp.Or(found.Host, read.Host)}
	}
	if c.needsKey() {
		if keys.Minion = found.Minion; keys.Minion == (seed.Key{}) {
			keys.Minion, err = c.NewKey()
		}
	}
	if err != nil || !c.params.HostKey {
		return keys, err
	}
	if keys.Host = found.Host; keys.Host != (seed.HostKey{}) {
		return keys, nil
	}
	if c.accepts(spec.AcceptCloudInit) {
		// A guest that has booted keeps the host key that it made itself. To output another key would lock ssh.* out.
		if neverBooted, err := c.hasVolume(ctx, c.unfinishedName()); !neverBooted {
			return keys, err
		}
	}
	keys.Host, err = seed.NewHostKey()
	return keys, err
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
	if err != nil {
		return err
	}
	if len(earlier) > 0 {
		return c.compareSeedVolume(ctx, d, earlier[0])
	}
	if !c.params.HostKey {
		return nil
	}
	neverBooted, err := c.hasVolume(ctx, c.unfinishedName())
	if !neverBooted {
		d.add(spec.AcceptCloudInit, "there is no cloud-init disk, so the guest's host key is unknown")
	}
	return err
}

// compareSeedVolume compares a cloud-init volume with the bytes that the plan would produce. If the lengths differ, it
// ignores the extra bytes: an interrupted upload leaves the volume too short, and a rewrite may leave it too long. The
// reported difference quotes no data, because the data may be secret.
func (c creation) compareSeedVolume(ctx context.Context, d *differences, name string) error {
	has, err := c.conn.Download(ctx, c.Pool, name, 0, maxSeedSize)
	if errors.Is(err, hypervisor.ErrNotFound) {
		d.addMissing(spec.AcceptCloudInit, "the cloud-init disk is not in the pool %s", c.Pool)
		return nil
	}
	if err != nil || len(has) < seed.KeySpace {
		return err
	}
	keys := seed.ReadKeys(has)
	wants, err := c.buildSeed(keys)
	if err != nil {
		return err
	}
	n := min(len(has), len(wants))
	if !c.needsSeed() || (keys.Minion != seed.Key{}) != c.needsKey() || !bytes.Equal(has[:n], wants[:n]) {
		d.add(spec.AcceptCloudInit, "the VM was created with other cloud_init or minion settings")
	}
	if hasHostKey := keys.Host.Public() != ""; hasHostKey != c.params.HostKey {
		d.add(spec.AcceptCloudInit, "the VM was created with host_key: %t", hasHostKey)
	}
	return nil
}
