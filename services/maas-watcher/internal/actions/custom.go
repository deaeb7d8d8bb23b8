package actions

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/muster-fleet/muster/internal/backend/maas"
	"github.com/muster-fleet/muster/services/maas-watcher/spec"
)

// A custom layout is only ever added to. If the machine has a part of the layout and nothing else, the rest is added. If it
// has anything else, its storage settings are cleared first. So an interrupted try is continued, a partition that a lost
// request has doubled does not stay, and no single device is ever deleted.

// customProgress is what a try remembers of its work on a custom layout.
type customProgress struct {
	// adding is set while the machine has a part of the layout and nothing else.
	adding bool
	// restarted is set once the try has begun afresh because something else appeared.
	restarted bool
}

// customSettings returns the writes that give the machine a custom layout. setBoot holds the write that chooses the boot
// disk, if that is needed.
func (l *look) customSettings(ctx context.Context, want spec.DiskLayout, boot maas.Disk, setBoot []setting,
) ([]setting, error) {
	devices, err := devicesFor(l.machine, boot, want)
	if err != nil {
		return nil, err
	}
	has, err := l.client.Storage(ctx, l.machine)
	if err != nil {
		return nil, readError{err}
	}
	if b := l.build(devices, has); b.matched == countItems(has) {
		l.custom.adding = true
		return append(setBoot, b.missing...), nil
	}
	blank := setting{key: "set_storage_layout", value: maas.LayoutBlank, send: func(ctx context.Context) error {
		return l.client.SetLayout(ctx, l.machine.SystemID, maas.Layout{Type: maas.LayoutBlank})
	}}
	settings := slices.Concat([]setting{blank}, setBoot, l.build(devices, maas.Storage{}).missing)
	if l.custom.adding && !l.custom.restarted { // a request that got no answer may have taken effect late
		l.custom.restarted = true
		for _, s := range settings {
			delete(l.accepted, s.key)
		}
	}
	l.custom.adding = false
	return settings, nil
}

// countItems counts the RAIDs, volume groups, volumes, partitions and file systems. A member counts as a file system.
func countItems(s maas.Storage) int {
	n := len(s.VolumeGroups)
	for _, disk := range s.Disks {
		if disk.Type != maas.Physical {
			n++
		}
		if disk.Filesystem.Type != "" {
			n++
		}
		for _, partition := range disk.Partitions {
			if n++; partition.Filesystem.Type != "" {
				n++
			}
		}
	}
	return n
}

// builder compares the wanted devices with the machine's storage.
type builder struct {
	*look
	has maas.Storage
	// found holds the devices and parts that the machine has, by their names in the plan.
	found map[string]maas.Device
	// matched counts the items that the machine has and the plan asks for, in the same way as countItems.
	matched int
	// missing holds the writes for the rest. The IDs in a write are right only once the earlier writes are no longer missing.
	missing []setting
}

func (l *look) build(devices []spec.Device, has maas.Storage) *builder {
	b := &builder{look: l, has: has, found: map[string]maas.Device{}}
	for _, device := range devices {
		switch device.Type {
		case spec.Physical:
			b.partitions(device, b.disk(func(d maas.Disk) bool { return d.Type == maas.Physical && d.Name == device.Name }))
		case spec.RAID:
			b.partitions(device, b.raid(device))
		case spec.LVM:
			b.volumes(device, b.volumeGroup(device))
		}
	}
	return b
}

func (b *builder) need(key, value string, send func(context.Context) error) {
	b.missing = append(b.missing, setting{key: key, value: value, send: send})
}

// disk returns the first block device that matches, or a zero Disk.
func (b *builder) disk(matches func(maas.Disk) bool) maas.Disk {
	if i := slices.IndexFunc(b.has.Disks, matches); i >= 0 {
		return b.has.Disks[i]
	}
	return maas.Disk{}
}

func (b *builder) members(device spec.Device) (members []maas.Device) {
	for _, name := range device.Members {
		members = append(members, b.found[name])
	}
	return members
}

func sameMembers(has []maas.Member, want []maas.Device) bool {
	return len(has) == len(want) &&
		!slices.ContainsFunc(has, func(m maas.Member) bool { return !slices.Contains(want, m.Device()) })
}

// raid returns the RAID's block device, or a zero Disk if the RAID is missing.
func (b *builder) raid(device spec.Device) maas.Disk {
	members := b.members(device)
	for _, has := range b.has.RAIDs {
		if has.Name == device.Name && has.Level == maas.RAIDLevel(device.Level) && sameMembers(has.Members, members) {
			b.matched += 1 + len(members)
			return b.disk(func(d maas.Disk) bool { return d.ID == has.Device.ID })
		}
	}
	value := fmt.Sprintf("level %d of %s", device.Level, strings.Join(device.Members, ", "))
	b.need("create RAID "+device.Name, value, func(ctx context.Context) error {
		return b.client.CreateRAID(ctx, b.machine.SystemID, device.Name, device.Level, members)
	})
	return maas.Disk{}
}

// volumeGroup returns the volume group, or a zero one if it is missing.
func (b *builder) volumeGroup(device spec.Device) maas.VolumeGroup {
	members := b.members(device)
	for _, has := range b.has.VolumeGroups {
		if has.Name == device.Name && sameMembers(has.Members, members) {
			b.matched += 1 + len(members)
			return has
		}
	}
	b.need("create volume group "+device.Name, "of "+strings.Join(device.Members, ", "), func(ctx context.Context) error {
		return b.client.CreateVolumeGroup(ctx, b.machine.SystemID, device.Name, members)
	})
	return maas.VolumeGroup{}
}

// partitions matches a disk's partitions by their order, because on some machines MAAS numbers them from 2.
func (b *builder) partitions(device spec.Device, disk maas.Disk) {
	b.found[device.Name] = maas.Device{Disk: disk.ID}
	has := slices.SortedFunc(slices.Values(disk.Partitions), func(a, b maas.Partition) int { return a.ID - b.ID })
	if disk.PartitionTable != "" && len(device.Parts) == 0 && len(has) == 0 {
		b.matched-- // an empty partition table keeps the disk from becoming a member, so the layout must be cleared
	}
	for i, part := range device.Parts {
		var filesystem maas.Filesystem
		if i < len(has) && fits(part, has[i].Size, disk.Free) {
			b.matched++
			b.found[part.Name], filesystem = maas.Device{Disk: disk.ID, Partition: has[i].ID}, has[i].Filesystem
		} else {
			b.need("create partition "+part.Name, part.Size.String(), func(ctx context.Context) error {
				size, bootable := maas.Aligned(uint64(part.Size)), part.Mount == maas.EFIMountPoint
				return b.client.CreatePartition(ctx, b.machine.SystemID, disk.ID, size, bootable)
			})
		}
		b.filesystem(part, filesystem)
	}
}

func (b *builder) volumes(device spec.Device, group maas.VolumeGroup) {
	for _, part := range device.Parts {
		volume := b.disk(func(d maas.Disk) bool {
			return d.Name == part.Name && fits(part, d.Size, group.Free) &&
				(part.Size != 0 || len(group.Volumes) == len(device.Parts)) &&
				slices.ContainsFunc(group.Volumes, func(v maas.Member) bool { return v.ID == d.ID })
		})
		if volume.ID != 0 {
			b.matched++
			b.found[part.Name] = maas.Device{Disk: volume.ID}
		} else {
			b.need("create volume "+part.Name, part.Size.String(), func(ctx context.Context) error {
				name := strings.TrimPrefix(part.Name, device.Name+"-")
				return b.client.CreateVolume(ctx, b.machine.SystemID, group.ID, name, maas.Aligned(uint64(part.Size)))
			})
		}
		b.filesystem(part, volume.Filesystem)
	}
}

// fits reports whether a partition or a volume has the wanted size. free is what is left on its disk or in its group.
func fits(want spec.Part, size, free uint64) bool {
	if want.Size == 0 {
		return free < maas.Alignment
	}
	return maas.Aligned(size) == maas.Aligned(uint64(want.Size))
}

func (b *builder) filesystem(want spec.Part, has maas.Filesystem) {
	if want.Type == "" {
		return
	}
	device := b.found[want.Name]
	if has.Type == want.Type && (has.MountPoint == "" || path.Clean(has.MountPoint) == want.Mount) {
		b.matched++
	} else {
		b.need("format "+want.Name, want.Type, func(ctx context.Context) error {
			return b.client.Format(ctx, b.machine.SystemID, device, want.Type)
		})
	}
	if want.Mount != "" && has.MountPoint == "" {
		b.need("mount "+want.Name, want.Mount, func(ctx context.Context) error {
			return b.client.Mount(ctx, b.machine.SystemID, device, want.Mount)
		})
	}
}
