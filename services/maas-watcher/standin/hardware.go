package standin

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/muster-fleet/muster/internal/backend/maas"
	"github.com/muster-fleet/muster/internal/backend/maas/maassim"
	"github.com/muster-fleet/muster/internal/service/simsite"
	"github.com/muster-fleet/muster/services/maas-watcher/spec"
)

// hardware returns the interfaces, subnets and disks that the host's maas.configure stages need.
func hardware(h *simsite.Host) maassim.Hardware {
	has, created := maassim.Hardware{DiskSize: maassim.DefaultDiskSize}, map[string]bool{}
	for _, stage := range h.Stages {
		if stage.Action == spec.Configure.Name {
			params, _ := spec.Configure.Decode(h.Params(stage)) // the plan was validated
			addNetwork(&has, params.Interfaces, created)
			addDisks(&has, params.DiskLayout)
		}
	}
	return has
}

// addNetwork puts all ports and subnets on one fabric. created collects the names that are taken, so that a later stage
// can build on an earlier stage's interfaces.
func addNetwork(has *maassim.Hardware, interfaces spec.Stack, created map[string]bool) {
	subnetNamed := func(name string) maas.Subnet { return maas.Subnet{Name: name, CIDR: name} }
	for _, label := range slices.Sorted(maps.Keys(interfaces)) {
		nic := interfaces[label]
		created[nic.Name] = true
		subnet := subnetNamed(cmp.Or(nic.Subnet, label))
		if subnet.Gateway = nic.Gateway; nic.Subnet == "" {
			subnet.VLAN.ID = nic.VLAN
		}
		switch {
		case !nic.IsVirtual():
			has.Ports = append(has.Ports, maassim.Port{MAC: nic.MAC, Subnet: subnet})
		case nic.Subnet != "":
			has.Subnets = append(has.Subnets, subnet)
		}
		for _, parent := range nic.Parents {
			if _, listed := interfaces[parent]; !listed && !created[parent] {
				has.Ports, created[parent] = append(has.Ports, maassim.Port{Name: parent, Subnet: subnetNamed(parent)}), true
			}
		}
	}
	for _, label := range interfaces.Order() {
		switch nic, name := interfaces[label], interfaces.Subnet(label); {
		case nic.Type != spec.Tagged:
		case name == "":
			has.Tags = append(has.Tags, nic.VID)
		default:
			for i := range has.Subnets {
				if has.Subnets[i].Name == name {
					has.Subnets[i].VLAN.Tag = cmp.Or(nic.VID, 1)
				}
			}
		}
	}
}

// addDisks adds the disks that a layout names, with the boot disk first. Each is large enough for the whole layout.
func addDisks(has *maassim.Hardware, layout spec.DiskLayout) {
	names, total := []string{layout.BootableDevice, layout.RootDevice}, uint64(layout.RootSize)+uint64(layout.VolumeSize)
	if len(layout.Disk) > 0 {
		const boot = "bootdisk"            // only a flat or lvm layout that names no disk uses it
		devices, _ := layout.Devices(boot) // the plan was validated
		for _, device := range devices {
			if device.Type == spec.Physical {
				names = append(names, device.Name)
			}
			for _, part := range device.Parts {
				total += uint64(part.Size)
			}
		}
		if i := slices.Index(names, boot); i >= 0 && layout.BootableDevice == "" {
			names[0] = boot
		}
		has.UEFI = true // with an EFI partition, any disk can be the boot disk
	}
	has.DiskSize = max(has.DiskSize, 2*total)
	for _, name := range names {
		if name = strings.TrimPrefix(name, "/dev/"); name != "" && !slices.Contains(has.Disks, name) {
			has.Disks = append(has.Disks, name)
		}
	}
}
