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

const fitAdvice = "(set check_fit: false to skip this check)"

// checkFit fails if the domain needs resources that the hypervisor lacks. After a success it caches the resources in
// c.resources, and later calls in the same try do nothing.
func (c creation) checkFit(ctx context.Context, d hypervisor.Domain) error {
	if c.resources != nil {
		return nil
	}
	has, err := c.conn.Resources(ctx, c.Pool)
	if err != nil {
		return err
	}
	if c.params.CheckFit {
		if err := c.checkHardware(has, d); err != nil {
			return err
		}
		if err := c.checkStageFits(ctx, has.MemoryMiB); err != nil {
			return err
		}
	}
	c.resources = &has
	return nil
}

// checkHardware fails if the hypervisor lacks something that the domain needs, whatever other domains it has.
func (c creation) checkHardware(has hypervisor.Resources, d hypervisor.Domain) error {
	lacks := missingResources(has, d)
	if lacks == nil {
		return nil
	}
	failure := worker.Fail(reasonDoesNotFit, "%s has %s %s", c.host, strings.Join(lacks, "; "), fitAdvice)
	if int(d.CPUs) > len(has.CPUs) || d.MemoryMiB > has.MemoryMiB {
		return outOfRoom(c.task, failure)
	}
	return failure
}

// missingResources lists what the hypervisor lacks for one domain, without counting any other domain. Each item
// completes the sentence "The hypervisor has ...".
func missingResources(has hypervisor.Resources, d hypervisor.Domain) (lacks []string) {
	addIf := func(missing bool, format string, args ...any) {
		if missing {
			lacks = append(lacks, fmt.Sprintf(format, args...))
		}
	}
	addIf(int(d.CPUs) > len(has.CPUs), "%d CPUs, not %d", len(has.CPUs), d.CPUs)
	addIf(d.MemoryMiB > has.MemoryMiB, "%s of memory, not %s", mebibytes(has.MemoryMiB), mebibytes(d.MemoryMiB))
	pinned, _ := cpuset.Parse(d.CPUSet) // the parameters were validated
	offline := slices.DeleteFunc(pinned, func(cpu int) bool { return slices.Contains(has.CPUs, cpu) })
	addIf(len(offline) > 0, "no CPU %s for the cpuset", cpuset.Format(offline))
	addIf(d.Machine != "" && !slices.Contains(has.Machines, d.Machine), "no machine type %s", d.Machine)
	addIf(d.EFI && d.Loader == "" && !has.EFI, "no UEFI firmware, such as OVMF")
	for _, nic := range d.NICs {
		addIf(nic.Network != "" && !slices.Contains(has.Networks, nic.Network), "no active network %s", nic.Network)
		// An Open vSwitch bridge is not always listed among the host's interfaces.
		if nic.Bridge != "" && !nic.OpenVSwitch && len(has.Interfaces) > 0 {
			addIf(!slices.Contains(has.Interfaces, nic.Bridge), "no bridge %s", nic.Bridge)
		}
	}
	return lacks
}
