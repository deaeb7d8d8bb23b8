package maassim

import (
	"cmp"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/muster-fleet/muster/internal/backend/maas"
)

// group is a RAID or a volume group.
type group struct {
	id   int
	name string
	// level is empty for a volume group.
	level   string
	members []maas.Device
	// provides holds the IDs of a RAID's block device, or of a volume group's volumes.
	provides []int
}

// minRAIDMembers gives the fewest members for each level.
var minRAIDMembers = map[string]int{"raid-0": 2, "raid-1": 2, "raid-5": 3, "raid-6": 4, "raid-10": 3}

const nameTaken = "Block device with this Node config and Name already exists."

// hasBlockDevice reports whether a name is taken. MAAS stores a volume's name without its group's, so two groups cannot
// have volumes of one name.
func (m *machine) hasBlockDevice(name string) bool {
	return slices.ContainsFunc(m.disks, func(d maas.Disk) bool {
		for _, g := range m.groups {
			if g.level == "" && slices.Contains(g.provides, d.ID) {
				return d.Name == g.name+"-"+name
			}
		}
		return d.Name == name
	})
}

// freeMembers returns the devices that a form lists by ID, or block devices by name. Each must be unused.
func (m *machine) freeMembers(form url.Values, errs formErrors) (members []maas.Device) {
	all := m.devices()
	for _, field := range []string{"block_devices", "partitions"} {
		for _, given := range form[field] {
			i := slices.IndexFunc(all, func(d maas.Device) bool {
				filesystem, _ := m.contents(d)
				disk := m.blockDevice(d.Disk)
				if field == "partitions" {
					return filesystem.Type == "" && d.Partition != 0 && strconv.Itoa(d.Partition) == given
				}
				return filesystem.Type == "" && disk.PartitionTable == "" && (strconv.Itoa(d.Disk) == given || disk.Name == given)
			})
			if i < 0 {
				errs.add(field, notAChoice, given)
				break
			}
			members = append(members, all[i])
		}
	}
	return members
}

// addGroup creates a RAID or a volume group. Like MAAS, it puts a partition on the boot disk if that is a member, and then
// also on a RAID's other whole disks.
func (m *machine) addGroup(name, level string, members []maas.Device) *group {
	g, fstype := &group{id: m.newID(), name: name, level: level}, maas.PhysicalVolume
	if level != "" {
		fstype = maas.RAIDMember
	}
	boot := maas.Device{Disk: m.bootDisk}
	for _, d := range members {
		if d == boot || d.Partition == 0 && level != "" && slices.Contains(members, boot) {
			disk := m.blockDevice(d.Disk)
			d = m.addPartition(disk, maas.Partition{Size: m.freeSpace(*disk)})
		}
		filesystem, _ := m.contents(d)
		filesystem.Type, g.members = fstype, append(g.members, d)
	}
	m.groups = append(m.groups, g)
	return g
}

func (m *machine) addVirtualDisk(g *group, name string, size uint64) maas.Device {
	id := m.newID()
	m.disks, g.provides = append(m.disks, maas.Disk{ID: id, Name: name, Type: virtual, Size: size}), append(g.provides, id)
	return maas.Device{Disk: id}
}

func (m *machine) memberSizes(g *group) (sizes []uint64) {
	for _, d := range g.members {
		_, size := m.contents(d)
		sizes = append(sizes, size)
	}
	return sizes
}

func (m *machine) createRAID(r *http.Request) response {
	name, level, errs := r.Form.Get("name"), r.Form.Get("level"), formErrors{}
	members := m.freeMembers(r.Form, errs)
	number, _ := strconv.Atoi(strings.TrimPrefix(level, "raid-"))
	switch {
	case minRAIDMembers[level] == 0:
		errs.add("level", notAChoice, level)
	case len(errs) > 0:
	case len(members) < minRAIDMembers[level]:
		errs.add("__all__", "RAID level %d must have at least %d raid devices and any number of spares.",
			number, minRAIDMembers[level])
	case m.hasBlockDevice(name):
		errs.add("__all__", nameTaken)
	default:
		g := m.addGroup(name, level, members)
		m.addVirtualDisk(g, name, maas.RAIDSize(number, m.memberSizes(g)))
		return ok(m.showGroup(g))
	}
	return errs.response()
}

func (m *machine) createVolumeGroup(r *http.Request) response {
	errs := formErrors{}
	members := m.freeMembers(r.Form, errs)
	if len(errs)+len(members) == 0 {
		errs.add("__all__", "At least one valid block device or partition is required.")
	}
	if len(errs) > 0 {
		return errs.response()
	}
	return ok(m.showGroup(m.addGroup(r.Form.Get("name"), "", members)))
}

func (m *machine) freeInGroup(g *group) uint64 {
	free := maas.VolumeGroupSize(m.memberSizes(g))
	for _, id := range g.provides {
		free -= min(m.blockDevice(id).Size, free)
	}
	return free
}

// onGroup finds the RAID or the volume group that a request's path names.
func onGroup(apply func(*machine, *group, *http.Request) response) storageWrite {
	return func(m *machine, r *http.Request) response {
		i := slices.IndexFunc(m.groups, func(g *group) bool { return strconv.Itoa(g.id) == r.PathValue("part") })
		switch {
		case i < 0:
			return text(http.StatusNotFound, "")
		case len(m.groups[i].members) == 0: // its only member was deleted
			return text(http.StatusInternalServerError, "'NoneType' object has no attribute 'system_id'")
		}
		return apply(m, m.groups[i], r)
	}
}

func (m *machine) operateVolumeGroup(g *group, r *http.Request) response {
	switch r.Form.Get("op") {
	case "create_logical_volume":
		return m.createVolume(g, r.Form)
	case "delete_logical_volume":
		if id, _ := strconv.Atoi(r.Form.Get("id")); slices.Contains(g.provides, id) {
			m.removeBlockDevice(id)
		}
		return text(http.StatusNoContent, "")
	}
	return unrecognised(r)
}

func (m *machine) createVolume(g *group, form url.Values) response {
	name, free := form.Get("name"), m.freeInGroup(g)
	size, errs := parseSize(form, free, free)
	switch {
	case free < alignment:
		errs = formErrors{"__all__": {fmt.Sprintf(
			"Volume group (%s) cannot hold any more logical volumes, because it doesn't have enough free space.", g.name)}}
	case len(errs) > 0:
	case m.hasBlockDevice(name):
		errs = formErrors{"__all__": {nameTaken}}
	default:
		return m.showDevice(m.addVirtualDisk(g, g.name+"-"+name, size))
	}
	return errs.response()
}

// deleteGroup deletes a RAID, even if it is in use, or a volume group that has no volumes.
func (m *machine) deleteGroup(g *group, _ *http.Request) response {
	if g.level == "" && len(g.provides) > 0 {
		return text(http.StatusBadRequest, "This volume group has logical volumes; it cannot be deleted.")
	}
	for _, d := range g.members {
		filesystem, _ := m.contents(d)
		*filesystem = maas.Filesystem{}
	}
	for _, id := range slices.Clone(g.provides) {
		m.removeBlockDevice(id)
	}
	m.groups = slices.DeleteFunc(m.groups, func(other *group) bool { return other == g })
	return text(http.StatusNoContent, "")
}

// showGroup returns a maas.RAID or a maas.VolumeGroup.
func (m *machine) showGroup(g *group) any {
	members, provided := []maas.Member{}, []maas.Member{}
	for _, d := range g.members {
		member := maas.Member{ID: cmp.Or(d.Partition, d.Disk), Type: m.blockDevice(d.Disk).Type}
		if d.Partition != 0 {
			member.Type, member.Disk = maas.TypePartition, d.Disk
		}
		members = append(members, member)
	}
	for _, id := range g.provides {
		provided = append(provided, maas.Member{ID: id, Type: virtual})
	}
	if g.level == "" {
		return maas.VolumeGroup{ID: g.id, Name: g.name, Free: m.freeInGroup(g), Members: members, Volumes: provided}
	}
	return maas.RAID{ID: g.id, Name: g.name, Level: g.level, Members: members, Device: cmp.Or(provided...)}
}

// listGroups returns a handler that lists the RAIDs, or else the volume groups.
func listGroups(raids bool) func(*http.Request, *machine) response {
	return func(_ *http.Request, m *machine) response {
		list := []any{}
		for _, g := range m.groups {
			if (g.level != "") == raids && len(g.members) > 0 {
				list = append(list, m.showGroup(g))
			}
		}
		return ok(list)
	}
}
