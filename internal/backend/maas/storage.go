package maas

import (
	"context"
	"slices"
	"strconv"
)

// The storage layouts that muster sets.
const (
	LayoutFlat = "flat"
	LayoutLVM  = "lvm"
)

// Alignment is what MAAS rounds the size of a partition or a volume down to. A volume group keeps that much for itself.
const Alignment = 4 << 20

// Disk is a block device: a physical one, or a logical volume, which is named GROUP-VOLUME.
type Disk struct {
	ID             int         `json:"id"`
	Name           string      `json:"name"`
	Type           string      `json:"type"`
	Size           uint64      `json:"size"`
	PartitionTable string      `json:"partition_table_type"`
	Partitions     []Partition `json:"partitions"`
	Filesystem     Filesystem  `json:"filesystem,omitzero"`
}

// EFIMountPoint is where the partition is mounted from which UEFI firmware boots.
const EFIMountPoint = "/boot/efi"

// HasEFI tells whether the disk holds the EFI partition.
func (d Disk) HasEFI() bool {
	return slices.ContainsFunc(d.Partitions, func(p Partition) bool { return p.Filesystem.MountPoint == EFIMountPoint })
}

// Partition is a part of a disk.
type Partition struct {
	Size       uint64     `json:"size"`
	Filesystem Filesystem `json:"filesystem,omitzero"`
}

// Filesystem is what an installation will put on a disk or a partition.
type Filesystem struct {
	// Type is PhysicalVolume for a member of a volume group.
	Type       string `json:"fstype"`
	MountPoint string `json:"mount_point"`
}

// PhysicalVolume is the type of a partition that belongs to a volume group.
const PhysicalVolume = "lvm-pv"

// Layout is a storage layout. MAAS chooses what is zero.
type Layout struct {
	Type                    string
	RootDisk                int
	RootSize, VolumeSize    uint64
	VolumeGroup, VolumeName string
}

// SetLayout replaces all of a Ready machine's storage settings. No disk is written before the next installation.
func (c *Client) SetLayout(ctx context.Context, systemID string, l Layout) error {
	return c.write(ctx, request{path: machinePath(systemID), query: op("set_storage_layout"), form: filled(map[string]string{
		"storage_layout": l.Type, "root_device": positive(l.RootDisk), "root_size": positive(l.RootSize),
		"vg_name": l.VolumeGroup, "lv_name": l.VolumeName, "lv_size": positive(l.VolumeSize),
	})})
}

// SetBootDisk chooses the disk that a Ready machine boots from. It moves no partition.
func (c *Client) SetBootDisk(ctx context.Context, systemID string, disk int) error {
	path := nodePath(systemID) + "blockdevices/" + strconv.Itoa(disk) + "/"
	return c.write(ctx, request{path: path, query: op("set_boot_disk")})
}

// positive spells a number, and zero as nothing.
func positive[N int | uint64](n N) string {
	if n <= 0 {
		return ""
	}
	return strconv.FormatUint(uint64(n), 10)
}
