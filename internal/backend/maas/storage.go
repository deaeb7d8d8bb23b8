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
	// LayoutBlank has no partitions, RAIDs, volume groups or file systems.
	LayoutBlank = "blank"
)

// Alignment is a number of bytes. MAAS rounds the sizes of partitions and volumes down to a multiple of it. A volume
// group also reserves this many bytes for itself.
const Alignment = 4 << 20

// Disk is a block device: a physical disk, a RAID or a logical volume. A logical volume is named GROUP-VOLUME.
type Disk struct {
	ID             int         `json:"id"`
	Name           string      `json:"name"`
	Type           string      `json:"type"`
	Size           uint64      `json:"size"`
	Free           uint64      `json:"available_size"`
	PartitionTable string      `json:"partition_table_type"`
	Partitions     []Partition `json:"partitions"`
	Filesystem     Filesystem  `json:"filesystem,omitzero"`
}

// UEFI is the boot method of a machine that needs an EFI partition.
const UEFI = "uefi"

// The partition that UEFI firmware boots from, as MAAS's own layouts make it.
const (
	EFIMountPoint = "/boot/efi"
	EFIFilesystem = "fat32"
	EFISize       = 512 << 20
)

// HasEFI reports whether the disk holds the EFI partition.
func (d Disk) HasEFI() bool {
	return slices.ContainsFunc(d.Partitions, func(p Partition) bool { return p.Filesystem.MountPoint == EFIMountPoint })
}

// Partition is a part of a disk.
type Partition struct {
	ID         int        `json:"id"`
	Bootable   bool       `json:"bootable"`
	Size       uint64     `json:"size"`
	Filesystem Filesystem `json:"filesystem,omitzero"`
}

// Filesystem is the file system that an installation will create on a disk or a partition.
type Filesystem struct {
	// Type is PhysicalVolume for a member of a volume group, and RAIDMember for a member of a RAID.
	Type       string `json:"fstype"`
	MountPoint string `json:"mount_point"`
}

// The file system types of a device that belongs to a volume group, and of one that belongs to a RAID.
const (
	PhysicalVolume = "lvm-pv"
	RAIDMember     = "raid"
)

// Layout is a storage layout. MAAS uses its defaults for fields that are zero.
type Layout struct {
	Type                    string
	RootDisk                int
	RootSize, VolumeSize    uint64
	VolumeGroup, VolumeName string
}

// SetLayout replaces all of a Ready machine's storage settings. No disk is written before the next installation.
func (c *Client) SetLayout(ctx context.Context, systemID string, l Layout) error {
	form := nonEmptyFields(map[string]string{
		"storage_layout": l.Type, "root_device": formatIfPositive(l.RootDisk), "root_size": formatIfPositive(l.RootSize),
		"vg_name": l.VolumeGroup, "lv_name": l.VolumeName, "lv_size": formatIfPositive(l.VolumeSize),
	})
	return c.write(ctx, request{path: machinePath(systemID), query: op("set_storage_layout"), form: form})
}

// SetBootDisk chooses the disk that a Ready machine boots from. It does not move any partition to that disk.
func (c *Client) SetBootDisk(ctx context.Context, systemID string, disk int) error {
	return c.write(ctx, request{path: Device{Disk: disk}.path(systemID), query: op("set_boot_disk")})
}

// formatIfPositive formats a positive number, and returns "" for any other.
func formatIfPositive[N int | uint64](n N) string {
	if n <= 0 {
		return ""
	}
	return strconv.FormatUint(uint64(n), 10)
}
