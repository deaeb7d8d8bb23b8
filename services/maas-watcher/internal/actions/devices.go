package actions

import (
	"fmt"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/muster-fleet/muster/internal/backend/maas"
	"github.com/muster-fleet/muster/services/maas-watcher/spec"
)

// devicesFor returns the devices that give the machine a custom layout. An error says why the machine cannot have it.
func devicesFor(m maas.Machine, boot maas.Disk, want spec.DiskLayout) ([]spec.Device, error) {
	devices, err := want.Devices(boot.Name)
	if err != nil {
		return nil, err
	}
	devices = partitionBootMembers(devices, boot.Name)
	if m.BootMethod == maas.UEFI {
		devices = withEFIPartition(devices, boot.Name)
	}
	if err := checkFit(m, devices); err != nil {
		return nil, err
	}
	if i := indexOf(devices, boot.Name); i < 0 || len(devices[i].Parts) == 0 {
		return nil, fmt.Errorf("the machine boots from %s, on which the layout puts nothing; set bootable_device", boot.Name)
	}
	return devices, nil
}

func indexOf(devices []spec.Device, name string) int {
	return slices.IndexFunc(devices, func(d spec.Device) bool { return d.Name == name })
}

// partitionBootMembers makes room for the boot loader if the whole boot disk is a member. The member then becomes a
// partition that fills the disk. In a RAID, so do the other whole disks. MAAS would do the same unasked.
func partitionBootMembers(devices []spec.Device, boot string) []spec.Device {
	for _, group := range devices {
		if !slices.Contains(group.Members, boot) {
			continue
		}
		for i, member := range group.Members {
			if disk := indexOf(devices, member); disk >= 0 && (member == boot || group.Type == spec.RAID) {
				group.Members[i] = member + "-part1"
				devices[disk].Parts = []spec.Part{{Name: group.Members[i]}}
			}
		}
	}
	return devices
}

// withEFIPartition puts an EFI partition first on the boot disk, unless the layout has one. MAAS would accept a layout
// without it, and the installation would then fail.
func withEFIPartition(devices []spec.Device, boot string) []spec.Device {
	for _, device := range devices {
		if slices.ContainsFunc(device.Parts, func(p spec.Part) bool { return p.Mount == maas.EFIMountPoint }) {
			return devices
		}
	}
	if indexOf(devices, boot) < 0 {
		devices = slices.Insert(devices, 0, spec.Device{Name: boot, Type: spec.Physical})
	}
	disk := &devices[indexOf(devices, boot)]
	efi := spec.Volume{Size: maas.EFISize, Type: maas.EFIFilesystem, Mount: maas.EFIMountPoint}
	disk.Parts = slices.Insert(disk.Parts, 0, spec.Part{Name: boot + "-efi", Volume: efi})
	return devices
}

// checkFit checks that the machine has the physical disks, and that every partition and volume fits.
func checkFit(m maas.Machine, devices []spec.Device) error {
	sizes := map[string]uint64{}
	for _, device := range devices {
		var members []uint64
		for _, member := range device.Members {
			members = append(members, sizes[member])
		}
		switch device.Type {
		case spec.Physical:
			disk, err := findDisk(m, device.Name, maas.Disk{})
			if err != nil {
				return err
			}
			sizes[device.Name] = disk.Size
		case spec.RAID:
			sizes[device.Name] = maas.RAIDSize(device.Level, members)
		}
		free, blockDevices := m.PartitionSpace(sizes[device.Name]), []string{device.Name}
		if device.Type == spec.LVM {
			free, blockDevices = maas.VolumeGroupSize(members), nil
		}
		for _, part := range device.Parts {
			size := maas.Aligned(uint64(part.Size))
			if part.Size == 0 {
				size = max(free, maas.Alignment)
			}
			if size > free {
				return fmt.Errorf("%s (%s) does not fit: %s has only %s left for it",
					part.Name, part.Size, device.Name, humanize.SIWithDigits(float64(free), 3, "B"))
			}
			sizes[part.Name], free = size, free-size
			if device.Type == spec.LVM {
				blockDevices = append(blockDevices, strings.TrimPrefix(part.Name, device.Name+"-"))
			}
		}
		for _, name := range blockDevices {
			if _, err := findDisk(m, name, maas.Disk{}); err == nil && device.Type != spec.Physical {
				return fmt.Errorf("%s is the name of a physical disk; choose another name", name)
			}
		}
	}
	return nil
}
