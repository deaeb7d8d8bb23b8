package provision

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/muster-fleet/muster/internal/backend/hypervisor"
	"github.com/muster-fleet/muster/internal/text/cpuset"
	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/kvm-provisioner/spec"
)

const fitAdvice = "(set check_fit: false to skip this check)"

// checkFit fails if the domain needs resources that the hypervisor lacks. After a success it caches the resources in
// c.resources, and later calls in the same try do nothing.
func (c creation) checkFit(ctx context.Context) error {
	if c.resources != nil {
		return nil
	}
	has, err := c.conn.Resources(ctx, c.Pool)
	if err != nil {
		return err
	}
	domain := hardwareOf(c.name, c.params)
	if c.params.CheckFit {
		if err := c.checkHardware(has, domain); err != nil {
			return err
		}
		if err := c.checkStageFits(ctx, has.MemoryMiB); err != nil {
			return err
		}
	}
	// Without check_fit, a real run leaves the verdict to libvirt. A check still has to predict that verdict.
	if c.params.CheckFit || c.task.Check {
		support, err := c.conn.Support(ctx, domain)
		if err == nil {
			err = c.requireSupport(support)
		}
		if err != nil {
			return err
		}
		c.hardwareDoubts = c.doubtsAbout(has, domain, support)
	}
	c.resources = &has
	return nil
}

// requireSupport fails if libvirt says that it could not start the domain.
func (c creation) requireSupport(s hypervisor.Support) error {
	switch {
	case len(s.Impossible) > 0:
		return worker.Certain(worker.Fail(spec.ReasonDoesNotFit, "%s has %s", c.host, strings.Join(s.Impossible, "; ")))
	case len(s.Missing) > 0:
		return worker.Fail(spec.ReasonDoesNotFit, "%s has %s", c.host, strings.Join(s.Missing, "; "))
	}
	return nil
}

// doubtsAbout lists the reasons for which a domain that has passed checkFit might still not start.
func (c creation) doubtsAbout(has hypervisor.Resources, d hypervisor.Domain, s hypervisor.Support) (doubts []string) {
	for _, question := range s.Unknown {
		doubts = append(doubts, "libvirt cannot tell whether "+question)
	}
	for _, nic := range c.params.NICs {
		if !nic.HasKnownModel() {
			doubts = append(doubts, "libvirt cannot tell whether QEMU has the NIC model "+nic.Model)
		}
	}
	d.CPUs, d.MemoryMiB = 0, 0 // check_fit: false is there to overcommit these
	if lacks := missingResources(has, d); lacks != nil {
		doubts = append(doubts, "check_fit is false, and "+c.host+" has "+strings.Join(lacks, "; "))
	}
	return doubts
}

// checkHardware fails if the hypervisor lacks something that the domain needs, whatever other domains it has.
func (c creation) checkHardware(has hypervisor.Resources, d hypervisor.Domain) error {
	lacks := missingResources(has, d)
	if lacks == nil {
		return nil
	}
	failure := worker.Fail(spec.ReasonDoesNotFit, "%s has %s %s", c.host, strings.Join(lacks, "; "), fitAdvice)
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
