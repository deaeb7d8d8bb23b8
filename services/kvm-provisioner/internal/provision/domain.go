package provision

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"net"

	"github.com/muster-fleet/muster/internal/backend/hypervisor"
	"github.com/muster-fleet/muster/internal/text/cpuset"
	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/services/kvm-provisioner/spec"
)

// desiredDomain returns the domain that the parameters describe. It leaves out the fields that depend on the VM's
// volumes: Disks, ConsoleLog and Fingerprint.
func desiredDomain(name string, p spec.PresentParams) hypervisor.Domain {
	pinned, _ := cpuset.Parse(p.CPUSet) // the parameters were validated
	domain := hypervisor.Domain{
		Name: name, UUID: hypervisor.UUID(name), Mark: hypervisor.MusterMark,
		CPUs: uint(p.CPU), CPUMode: p.CPUMode, CPUSet: cpuset.Format(pinned), MemoryMiB: inMiB(p.Memory),
		Machine: p.Machine, EFI: p.Firmware == "efi", Loader: p.Loader, VNC: p.VNC,
	}
	if p.RNG.Enabled {
		domain.RNG = hypervisor.RNG{Backend: p.RNG.Backend, Bytes: uint(p.RNG.Bytes), PeriodMS: uint(p.RNG.PeriodMS)}
	}
	for i, nic := range p.NICs {
		domain.NICs = append(domain.NICs, hypervisor.NIC{
			Bridge: nic.Bridge, Network: nic.Network, Model: nic.Model, OpenVSwitch: nic.VirtualPort == "openvswitch",
			MAC: cmp.Or(nic.MAC, stableMAC(name, i)),
		})
	}
	return domain
}

// hardwareOf is like desiredDomain, but adds a disk for each of the plan's disks. Those disks have only a bus.
func hardwareOf(name string, p spec.PresentParams) hypervisor.Domain {
	domain := desiredDomain(name, p)
	for _, disk := range p.Disks {
		domain.Disks = append(domain.Disks, hypervisor.Disk{Bus: disk.Bus})
	}
	return domain
}

// stableMAC derives a locally administered MAC address from a VM's name and a NIC's position. It uses 40 bits of hash.
// QEMU's usual prefix 52:54:00 would leave only 24 bits, which gives 1,000 NICs a 3% chance of a collision. DHCP
// servers store these addresses, so the formula must never change.
func stableMAC(name string, position int) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%s/%d", name, position))
	return net.HardwareAddr(append([]byte{0x52}, sum[:5]...)).String()
}

// inMiB converts a size to MiB, rounding up.
func inMiB(size action.Size) uint { return uint((size + action.MiB - 1) / action.MiB) }

func mebibytes(n uint) action.Size { return action.Size(n) * action.MiB }
