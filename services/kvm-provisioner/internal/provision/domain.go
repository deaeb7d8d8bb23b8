package provision

import (
	"crypto/sha256"
	"fmt"
	"net"
	"slices"

	"github.com/google/uuid"

	"github.com/muster-fleet/muster/internal/hypervisor"
	"github.com/muster-fleet/muster/pkg/action"
)

// What is derived here is stored on hypervisors and in DHCP servers, and must never change.
const mark = "muster"

var uuidSpace = uuid.NewSHA1(uuid.NameSpaceURL, []byte("https://github.com/muster-fleet/muster/vm"))

// maxName leaves room in a file name for what volumeName adds.
const maxName = 200

// volumeName is unambiguous, since a disk's name has no dots.
func volumeName(vm, disk, extension string) string {
	return "muster." + vm + "." + disk + "." + extension
}

// describe returns the domain that the parameters ask for, without its disks.
func describe(name string, p action.VMPresentParams) hypervisor.Domain {
	domain := hypervisor.Domain{
		Name: name, UUID: uuid.NewSHA1(uuidSpace, []byte(name)).String(), Mark: mark,
		CPUs: uint(p.CPU), MemoryMiB: uint((p.Memory + action.MiB - 1) / action.MiB),
	}
	for i, nic := range p.NICs {
		if nic.MAC == "" {
			nic.MAC = stableMAC(name, i)
		}
		domain.NICs = append(domain.NICs, hypervisor.NIC(nic))
	}
	return domain
}

// stableMAC is a locally administered address with 40 bits of hash. With the 24 that QEMU's 52:54:00 leaves,
// a site of 1,000 NICs would have a 3% chance of two alike.
func stableMAC(name string, position int) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%s/%d", name, position))
	return net.HardwareAddr(append([]byte{0x52}, sum[:5]...)).String()
}

func memoryOf(d hypervisor.Domain) action.Size { return action.Size(d.MemoryMiB) * action.MiB }

// remarks says where a domain differs from the plan. muster changes none of it.
func (l look) remarks(has hypervisor.Domain) (remarks []string) {
	wants := describe(l.task.Target, l.params)
	if has.Mark != mark {
		remarks = append(remarks, "not made by muster")
	}
	if has.CPUs != wants.CPUs {
		remarks = append(remarks, fmt.Sprintf("has %d vCPU, not %d", has.CPUs, wants.CPUs))
	}
	if has.MemoryMiB != wants.MemoryMiB {
		remarks = append(remarks, fmt.Sprintf("has %s of memory, not %s", memoryOf(has), memoryOf(wants)))
	}
	writable := slices.DeleteFunc(slices.Clone(has.Disks), func(d hypervisor.Disk) bool { return d.ReadOnly })
	if len(writable) != len(l.params.Disks) {
		remarks = append(remarks, fmt.Sprintf("its disks number %d, not %d", len(writable), len(l.params.Disks)))
	}
	if got, want := attachments(has), attachments(wants); !slices.Equal(got, want) {
		remarks = append(remarks, fmt.Sprintf("has NICs on %v, not %v", got, want))
	}
	return remarks
}

func attachments(d hypervisor.Domain) (names []string) {
	for _, nic := range d.NICs {
		names = append(names, nic.Bridge+nic.Network)
	}
	return names
}
