package maassim

import (
	"cmp"
	"net/http"
	"net/url"
	"slices"
	"strconv"

	"github.com/muster-fleet/muster/internal/backend/maas"
)

const (
	diskSize  = 1_920_000_000_000
	alignment = maas.Alignment
	efiSize   = 512 << 20
	// A root partition or volume needs at least minRoot bytes. A root partition must leave bootRoom bytes of the boot
	// disk free.
	minRoot  = 3 << 30
	bootRoom = 1 << 30
)

func (m *machine) findDisks(names []string) {
	if len(names) == 0 {
		names = []string{"sda", "sdb"}
	}
	m.disks, m.bootDisk = nil, 0
	for i, name := range names {
		m.disks = append(m.disks, maas.Disk{ID: m.number*100 + i, Name: name, Type: maas.Physical, Size: diskSize})
	}
	m.layOut(maas.Layout{Type: maas.LayoutFlat}, 0)
}

func (m *machine) restoreDisks(record maas.Machine) {
	m.disks = record.Disks
	m.bootDisk = max(m.disk(strconv.Itoa(record.BootDisk.ID)), 0)
	m.uefi = slices.ContainsFunc(m.disks, maas.Disk.HasEFI)
}

// disk returns the index of the physical disk with the given ID, or -1.
func (m *machine) disk(id string) int {
	return slices.IndexFunc(m.disks, func(d maas.Disk) bool { return d.Type == maas.Physical && strconv.Itoa(d.ID) == id })
}

func (s *MAAS) setBootDisk(r *http.Request, m *machine) response {
	if r.Form.Get("op") != "set_boot_disk" {
		return unrecognised(r)
	}
	return s.writeSetting(m, func() response {
		disk := m.disk(r.PathValue("part"))
		switch {
		case disk < 0:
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
		root = m.disk(form.Get("root_device"))
	}
	switch {
	case m.Status != maas.Ready:
		return text(http.StatusConflict, "Cannot change the storage layout on a machine that is not Ready.")
	case layout.Type != maas.LayoutFlat && layout.Type != maas.LayoutLVM:
		errs.add("storage_layout", notAChoice, layout.Type)
	case root < 0:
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
	bootDisk := m.disks[m.bootDisk].Size
	switch maxVolume := cmp.Or(l.RootSize, bootDisk-efiSize); {
	case l.RootSize > bootDisk-bootRoom:
		errs.add("root_size", tooLarge, bootDisk-bootRoom)
	case l.RootSize != 0 && l.RootSize < minRoot:
		errs.add("root_size", tooSmall, minRoot)
	case l.Type != maas.LayoutLVM || l.VolumeSize == 0:
	case l.VolumeSize > maxVolume:
		errs.add("lv_size", tooLarge, maxVolume)
	case l.VolumeSize < minRoot:
		errs.add("lv_size", tooSmall, minRoot)
	case aligned(l.VolumeSize) > m.partitionSize(l, root)-alignment:
		errs.add("__all__", "There is not enough free space (%.1f GB) on volume group %s.",
			float64(l.VolumeSize)/1e9, cmp.Or(l.VolumeGroup, "vgroot"))
	}
}

func aligned(size uint64) uint64 { return size / alignment * alignment }

// partitionSize returns the size of the root partition, which by default fills its disk.
func (m *machine) partitionSize(l maas.Layout, root int) uint64 {
	free := m.disks[root].Size - 2*alignment
	if m.uefi && root == m.bootDisk {
		free -= efiSize
	}
	return aligned(cmp.Or(l.RootSize, free))
}

// layOut applies a storage layout. It builds a new slice of disks, so that records returned earlier do not change.
func (m *machine) layOut(l maas.Layout, root int) {
	var disks []maas.Disk
	for _, d := range m.disks {
		if d.Type == maas.Physical {
			d.PartitionTable, d.Partitions = "", []maas.Partition{}
			disks = append(disks, d)
		}
	}
	filesystem := maas.Filesystem{Type: "ext4", MountPoint: "/"}
	partition := maas.Partition{Size: m.partitionSize(l, root), Filesystem: filesystem}
	if l.Type == maas.LayoutLVM {
		partition.Filesystem = maas.Filesystem{Type: maas.PhysicalVolume}
		disks = append(disks, maas.Disk{
			ID: m.number*100 + len(disks), Name: cmp.Or(l.VolumeGroup, "vgroot") + "-" + cmp.Or(l.VolumeName, "lvroot"),
			Type: "virtual", Size: cmp.Or(aligned(l.VolumeSize), partition.Size-alignment), Filesystem: filesystem,
		})
	}
	disks[m.bootDisk].PartitionTable, disks[root].PartitionTable = "GPT", "GPT"
	if m.uefi {
		efi := maas.Filesystem{Type: "fat32", MountPoint: maas.EFIMountPoint}
		disks[m.bootDisk].Partitions = []maas.Partition{{Size: efiSize, Filesystem: efi}}
	}
	disks[root].Partitions = append(disks[root].Partitions, partition)
	m.disks = disks
}
