package maassim

import (
	"cmp"
	"net/http"
	"net/url"
	"slices"
	"strconv"

	"github.com/muster-fleet/muster/internal/maas"
)

const (
	diskSize  = 1_920_000_000_000
	alignment = 4 << 20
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

// disk finds a physical disk by its id.
func (m *machine) disk(id string) int {
	return slices.IndexFunc(m.disks, func(d maas.Disk) bool { return d.Type == maas.Physical && strconv.Itoa(d.ID) == id })
}

func (s *MAAS) setBootDisk(r *http.Request, m *machine) answer {
	if r.Form.Get("op") != "set_boot_disk" {
		return unrecognised(r)
	}
	return s.setting(m, func() answer {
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

func (s *MAAS) setLayout(m *machine, form url.Values) answer {
	layout := maas.Layout{Type: form.Get("storage_layout"), VolumeGroup: form.Get("vg_name"), VolumeName: form.Get("lv_name")}
	layout.RootSize, _ = strconv.ParseUint(form.Get("root_size"), 10, 64)
	layout.VolumeSize, _ = strconv.ParseUint(form.Get("lv_size"), 10, 64)
	root, wrong := m.bootDisk, complaints{}
	if form.Has("root_device") {
		root = m.disk(form.Get("root_device"))
	}
	switch {
	case m.Status != maas.Ready:
		return text(http.StatusConflict, "Cannot change the storage layout on a machine that is not Ready.")
	case layout.Type != maas.LayoutFlat && layout.Type != maas.LayoutLVM:
		wrong.add("storage_layout", notAChoice, layout.Type)
	case root < 0:
		wrong.add("root_device", notAChoice, form.Get("root_device"))
	case layout.RootSize > diskSize:
		wrong.add("root_size", "Size is too large. Maximum size is %d.", diskSize)
	default:
		m.layOut(layout, root)
		return s.show(m)
	}
	return wrong.answer()
}

// layOut builds the disks anew, so that a record that was shown before does not change.
func (m *machine) layOut(l maas.Layout, root int) {
	var disks []maas.Disk
	for _, d := range m.disks {
		if d.Type == maas.Physical {
			d.PartitionTable, d.Partitions = "", []maas.Partition{}
			disks = append(disks, d)
		}
	}
	filesystem := maas.Filesystem{Type: "ext4", MountPoint: "/"}
	partition := maas.Partition{Size: cmp.Or(l.RootSize, diskSize-2*alignment) / alignment * alignment, Filesystem: filesystem}
	if l.Type == maas.LayoutLVM {
		partition.Filesystem = maas.Filesystem{Type: maas.PhysicalVolume}
		disks = append(disks, maas.Disk{
			ID: m.number*100 + len(disks), Name: cmp.Or(l.VolumeGroup, "vgroot") + "-" + cmp.Or(l.VolumeName, "lvroot"),
			Type: "virtual", Size: cmp.Or(l.VolumeSize, partition.Size-alignment), Filesystem: filesystem,
		})
	}
	disks[m.bootDisk].PartitionTable, disks[root].PartitionTable = "GPT", "GPT"
	disks[root].Partitions = []maas.Partition{partition}
	m.disks = disks
}
