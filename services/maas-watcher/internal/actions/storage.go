package actions

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/muster-fleet/muster/internal/backend/maas"
	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/services/maas-watcher/spec"
)

// storageSettings returns the writes that lay out the disks. The boot disk is set first, because the layout puts the
// boot partition on the boot disk.
func (l *look) storageSettings(ctx context.Context, want spec.DiskLayout) (settings []setting, err error) {
	m := l.machine
	boot, err := findDisk(m, want.BootableDevice, m.BootDisk)
	if err != nil {
		return nil, err
	}
	root, err := findDisk(m, want.RootDevice, boot)
	if err != nil {
		return nil, err
	}
	if boot.ID != m.BootDisk.ID {
		send := func(ctx context.Context) error { return l.client.SetBootDisk(ctx, m.SystemID, boot.ID) }
		settings = append(settings, setting{key: "set_boot_disk", value: boot.Name, send: send})
	}
	if len(want.Disk) > 0 {
		return l.customSettings(ctx, want, boot, settings)
	}
	if want.Type == "" || bootsFrom(m, boot) && hasLayout(m, root, want) {
		return settings, nil
	}
	layout := maas.Layout{
		Type: want.Type, RootSize: uint64(want.RootSize),
		VolumeGroup: want.VolumeGroup, VolumeName: want.VolumeName, VolumeSize: uint64(want.VolumeSize),
	}
	if want.RootDevice != "" {
		layout.RootDisk = root.ID
	}
	value := joinLabelled(want.Type, " on ", root.Name,
		", partition of ", formatSize(want.RootSize), ", volume of ", formatSize(want.VolumeSize))
	send := func(ctx context.Context) error { return l.client.SetLayout(ctx, m.SystemID, layout) }
	return append(settings, setting{key: "set_storage_layout", value: value, send: send}), nil
}

func findDisk(m maas.Machine, name string, fallback maas.Disk) (maas.Disk, error) {
	if name == "" {
		return fallback, nil
	}
	var names []string
	for _, disk := range m.Disks {
		if disk.Type != maas.Physical {
			continue
		}
		if disk.Name == strings.TrimPrefix(name, "/dev/") {
			return disk, nil
		}
		names = append(names, disk.Name)
	}
	return fallback, fmt.Errorf("the machine has no disk %s; its disks are: %s",
		name, cmp.Or(strings.Join(names, ", "), "none"))
}

// bootsFrom reports whether the machine's current layout was made for this boot disk.
func bootsFrom(m maas.Machine, boot maas.Disk) bool {
	return boot.PartitionTable != "" && (boot.HasEFI() || !slices.ContainsFunc(m.Disks, maas.Disk.HasEFI))
}

// hasLayout reports whether the root file system is where the plan wants it. Sizes and names that the plan leaves out
// may have any value.
func hasLayout(m maas.Machine, root maas.Disk, want spec.DiskLayout) bool {
	if want.Type == maas.LayoutFlat {
		return slices.ContainsFunc(root.Partitions, func(p maas.Partition) bool {
			return p.Filesystem.MountPoint == "/" && sizeMatches(p.Size, want.RootSize)
		})
	}
	return slices.ContainsFunc(root.Partitions, func(p maas.Partition) bool {
		return p.Filesystem.Type == maas.PhysicalVolume && sizeMatches(p.Size, want.RootSize)
	}) && slices.ContainsFunc(m.Disks, func(d maas.Disk) bool {
		return d.Type != maas.Physical && d.Filesystem.MountPoint == "/" && sizeMatches(d.Size, want.VolumeSize) &&
			isVolume(d.Name, want.VolumeGroup, want.VolumeName)
	})
}

func isVolume(name, group, volume string) bool {
	if group != "" && volume != "" {
		return name == group+"-"+volume
	}
	return (group == "" || strings.HasPrefix(name, group+"-")) && (volume == "" || strings.HasSuffix(name, "-"+volume))
}

// sizeMatches reports whether a size is the wanted size, allowing for MAAS's rounding. A wanted size of 0 matches any
// size.
func sizeMatches(has uint64, want spec.DiskSize) bool {
	return want == 0 || max(has, uint64(want))-min(has, uint64(want)) < maas.Alignment
}

func formatSize(s spec.DiskSize) string {
	if s == 0 {
		return ""
	}
	return action.Size(s).String()
}
