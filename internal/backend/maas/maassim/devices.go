package maassim

import (
	"cmp"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/muster-fleet/muster/internal/backend/maas"
)

// This file serves the calls on a single block device or partition.

const virtual = "virtual"

var filesystems = []string{"ext2", "ext4", "xfs", "fat32", "vfat", "swap", "ramfs", "tmpfs", "btrfs", "zfsroot"}

// storageWrite is a write to a machine's storage settings.
type storageWrite func(*machine, *http.Request) response

// writeStorage makes a handler that allows a write only while the machine is Ready. what names the write in a refusal.
func (s *MAAS) writeStorage(what string, apply storageWrite) func(*http.Request) response {
	return s.withMachine(func(r *http.Request, m *machine) response {
		return s.writeSetting(m, func() response {
			if m.Status != maas.Ready {
				return text(http.StatusConflict, "Cannot %s because the node is not Ready.", what)
			}
			return apply(m, r)
		})
	})
}

func (s *MAAS) operateBlockDevice(r *http.Request) response {
	if r.Form.Get("op") == "set_boot_disk" {
		return s.withMachine(s.setBootDisk)(r)
	}
	return s.writeStorage("change block device", onDevice((*machine).formatOrMount))(r)
}

// onDevice finds the block device or the partition that a request's path names.
func onDevice(apply func(*machine, maas.Device, *http.Request) response) storageWrite {
	return func(m *machine, r *http.Request) response {
		var d maas.Device
		d.Disk, _ = strconv.Atoi(r.PathValue("part"))
		d.Partition, _ = strconv.Atoi(r.PathValue("partition"))
		if filesystem, _ := m.contents(d); filesystem == nil {
			return text(http.StatusNotFound, "")
		}
		return apply(m, d, r)
	}
}

func (m *machine) blockDevice(id int) *maas.Disk {
	if i := slices.IndexFunc(m.disks, func(d maas.Disk) bool { return d.ID == id }); i >= 0 {
		return &m.disks[i]
	}
	return nil
}

// contents returns a device's file system and size. The file system is nil if there is no such device.
func (m *machine) contents(d maas.Device) (*maas.Filesystem, uint64) {
	disk := m.blockDevice(d.Disk)
	if disk == nil {
		return nil, 0
	}
	if d.Partition == 0 {
		return &disk.Filesystem, disk.Size
	}
	for i, p := range disk.Partitions {
		if p.ID == d.Partition {
			return &disk.Partitions[i].Filesystem, p.Size
		}
	}
	return nil, 0
}

// devices lists all block devices and partitions.
func (m *machine) devices() (all []maas.Device) {
	for _, disk := range m.disks {
		all = append(all, maas.Device{Disk: disk.ID})
		for _, p := range disk.Partitions {
			all = append(all, maas.Device{Disk: disk.ID, Partition: p.ID})
		}
	}
	return all
}

// freeSpace returns what a disk has left for partitions.
func (m *machine) freeSpace(disk maas.Disk) uint64 {
	if disk.Filesystem.Type != "" {
		return 0
	}
	free := m.PartitionSpace(disk.Size)
	for _, p := range disk.Partitions {
		free -= min(p.Size, free)
	}
	return free
}

// showDisk returns a copy that later writes do not change.
func (m *machine) showDisk(disk maas.Disk) maas.Disk {
	disk.Free, disk.Partitions = m.freeSpace(disk), append([]maas.Partition{}, disk.Partitions...)
	return disk
}

func (m *machine) showDevice(d maas.Device) response {
	disk := m.showDisk(*m.blockDevice(d.Disk))
	if i := slices.IndexFunc(disk.Partitions, func(p maas.Partition) bool { return p.ID == d.Partition }); i >= 0 {
		return ok(disk.Partitions[i])
	}
	return ok(disk)
}

// parseSize reads the field size, whose units are powers of 1000. Without the field, the size is fallback.
func parseSize(form url.Values, fallback, limit uint64) (uint64, formErrors) {
	if form.Get("size") == "" {
		return fallback, nil
	}
	errs := formErrors{}
	size, err := humanize.ParseBytes(form.Get("size"))
	switch {
	case err != nil:
		errs.add("size", "Enter a valid value.")
	case size < alignment:
		errs.add("size", "Ensure this value is greater than or equal to %d.", alignment)
	case size > limit:
		errs.add("size", "Ensure this value is less than or equal to %d.", limit)
	}
	return maas.Aligned(size), errs
}

func (m *machine) createPartition(d maas.Device, r *http.Request) response {
	disk := m.blockDevice(d.Disk)
	free := m.freeSpace(*disk)
	size, errs := parseSize(r.Form, free, disk.Size)
	switch {
	case len(errs) > 0:
		return errs.response()
	case size > free || size == 0:
		return formErrors{"size": {"Partition cannot be saved; not enough free space on the block device."}}.response()
	}
	return m.showDevice(m.addPartition(disk, maas.Partition{Size: size, Bootable: r.Form.Get("bootable") == "true"}))
}

func (m *machine) addPartition(disk *maas.Disk, p maas.Partition) maas.Device {
	p.ID = m.newID()
	disk.PartitionTable, disk.Partitions = "GPT", append(disk.Partitions, p)
	return maas.Device{Disk: disk.ID, Partition: p.ID}
}

// deleteDevice deletes a partition or a block device. Like MAAS, it deletes even a physical disk.
func (m *machine) deleteDevice(d maas.Device, _ *http.Request) response {
	disk := m.blockDevice(d.Disk)
	switch filesystem, _ := m.contents(d); {
	case d.Partition == 0:
		m.removeBlockDevice(d.Disk)
	case filesystem.Type == maas.RAIDMember:
		return text(http.StatusBadRequest, "Cannot delete partition because its part of a RAID.")
	case filesystem.Type == maas.PhysicalVolume:
		return text(http.StatusBadRequest, "Cannot delete partition because its part of a volume group.")
	default:
		disk.Partitions = slices.DeleteFunc(disk.Partitions, func(p maas.Partition) bool { return p.ID == d.Partition })
	}
	return text(http.StatusNoContent, "")
}

func (m *machine) removeBlockDevice(id int) {
	m.disks = slices.DeleteFunc(m.disks, func(d maas.Disk) bool { return d.ID == id })
	for _, g := range m.groups {
		g.members = slices.DeleteFunc(g.members, func(d maas.Device) bool { return d.Disk == id })
		g.provides = slices.DeleteFunc(g.provides, func(other int) bool { return other == id })
	}
}

func (m *machine) formatOrMount(d maas.Device, r *http.Request) response {
	switch r.Form.Get("op") {
	case "format":
		return m.format(d, r.Form.Get("fstype"))
	case "mount":
		return m.mount(d, r.Form.Get("mount_point"))
	}
	return unrecognised(r)
}

func isMember(f *maas.Filesystem) bool {
	return f.Type == maas.RAIDMember || f.Type == maas.PhysicalVolume
}

func (m *machine) format(d maas.Device, fstype string) response {
	filesystem, _ := m.contents(d)
	errs, kind := formErrors{}, "block device"
	if d.Partition != 0 {
		kind = "partition"
	}
	switch {
	case !slices.Contains(filesystems, fstype):
		errs.add("fstype", notAChoice, fstype)
	case d.Partition == 0 && m.blockDevice(d.Disk).PartitionTable != "":
		errs.add("__all__", "Cannot format block device with a partition table.")
	case isMember(filesystem):
		return text(http.StatusBadRequest, "Cannot format a %s that has a filesystem type of %s.", kind, filesystem.Type)
	default:
		*filesystem = maas.Filesystem{Type: fstype}
		return m.showDevice(d)
	}
	return errs.response()
}

func (m *machine) mount(d maas.Device, at string) response {
	filesystem, _ := m.contents(d)
	errs := formErrors{}
	switch holder := m.mountedAt(at); {
	case filesystem.Type == "":
		errs.add("__all__", "Cannot mount an unformatted partition or block device.")
	case isMember(filesystem):
		errs.add("__all__", "Filesystem is part of a filesystem group, and cannot be mounted.")
	case filesystem.Type == "swap":
		at = "none"
	case !strings.HasPrefix(at, "/"):
		errs.add("mount_point", "Enter a valid value.")
	case cmp.Or(holder, d) != d:
		errs.add("__all__", "Another filesystem is already mounted at %s.", at)
	}
	if len(errs) > 0 {
		return errs.response()
	}
	filesystem.MountPoint = at
	return m.showDevice(d)
}

// mountedAt returns the device that has a mount point, or a zero Device.
func (m *machine) mountedAt(point string) maas.Device {
	for _, d := range m.devices() {
		if filesystem, _ := m.contents(d); filesystem.MountPoint == point {
			return d
		}
	}
	return maas.Device{}
}
