package maas

import (
	"context"
	"net/url"
	"slices"
	"strconv"
	"strings"
)

// This file holds the calls that build a storage layout piece by piece. None of them deletes anything: MAAS's call to
// delete a block device also removes a physical disk. To start afresh, set the layout LayoutBlank.

// TypePartition is the type of a Member that is a partition.
const TypePartition = "partition"

// Device identifies a block device, or one of its partitions if Partition is set.
type Device struct{ Disk, Partition int }

func (d Device) path(systemID string) string {
	path := nodePath(systemID) + "blockdevices/" + strconv.Itoa(d.Disk) + "/"
	if d.Partition != 0 {
		path += "partition/" + strconv.Itoa(d.Partition) // MAAS answers 404 if a slash follows
	}
	return path
}

// Member is a block device or a partition, as a RAID or a volume group lists it.
type Member struct {
	ID   int    `json:"id"`
	Type string `json:"type"`
	// Disk is the block device that holds a partition.
	Disk int `json:"device_id,omitempty"`
}

// Device returns the device that the member refers to.
func (m Member) Device() Device {
	if m.Type == TypePartition {
		return Device{Disk: m.Disk, Partition: m.ID}
	}
	return Device{Disk: m.ID}
}

// RAID is a software RAID.
type RAID struct {
	ID   int    `json:"id"`
	Name string `json:"name"`
	// Level is spelt as RAIDLevel returns it.
	Level   string   `json:"level"`
	Members []Member `json:"devices"`
	// Device is the block device that the RAID provides.
	Device Member `json:"virtual_device"`
}

// RAIDLevel returns MAAS's name for a level, such as "raid-1".
func RAIDLevel(level int) string { return "raid-" + strconv.Itoa(level) }

// VolumeGroup is an LVM volume group. Its name need not be unique.
type VolumeGroup struct {
	ID      int      `json:"id"`
	Name    string   `json:"name"`
	Free    uint64   `json:"available_size"`
	Members []Member `json:"devices"`
	Volumes []Member `json:"logical_volumes"`
}

// Storage is all of a machine's storage settings.
type Storage struct {
	Disks        []Disk
	RAIDs        []RAID
	VolumeGroups []VolumeGroup
}

// Storage adds the RAIDs and volume groups to the disks of a machine's record, which gives only their IDs. It sends no
// request for a machine that has neither.
func (c *Client) Storage(ctx context.Context, m Machine) (s Storage, err error) {
	s.Disks = m.Disks
	uses := func(fstype string) bool {
		return slices.ContainsFunc(m.Disks, func(d Disk) bool {
			return d.Filesystem.Type == fstype ||
				slices.ContainsFunc(d.Partitions, func(p Partition) bool { return p.Filesystem.Type == fstype })
		})
	}
	if uses(RAIDMember) {
		_, err = c.sendThrottled(ctx, request{path: nodePath(m.SystemID) + "raids/"}, &s.RAIDs)
	}
	if uses(PhysicalVolume) && err == nil {
		_, err = c.sendThrottled(ctx, request{path: nodePath(m.SystemID) + "volume-groups/"}, &s.VolumeGroups)
	}
	return s, err
}

// CreatePartition adds a partition after a disk's last. A size of 0 takes the rest of the disk. It is not safe to repeat:
// MAAS would add a second partition.
func (c *Client) CreatePartition(ctx context.Context, systemID string, disk int, size uint64, bootable bool) error {
	form := nonEmptyFields(map[string]string{"size": formatIfPositive(size)})
	if bootable {
		form.Set("bootable", "true")
	}
	return c.write(ctx, request{path: Device{Disk: disk}.path(systemID) + "partitions/", form: form})
}

// CreateRAID makes a RAID of unused devices.
func (c *Client) CreateRAID(ctx context.Context, systemID, name string, level int, members []Device) error {
	form := groupForm(name, members)
	form.Set("level", RAIDLevel(level))
	return c.write(ctx, request{path: nodePath(systemID) + "raids/", form: form})
}

// CreateVolumeGroup makes a volume group of unused devices.
func (c *Client) CreateVolumeGroup(ctx context.Context, systemID, name string, members []Device) error {
	return c.write(ctx, request{path: nodePath(systemID) + "volume-groups/", form: groupForm(name, members)})
}

func groupForm(name string, members []Device) url.Values {
	form := url.Values{"name": {name}}
	for _, member := range members {
		if member.Partition != 0 {
			form.Add("partitions", strconv.Itoa(member.Partition))
		} else {
			form.Add("block_devices", strconv.Itoa(member.Disk))
		}
	}
	return form
}

// CreateVolume adds a logical volume to a volume group. A size of 0 takes the rest of the group.
func (c *Client) CreateVolume(ctx context.Context, systemID string, group int, name string, size uint64) error {
	return c.write(ctx, request{
		path: nodePath(systemID) + "volume-group/" + strconv.Itoa(group) + "/", query: op("create_logical_volume"),
		form: nonEmptyFields(map[string]string{"name": name, "size": formatIfPositive(size)}),
	})
}

// Format sets the type of a device's file system. It also drops the device's mount point.
func (c *Client) Format(ctx context.Context, systemID string, d Device, fstype string) error {
	return c.write(ctx, request{path: d.path(systemID), query: op("format"), form: url.Values{"fstype": {fstype}}})
}

// Mount sets the mount point of a formatted device.
func (c *Client) Mount(ctx context.Context, systemID string, d Device, at string) error {
	return c.write(ctx, request{path: d.path(systemID), query: op("mount"), form: url.Values{"mount_point": {at}}})
}

// Aligned rounds a size down, as MAAS does for partitions and volumes.
func Aligned(size uint64) uint64 { return size / Alignment * Alignment }

// PartitionSpace returns how much of a device of the given size the machine's partitions can take. The rest is for the
// partition table and the boot loader.
func (m Machine) PartitionSpace(size uint64) uint64 {
	reserved := uint64(5 << 20)
	switch {
	case strings.HasPrefix(m.Architecture, "ppc64el"):
		reserved += 8 << 20
	case strings.HasPrefix(m.Architecture, "amd64") && m.BootMethod != UEFI:
		reserved += 1 << 20
	}
	return Aligned(less(size, reserved))
}

// RAIDSize returns the size of a RAID whose members have the given sizes.
func RAIDSize(level int, members []uint64) uint64 {
	const superblock = 128 << 10
	smallest, n := slices.Min(members), uint64(len(members))
	switch level {
	case 0:
		return less(sum(members), n*superblock)
	case 5:
		smallest *= n - 1
	case 6:
		smallest *= n - 2
	case 10:
		smallest = smallest * n / 2
	}
	return less(smallest, superblock)
}

// VolumeGroupSize returns the size of a volume group whose members have the given sizes.
func VolumeGroupSize(members []uint64) uint64 {
	return less(Aligned(sum(members)), uint64(len(members))*Alignment)
}

func sum(sizes []uint64) (total uint64) {
	for _, size := range sizes {
		total += size
	}
	return total
}

// less returns a-b, or 0 if b is larger.
func less(a, b uint64) uint64 { return a - min(a, b) }
