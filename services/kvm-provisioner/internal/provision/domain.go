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

// describe returns the domain that the parameters ask for, without what depends on its volumes.
func describe(name string, p spec.PresentParams) hypervisor.Domain {
	pinned, _ := cpuset.Parse(p.CPUSet) // it was validated
	domain := hypervisor.Domain{
		Name: name, UUID: hypervisor.UUID(name), Mark: hypervisor.Made,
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

// stableMAC is a locally administered address with 40 bits of hash. With the 24 that QEMU's 52:54:00 leaves,
// a site of 1,000 NICs would have a 3% chance of two alike. It is stored in DHCP servers, and must never change.
func stableMAC(name string, position int) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%s/%d", name, position))
	return net.HardwareAddr(append([]byte{0x52}, sum[:5]...)).String()
}

// inMiB rounds up.
func inMiB(size action.Size) uint { return uint((size + action.MiB - 1) / action.MiB) }

func mebibytes(n uint) action.Size { return action.Size(n) * action.MiB }
