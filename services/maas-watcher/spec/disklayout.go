package spec

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/muster-fleet/muster/pkg/action"
)

// DiskLayout is a storage layout. MAAS uses its defaults for keys that are not set.
type DiskLayout struct {
	// Type is flat, lvm or custom.
	Type string `json:"type"`
	// RootSize is the size of the root partition. Both 20 and 20G mean 20 GiB.
	RootSize DiskSize `json:"root_size"`
	// RootDevice is the disk for the root partition. The default is the boot disk.
	RootDevice string `json:"root_device"`
	// PhysicalDevice is another name for RootDevice.
	PhysicalDevice string `json:"physical_device"`
	// VolumeGroup names the volume group of an lvm layout.
	VolumeGroup string `json:"volume_group"`
	// VolumeName names the root volume of an lvm layout.
	VolumeName string `json:"volume_name"`
	// VolumeSize is the size of that volume. It must be at least 4 MiB smaller than RootSize.
	VolumeSize DiskSize `json:"volume_size"`
	// BootableDevice is the disk to boot from, such as sda.
	BootableDevice string `json:"bootable_device"`
	// Disk describes disks, RAIDs and volume groups, each under its name. The installation wipes unused disks too. In a
	// flat or lvm layout, nothing here need be mounted at /, since that type of layout places the root file system.
	Disk map[string]Disk `json:"disk"`
}

// IsZero reports whether the layout asks for nothing.
func (d DiskLayout) IsZero() bool { return d.Type == "" && d.BootableDevice == "" }

// Disk is a physical disk, a RAID or a volume group.
type Disk struct {
	// Type is physical, raid or lvm.
	Type string `json:"type"`
	// Level is a RAID's level: 0, 1, 5, 6 or 10. MAAS needs at least three members for level 10.
	Level *int `json:"level"`
	// Devices lists the whole disks, RAIDs and volumes that a RAID or a volume group is made of.
	Devices []string `json:"devices"`
	// Partitions lists the partitions that a RAID or a volume group is made of, such as sda-part1.
	Partitions []string `json:"partitions"`
	// PartitionSchema describes the partitions of a disk or a RAID, under the keys part1, part2 and so on.
	PartitionSchema map[string]Volume `json:"partition_schema"`
	// Volume describes the logical volumes of a volume group, each under its name. MAAS allows a name only once on a
	// machine, even in different groups.
	Volume map[string]Volume `json:"volume"`
}

// Volume is a partition or a logical volume.
type Volume struct {
	// Size has a unit. 10G is 10 GB, as in salt-formula-maas; 10GiB is also accepted. The default, 100%, is all that is left.
	Size VolumeSize `json:"size"`
	// Type is the file system, such as ext4, xfs or swap.
	Type string `json:"type"`
	// Mount is the mount point. Swap is used only if its mount is none.
	Mount string `json:"mount"`
}

// DiskSize is an action.Size in which a number without a unit means GiB, as in salt-formula-maas.
type DiskSize action.Size

// UnmarshalText implements encoding.TextUnmarshaler.
func (s *DiskSize) UnmarshalText(text []byte) error {
	size := string(text)
	if _, err := strconv.ParseFloat(size, 64); err == nil {
		size += "GiB"
	}
	err := (*action.Size)(s).UnmarshalText([]byte(size))
	if err != nil || *s == 0 {
		return fmt.Errorf("%.40q is not a size such as 20 or 20G, which both mean 20 GiB", text)
	}
	return nil
}

// MarshalText implements encoding.TextMarshaler.
func (s DiskSize) MarshalText() ([]byte, error) { return action.Size(s).MarshalText() }

// VolumeSize is an action.Size in which M, G and T are powers of 1000, as under salt-formula-maas's key `disk`. Zero
// means all the space that is left.
type VolumeSize action.Size

const (
	theRest = "100%"
	// maxVolumeSize is far above any real size, and keeps sums of sizes from overflowing.
	maxVolumeSize = 1 << 53
)

var decimalUnit = regexp.MustCompile(`(?i)[kmgt]$`)

// UnmarshalText implements encoding.TextUnmarshaler.
func (s *VolumeSize) UnmarshalText(text []byte) error {
	if string(text) == theRest {
		*s = 0
		return nil
	}
	err := (*action.Size)(s).UnmarshalText(decimalUnit.ReplaceAll(text, []byte("${0}B")))
	if err != nil || *s < Alignment || *s > maxVolumeSize {
		return fmt.Errorf("%.40q is not a size of at least 4MiB, such as 10G or 10GiB, or 100%% for all that is left", text)
	}
	return nil
}

// MarshalText implements encoding.TextMarshaler.
func (s VolumeSize) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// String formats the size without rounding.
func (s VolumeSize) String() string {
	switch {
	case s == 0:
		return theRest
	case s%1e9 == 0:
		return fmt.Sprintf("%dGB", uint64(s/1e9))
	case s%1e6 == 0:
		return fmt.Sprintf("%dMB", uint64(s/1e6))
	}
	return action.Size(s).String()
}

func (d *DiskLayout) validate() error {
	if d.RootDevice != "" && d.PhysicalDevice != "" {
		return errors.New("physical_device and root_device are the same setting; keep one")
	}
	d.Type = strings.ToLower(d.Type)
	d.RootDevice, d.PhysicalDevice = cmp.Or(d.RootDevice, d.PhysicalDevice), ""
	if d.Type == "" && len(d.Disk) > 0 {
		d.Type = LayoutCustom
	}
	isStock := d.Type == LayoutFlat || d.Type == LayoutLVM
	switch {
	case d.Type != "" && d.Type != LayoutCustom && !isStock:
		return fmt.Errorf("type is %.40q, and must be flat, lvm or custom", d.Type)
	case d.Type != LayoutLVM && (d.VolumeGroup != "" || d.VolumeName != "" || d.VolumeSize != 0):
		return errors.New("volume_group, volume_name and volume_size need type: lvm")
	case !isStock && (d.RootSize != 0 || d.RootDevice != ""):
		return errors.New("root_size and root_device need a type: flat or lvm")
	case d.RootSize != 0 && d.VolumeSize != 0 && d.VolumeSize/Alignment >= d.RootSize/Alignment:
		return errors.New("volume_size must be at least 4MiB less than root_size, the partition that holds the volume; " +
			"leave it out to fill the partition")
	case d.Type == LayoutCustom || len(d.Disk) > 0:
		_, err := d.Devices("boot-disk") // only MAAS knows the real name
		return err
	}
	return nil
}
