package provision

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/muster-fleet/muster/internal/backend/hypervisor"
	"github.com/muster-fleet/muster/internal/text/cpuset"
	"github.com/muster-fleet/muster/pkg/worker"
)

const fitAdvice = "(check_fit: false would try all the same)"

// fit reads the hypervisor's resources, once in a try, and refuses a domain that needs more.
func (b build) fit(ctx context.Context, d hypervisor.Domain) error {
	if b.resources != nil {
		return nil
	}
	has, err := b.conn.Resources(ctx, b.Pool)
	if err != nil {
		return err
	}
	if b.params.CheckFit {
		if lacks := lacking(has, d); lacks != nil {
			return worker.Fail(reasonDoesNotFit, "%s has %s %s", b.host, strings.Join(lacks, "; "), fitAdvice)
		}
		if err := b.fitStage(ctx, has.MemoryMiB); err != nil {
			return err
		}
	}
	b.resources = &has
	return nil
}

// lacking weighs a domain by itself.
func lacking(has hypervisor.Resources, d hypervisor.Domain) (lacks []string) {
	note := func(lacking bool, format string, args ...any) {
		if lacking {
			lacks = append(lacks, fmt.Sprintf(format, args...))
		}
	}
	note(int(d.CPUs) > len(has.CPUs), "%d CPUs, not %d", len(has.CPUs), d.CPUs)
	note(d.MemoryMiB > has.MemoryMiB, "%s of memory, not %s", mebibytes(has.MemoryMiB), mebibytes(d.MemoryMiB))
	pinned, _ := cpuset.Parse(d.CPUSet) // it was validated
	offline := slices.DeleteFunc(pinned, func(cpu int) bool { return slices.Contains(has.CPUs, cpu) })
	note(len(offline) > 0, "no CPU %s for the cpuset", cpuset.Format(offline))
	note(d.Machine != "" && !slices.Contains(has.Machines, d.Machine), "no machine type %s", d.Machine)
	note(d.EFI && d.Loader == "" && !has.EFI, "no UEFI firmware, such as OVMF")
	for _, nic := range d.NICs {
		note(nic.Network != "" && !slices.Contains(has.Networks, nic.Network), "no active network %s", nic.Network)
		// A bridge of Open vSwitch need not be an interface of the host.
		if nic.Bridge != "" && !nic.OpenVSwitch && len(has.Interfaces) > 0 {
			note(!slices.Contains(has.Interfaces, nic.Bridge), "no bridge %s", nic.Bridge)
		}
	}
	return lacks
}
