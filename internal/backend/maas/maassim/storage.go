package maassim

import (
	"cmp"
	"net/http"
	"net/url"
	"slices"
	"strconv"

	"github.com/muster-fleet/muster/internal/backend/maas"
)

// DefaultDiskSize is the size of a disk, in bytes, unless Hardware gives another.
const DefaultDiskSize = 1_920_000_000_000

const (
	alignment = maas.Alignment
	// A root partition or volume needs at least minRoot bytes. A root partition must leave bootRoom bytes of the boot
	// disk free.
	minRoot  = 3 << 30
	bootRoom = 1 << 30
)

func (m *machine) findDisks(h Hardware) {
	if len(h.Disks) == 0 {
		h.Disks = []string{"sda", "sdb"}
	}
	m.disks, m.BootMethod = nil, bootMethod(h.UEFI)
	for i, name := range h.Disks {
		m.disks = append(m.disks, maas.Disk{
			ID: m.number*100 + i, Name: name, Type: maas.Physical, Size: cmp.Or(h.DiskSize, DefaultDiskSize),
		})
	}
	m.bootDisk = m.disks[0].ID
	m.layOut(maas.Layout{Type: maas.LayoutFlat}, m.bootDisk)
}

func bootMethod(uefi bool) string {
	if uefi {
		return maas.UEFI
	}
	return "pxe"
}

func (m *machine) restoreDisks(record maas.Machine) {
	m.disks, m.groups = nil, nil
	for _, disk := range record.Disks {
		m.disks = append(m.disks, m.showDisk(disk))
	}
	m.bootDisk = cmp.Or(record.BootDisk.ID, m.disks[0].ID)
	m.BootMethod = bootMethod(slices.ContainsFunc(m.disks, maas.Disk.HasEFI))
}

// physicalDisk returns the ID of the physical disk whose ID is given as text, or 0 if there is none.
func (m *machine) physicalDisk(given string) int {
	id, _ := strconv.Atoi(given)
	if disk := m.blockDevice(id); disk == nil || disk.Type != maas.Physical {
		return 0
	}
	return id
}

func (s *MAAS) setBootDisk(r *http.Request, m *machine) response {
	return s.writeSetting(m, func() response {
		disk := m.physicalDisk(r.PathValue("part"))
		switch {
		case disk == 0:
			return text(http.StatusNotFound, "No BlockDevice matches the given query.")
		case m.Status != maas.Ready:
			return text(http.StatusConflict, "Cannot set as boot disk because the machine is not Ready.")
		}
		m.bootDisk = disk
		return text(http.StatusOK, "OK")
	})
}

func (s *MAAS) setLayout(m *machine, form url.Values) response {
	layout := maas.Layout{Type: form.Get("storage_layout"), VolumeGroup: form.Get("vg_name"), VolumeName: form.Get("lv_name")}
	layout.RootSize, _ = strconv.ParseUint(form.Get("root_size"), 10, 64)
	layout.VolumeSize, _ = strconv.ParseUint(form.Get("lv_size"), 10, 64)
	root, errs := m.bootDisk, formErrors{}
	if form.Has("root_device") {
		root = m.physicalDisk(form.Get("root_device"))
	}
	switch {
	case m.Status != maas.Ready:
		return text(http.StatusConflict, "Cannot change the storage layout on a machine that is not Ready.")
	case layout.Type == "custom": // MAAS's own, which needs a commissioning script
		return text(http.StatusBadRequest,
			"Failed to configure storage layout 'custom': No custom storage layout configuration found")
	case !slices.Contains([]string{maas.LayoutFlat, maas.LayoutLVM, maas.LayoutBlank}, layout.Type):
		errs.add("storage_layout", notAChoice, layout.Type)
	case root == 0:
		errs.add("root_device", notAChoice, form.Get("root_device"))
	default:
		m.checkSizes(layout, root, errs)
	}
	if len(errs) > 0 {
		return errs.response()
	}
	m.layOut(layout, root)
	return s.show(m)
}

func (m *machine) checkSizes(l maas.Layout, root int, errs formErrors) {
	const tooSmall, tooLarge = "Size is too small. Minimum size is %d.", "Size is too large. Maximum size is %d."
	bootDisk := m.blockDevice(m.bootDisk).Size
	switch maxVolume := cmp.Or(l.RootSize, bootDisk-maas.EFISize); {
	case l.RootSize > bootDisk-bootRoom:
		errs.add("root_size", tooLarge, bootDisk-bootRoom)
	case l.RootSize != 0 && l.RootSize < minRoot:
		errs.add("root_size", tooSmall, minRoot)
	case l.Type != maas.LayoutLVM || l.VolumeSize == 0:
	case l.VolumeSize > maxVolume:
		errs.add("lv_size", tooLarge, maxVolume)
	case l.VolumeSize < minRoot:
		errs.add("lv_size", tooSmall, minRoot)
	case maas.Aligned(l.VolumeSize) > m.partitionSize(l, root)-alignment:
		errs.add("__all__", "There is not enough free space (%.1f GB) on volume group %s.",
			float64(l.VolumeSize)/1e9, cmp.Or(l.VolumeGroup, "vgroot"))
	}
}

// partitionSize returns the size of the root partition, which by default fills its disk.
func (m *machine) partitionSize(l maas.Layout, root int) uint64 {
	free := m.PartitionSpace(m.blockDevice(root).Size)
	if m.BootMethod == maas.UEFI && root == m.bootDisk {
		free -= maas.EFISize
	}
	return maas.Aligned(cmp.Or(l.RootSize, free))
}

// layOut replaces all storage settings with a layout. root is the ID of the disk for the root partition.
func (m *machine) layOut(l maas.Layout, root int) {
	m.disks, m.groups = slices.DeleteFunc(m.disks, func(d maas.Disk) bool { return d.Type != maas.Physical }), nil
	for i := range m.disks {
		m.disks[i].PartitionTable, m.disks[i].Partitions, m.disks[i].Filesystem = "", nil, maas.Filesystem{}
	}
	if l.Type == maas.LayoutBlank {
		return
	}
	m.blockDevice(m.bootDisk).PartitionTable = "GPT"
	if m.BootMethod == maas.UEFI {
		efi := maas.Filesystem{Type: maas.EFIFilesystem, MountPoint: maas.EFIMountPoint}
		m.addPartition(m.blockDevice(m.bootDisk), maas.Partition{Size: maas.EFISize, Bootable: true, Filesystem: efi})
	}
	device := m.addPartition(m.blockDevice(root), maas.Partition{Size: m.partitionSize(l, root)})
	if l.Type == maas.LayoutLVM {
		g := m.addGroup(cmp.Or(l.VolumeGroup, "vgroot"), "", []maas.Device{device})
		size := cmp.Or(maas.Aligned(l.VolumeSize), m.freeInGroup(g))
		device = m.addVirtualDisk(g, g.name+"-"+cmp.Or(l.VolumeName, "lvroot"), size)
	}
	filesystem, _ := m.contents(device)
	*filesystem = maas.Filesystem{Type: "ext4", MountPoint: "/"}
}
