package provision

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/muster-fleet/muster/internal/backend/hypervisor"
	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/kvm-provisioner/internal/image"
	"github.com/muster-fleet/muster/services/kvm-provisioner/spec"
)

// difference is one way in which a VM differs from the plan. To tolerate the difference, a plan lists its kind in the
// parameter `accept`.
type difference struct {
	kind, text string
	// resizable is true if `resize` can correct the difference. disk is then the disk that is too small, if any.
	resizable bool
	disk      *spec.Disk
	// missing is true if a file of the VM is gone or damaged, so that the VM might not start again.
	missing bool
}

type differences []difference

func (d *differences) add(kind, format string, args ...any) {
	*d = append(*d, difference{kind: kind, text: fmt.Sprintf(format, args...)})
}

func (d *differences) addMissing(kind, format string, args ...any) {
	*d = append(*d, difference{kind: kind, text: fmt.Sprintf(format, args...), missing: true})
}

// where returns the differences that satisfy keep.
func (d differences) where(keep func(difference) bool) differences {
	return slices.DeleteFunc(slices.Clone(d), func(diff difference) bool { return !keep(diff) })
}

func isResizable(diff difference) bool { return diff.resizable }

// compare adds a hardware difference if the two values print differently. key names the setting in the message.
func (d *differences) compare(key string, has, wants any) {
	if has, wants := fmt.Sprint(has), fmt.Sprint(wants); has != wants {
		d.add(spec.AcceptHardware, "%s is %s, not %s", key, cmp.Or(has, "unset"), cmp.Or(wants, "unset"))
	}
}

func (d differences) String() string {
	var texts []string
	for _, diff := range d {
		texts = append(texts, diff.text)
	}
	return strings.Join(texts, "; ")
}

func (c creation) accepts(kind string) bool { return slices.Contains(c.params.Accept, kind) }

func (c creation) rejects(diff difference) bool { return !c.accepts(diff.kind) }

// requireAccepted fails the try if the plan's `accept` parameter does not allow every difference. The failure message
// starts with the text in problem, and suggests the text in remedy.
func (c creation) requireAccepted(d differences, problem, remedy string) error {
	d = d.where(c.rejects)
	if len(d) == 0 {
		return nil
	}
	kinds := slices.Clone(c.params.Accept)
	for _, diff := range d {
		kinds = append(kinds, diff.kind)
	}
	slices.Sort(kinds)
	return worker.Fail(api.ReasonMismatch, "%s: %s; %s, or set accept: [%s]",
		problem, d, remedy, strings.Join(slices.Compact(kinds), ", "))
}

// findDifferences compares an existing domain with the plan.
func (c creation) findDifferences(ctx context.Context, has hypervisor.Domain, state hypervisor.State) (differences, error) {
	var d differences
	wants := desiredDomain(c.name, c.params)
	c.compareSize(&d, has)
	if state != hypervisor.Stopped {
		running, err := c.conn.LiveDomain(ctx, c.name)
		if err != nil {
			return nil, err
		}
		var live differences
		c.compareSize(&live, running)
		for _, diff := range live.where(func(diff difference) bool { return !slices.Contains(d, diff) }) {
			diff.text = "until it is restarted, " + diff.text
			d = append(d, diff)
		}
	}
	d.compare("cpuset", has.CPUSet, wants.CPUSet)
	d.compare("firmware", firmwareOf(has), c.params.Firmware)
	// If the plan does not set these, any value that the hypervisor picked is a match.
	d.compare("cpu_mode", has.CPUMode, cmp.Or(wants.CPUMode, has.CPUMode))
	d.compare("loader", has.Loader, cmp.Or(wants.Loader, has.Loader))
	if err := c.compareMachine(ctx, &d, has.Machine); err != nil {
		return nil, err
	}
	for i := range min(len(has.NICs), len(wants.NICs)) {
		key := fmt.Sprint("nic ", i+1)
		d.compare(key, describeNIC(has.NICs[i]), describeNIC(wants.NICs[i]))
		d.compare("the mac of "+key, has.NICs[i].MAC, cmp.Or(c.params.NICs[i].MAC, has.NICs[i].MAC))
	}
	if !has.MadeByMuster() {
		return d, nil
	}
	d.compare("rng", describeRNG(has.RNG), describeRNG(wants.RNG))
	d.compare("vnc", has.VNC, wants.VNC)
	for _, disk := range c.params.Disks {
		if err := c.compareDisk(ctx, &d, has.Disks, disk); err != nil {
			return nil, err
		}
	}
	err := c.compareSeed(ctx, &d, has)
	return d, err
}

// compareSize compares the CPU count, the memory and the numbers of NICs and disks. libvirt reports these in the same
// form for a live domain and for a stored definition.
func (c creation) compareSize(d *differences, has hypervisor.Domain) {
	writable := slices.DeleteFunc(slices.Clone(has.Disks), func(disk hypervisor.Disk) bool { return disk.ReadOnly })
	var size differences
	size.compare("cpu", has.CPUs, c.params.CPU)
	size.compare("memory", mebibytes(has.MemoryMiB), mebibytes(inMiB(c.params.Memory)))
	for _, diff := range size {
		diff.resizable = has.MadeByMuster()
		*d = append(*d, diff)
	}
	d.compare("the number of nics", len(has.NICs), len(c.params.NICs))
	d.compare("the number of disks", len(writable), len(c.params.Disks))
}

// compareMachine compares the machine type. An alias such as q35 matches every version of its type, because the version
// that an alias refers to changes when QEMU is upgraded.
func (c creation) compareMachine(ctx context.Context, d *differences, has string) error {
	wants := c.params.Machine
	if wants == "" || wants == has {
		return nil
	}
	resources, err := c.conn.Resources(ctx, c.Pool)
	unversioned := func(machine string) string { return machine[:strings.LastIndex(machine, "-")+1] }
	if family := unversioned(resources.Aliases[wants]); family == "" || family != unversioned(has) {
		d.compare("machine", has, wants)
	}
	return err
}

func (c creation) compareDisk(ctx context.Context, d *differences, attached []hypervisor.Disk, wants spec.Disk) error {
	has, err := c.findDisk(ctx, attached, c.diskName(wants))
	if errors.Is(err, hypervisor.ErrNotFound) {
		d.add(spec.AcceptHardware, "disk %s (%s) is not attached", wants.Name, c.diskName(wants))
		return nil
	}
	if err != nil {
		return err
	}
	d.compare("the bus of disk "+wants.Name, has.Bus, wants.Bus)
	volume, err := c.conn.Volume(ctx, c.Pool, c.diskName(wants))
	if errors.Is(err, hypervisor.ErrNotFound) || hypervisor.IsRefusal(err) {
		d.addMissing(spec.AcceptHardware, "disk %s is not in the pool %s", wants.Name, c.Pool)
		return nil
	}
	if err != nil {
		return err
	}
	return c.compareVolume(ctx, d, volume, wants)
}

// findDisk returns the attached disk that uses a volume. The disk may be the volume itself, or an overlay of the
// volume, as after an external snapshot.
func (c creation) findDisk(ctx context.Context, attached []hypervisor.Disk, volume string) (hypervisor.Disk, error) {
	if i := slices.IndexFunc(attached, func(disk hypervisor.Disk) bool { return path.Base(disk.Path) == volume }); i >= 0 {
		return attached[i], nil
	}
	uses, err := c.conn.FileUses(ctx)
	backing := map[string]string{}
	for _, use := range uses {
		if use.Overlay != "" {
			backing[use.Overlay] = use.File
		}
	}
	for _, disk := range attached {
		file := disk.Path
		for range len(backing) { // the bound ends the walk if the chain has a cycle
			file = backing[file]
			if path.Base(file) == volume {
				return disk, nil
			}
		}
	}
	return hypervisor.Disk{}, cmp.Or(err, hypervisor.ErrNotFound)
}

func (c creation) compareVolume(ctx context.Context, d *differences, has hypervisor.Volume, wants spec.Disk) error {
	key := "disk " + wants.Name
	size, planned := mebibytes(inMiB(action.Size(has.Capacity))), mebibytes(inMiB(wants.Size))
	if planned != 0 && size != planned {
		diff := difference{kind: spec.AcceptHardware, text: fmt.Sprintf("the size of %s is %s, not %s", key, size, planned)}
		if size < planned {
			diff.resizable, diff.disk = true, &wants
		} else if c.params.Resize {
			diff.text += ", and muster never shrinks a disk"
		}
		*d = append(*d, diff)
	}
	if wants.Image == "" {
		if has.Backing != "" {
			d.add(spec.AcceptImage, "%s was made from an image, but the plan gives it no image", key)
		}
		return nil
	}
	matches, err := c.placement(wants).Matches(ctx, has.Backing)
	if err != nil {
		return err
	}
	if !matches {
		d.add(spec.AcceptImage, "%s was not made from the plan's image", key)
		return nil
	}
	err = c.images.CheckComplete(ctx, c.placement(wants), has.Backing)
	if errors.As(err, new(image.Unusable)) || errors.Is(err, hypervisor.ErrNotFound) {
		d.addMissing(spec.AcceptImage, "the base image of %s is truncated or missing", key)
		return nil
	}
	return err
}

func firmwareOf(domain hypervisor.Domain) string {
	if domain.EFI {
		return "efi"
	}
	return "bios"
}

func describeNIC(nic hypervisor.NIC) string {
	if nic.OpenVSwitch {
		return nic.Model + " on Open vSwitch " + nic.Bridge + nic.Network
	}
	return nic.Model + " on " + nic.Bridge + nic.Network
}

func describeRNG(rng hypervisor.RNG) string {
	if rng.Bytes != 0 {
		return fmt.Sprintf("%s at %d bytes in %dms", rng.Backend, rng.Bytes, rng.PeriodMS)
	}
	return cmp.Or(rng.Backend, "off")
}
