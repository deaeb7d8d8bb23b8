package machine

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

// storageSettings returns the writes that lay out the disks. The boot disk comes first, since the layout puts the boot
// partition there.
func (l *look) storageSettings(want spec.DiskLayout) (settings []setting, err error) {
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
	if want.Type == "" || bootsFrom(m, boot) && laidOut(m, root, want) {
		return settings, nil
	}
	layout := maas.Layout{
		Type: want.Type, RootSize: uint64(want.RootSize),
		VolumeGroup: want.VolumeGroup, VolumeName: want.VolumeName, VolumeSize: uint64(want.VolumeSize),
	}
	if want.RootDevice != "" {
		layout.RootDisk = root.ID
	}
	value := phrase(want.Type, " on ", root.Name,
		", partition of ", size(want.RootSize), ", volume of ", size(want.VolumeSize))
	send := func(ctx context.Context) error { return l.client.SetLayout(ctx, m.SystemID, layout) }
	return append(settings, setting{key: "set_storage_layout", value: value, send: send}), nil
}

func findDisk(m maas.Machine, name string, otherwise maas.Disk) (maas.Disk, error) {
	if name == "" {
		return otherwise, nil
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
	return otherwise, fmt.Errorf("it has no disk %s; its disks are: %s",
		name, cmp.Or(strings.Join(names, ", "), "none"))
}

// bootsFrom tells whether the layout was made for this boot disk.
func bootsFrom(m maas.Machine, boot maas.Disk) bool {
	return boot.PartitionTable != "" && (boot.HasEFI() || !slices.ContainsFunc(m.Disks, maas.Disk.HasEFI))
}

// laidOut tells whether the root file system is where it should be. What the plan leaves out may be anything.
func laidOut(m maas.Machine, root maas.Disk, want spec.DiskLayout) bool {
	if want.Type == maas.LayoutFlat {
		return slices.ContainsFunc(root.Partitions, func(p maas.Partition) bool {
			return p.Filesystem.MountPoint == "/" && fits(p.Size, want.RootSize)
		})
	}
	return slices.ContainsFunc(root.Partitions, func(p maas.Partition) bool {
		return p.Filesystem.Type == maas.PhysicalVolume && fits(p.Size, want.RootSize)
	}) && slices.ContainsFunc(m.Disks, func(d maas.Disk) bool {
		return d.Type != maas.Physical && d.Filesystem.MountPoint == "/" && fits(d.Size, want.VolumeSize) &&
			isVolume(d.Name, want.VolumeGroup, want.VolumeName)
	})
}

func isVolume(name, group, volume string) bool {
	if group != "" && volume != "" {
		return name == group+"-"+volume
	}
	return (group == "" || strings.HasPrefix(name, group+"-")) && (volume == "" || strings.HasSuffix(name, "-"+volume))
}

func fits(has uint64, want spec.DiskSize) bool {
	return want == 0 || max(has, uint64(want))-min(has, uint64(want)) < maas.Alignment
}

func size(s spec.DiskSize) string {
	if s == 0 {
		return ""
	}
	return action.Size(s).String()
}
