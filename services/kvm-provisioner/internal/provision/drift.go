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

// difference is one way in which a VM is not as the plan says. Its kind is the value of `accept` that allows it.
type difference struct{ kind, text string }

type differences []difference

func (d *differences) add(kind, format string, args ...any) {
	*d = append(*d, difference{kind, fmt.Sprintf(format, args...)})
}

// compare notes a difference in hardware, under the plan's key.
func (d *differences) compare(key string, has, wants any) {
	if has, wants := fmt.Sprint(has), fmt.Sprint(wants); has != wants {
		d.add(spec.AcceptHardware, "%s is %s, not %s", key, cmp.Or(has, "unset"), cmp.Or(wants, "unset"))
	}
}

func (d differences) String() string {
	var texts []string
	for _, one := range d {
		texts = append(texts, one.text)
	}
	return strings.Join(texts, "; ")
}

func (b build) accepts(kind string) bool { return slices.Contains(b.params.Accept, kind) }

// judge fails the try for the differences that the stage does not accept. muster corrects none of them,
// since that would take a restart or lose data.
func (b build) judge(d differences, what, remedy string) error {
	d = slices.DeleteFunc(slices.Clone(d), func(one difference) bool { return b.accepts(one.kind) })
	if len(d) == 0 {
		return nil
	}
	kinds := slices.Clone(b.params.Accept)
	for _, one := range d {
		kinds = append(kinds, one.kind)
	}
	slices.Sort(kinds)
	return worker.Fail(api.ReasonMismatch, "%s: %s; %s, or set accept: [%s]",
		what, d, remedy, strings.Join(slices.Compact(kinds), ", "))
}

// drift compares a domain with the plan.
func (b build) drift(ctx context.Context, has hypervisor.Domain, state hypervisor.State) (d differences, err error) {
	wants := describe(b.name, b.params)
	b.compareSize(&d, "", has)
	if len(d) == 0 && state != hypervisor.Stopped {
		running, err := b.conn.Running(ctx, b.name)
		if err != nil {
			return nil, err
		}
		b.compareSize(&d, "until it is restarted, ", running)
	}
	d.compare("cpuset", has.CPUSet, wants.CPUSet)
	d.compare("firmware", map[bool]string{false: "bios", true: "efi"}[has.EFI], b.params.Firmware)
	// What the plan leaves open is the hypervisor's choice.
	d.compare("cpu_mode", has.CPUMode, cmp.Or(wants.CPUMode, has.CPUMode))
	d.compare("loader", has.Loader, cmp.Or(wants.Loader, has.Loader))
	if err := b.compareMachine(ctx, &d, has.Machine); err != nil {
		return nil, err
	}
	for i := range min(len(has.NICs), len(wants.NICs)) {
		key := fmt.Sprint("nic ", i+1)
		d.compare(key, attachment(has.NICs[i]), attachment(wants.NICs[i]))
		d.compare("the mac of "+key, has.NICs[i].MAC, cmp.Or(b.params.NICs[i].MAC, has.NICs[i].MAC))
	}
	if !has.MadeByMuster() {
		return d, nil
	}
	d.compare("rng", source(has.RNG), source(wants.RNG))
	d.compare("vnc", has.VNC, wants.VNC)
	for _, disk := range b.params.Disks {
		if err := b.compareDisk(ctx, &d, has.Disks, disk); err != nil {
			return nil, err
		}
	}
	err = b.compareSeed(ctx, &d, has)
	return d, err
}

// compareSize compares what libvirt reports alike for a domain that runs and for its definition.
func (b build) compareSize(d *differences, when string, has hypervisor.Domain) {
	writable := slices.DeleteFunc(slices.Clone(has.Disks), func(disk hypervisor.Disk) bool { return disk.ReadOnly })
	d.compare(when+"cpu", has.CPUs, b.params.CPU)
	d.compare(when+"memory", mebibytes(has.MemoryMiB), mebibytes(inMiB(b.params.Memory)))
	d.compare(when+"the number of nics", len(has.NICs), len(b.params.NICs))
	d.compare(when+"the number of disks", len(writable), len(b.params.Disks))
}

// compareMachine lets an alias, such as q35, stand for every version of its machine type, since QEMU may be upgraded.
func (b build) compareMachine(ctx context.Context, d *differences, has string) error {
	wants := b.params.Machine
	if wants == "" || wants == has {
		return nil
	}
	resources, err := b.conn.Resources(ctx, b.Pool)
	unversioned := func(machine string) string { return machine[:strings.LastIndex(machine, "-")+1] }
	if family := unversioned(resources.Aliases[wants]); family == "" || family != unversioned(has) {
		d.compare("machine", has, wants)
	}
	return err
}

func (b build) compareDisk(ctx context.Context, d *differences, attached []hypervisor.Disk, wants spec.Disk) error {
	has, err := b.findDisk(ctx, attached, b.diskName(wants))
	if errors.Is(err, hypervisor.ErrNotFound) {
		d.add(spec.AcceptHardware, "disk %s (%s) is not attached", wants.Name, b.diskName(wants))
		return nil
	}
	if err != nil {
		return err
	}
	d.compare("the bus of disk "+wants.Name, has.Bus, wants.Bus)
	volume, err := b.conn.Volume(ctx, b.Pool, b.diskName(wants))
	if errors.Is(err, hypervisor.ErrNotFound) || hypervisor.Refused(err) {
		d.add(spec.AcceptHardware, "disk %s is not in the pool %s", wants.Name, b.Pool)
		return nil
	}
	if err != nil {
		return err
	}
	return b.compareVolume(ctx, d, volume, wants)
}

// findDisk returns the attached disk that is a volume, or that is an overlay of it, as after an external snapshot.
func (b build) findDisk(ctx context.Context, attached []hypervisor.Disk, volume string) (hypervisor.Disk, error) {
	if i := slices.IndexFunc(attached, func(disk hypervisor.Disk) bool { return path.Base(disk.Path) == volume }); i >= 0 {
		return attached[i], nil
	}
	uses, err := b.conn.Uses(ctx)
	backing := map[string]string{}
	for _, use := range uses {
		if use.Overlay != "" {
			backing[use.Overlay] = use.File
		}
	}
	for _, disk := range attached {
		file := disk.Path
		for range len(backing) { // no chain is longer, unless it is a loop
			if file = backing[file]; path.Base(file) == volume {
				return disk, nil
			}
		}
	}
	return hypervisor.Disk{}, cmp.Or(err, hypervisor.ErrNotFound)
}

func (b build) compareVolume(ctx context.Context, d *differences, has hypervisor.Volume, wants spec.Disk) error {
	key := "disk " + wants.Name
	if wants.Size != 0 {
		d.compare("the size of "+key, mebibytes(inMiB(action.Size(has.Capacity))), mebibytes(inMiB(wants.Size)))
	}
	if wants.Image == "" {
		if has.Backing != "" {
			d.add(spec.AcceptImage, "%s was made from an image, and the plan gives it none", key)
		}
		return nil
	}
	gave, err := b.place(wants).Gave(ctx, has.Backing)
	if err != nil {
		return err
	}
	if !gave {
		d.add(spec.AcceptImage, "%s was not made from this image", key)
		return nil
	}
	err = b.Images.CheckWhole(ctx, b.place(wants), has.Backing)
	if errors.As(err, new(image.Unusable)) || errors.Is(err, hypervisor.ErrNotFound) {
		d.add(spec.AcceptImage, "the image under %s is cut off or missing", key)
		return nil
	}
	return err
}

func attachment(nic hypervisor.NIC) string {
	if nic.OpenVSwitch {
		return nic.Model + " on Open vSwitch " + nic.Bridge + nic.Network
	}
	return nic.Model + " on " + nic.Bridge + nic.Network
}

func source(rng hypervisor.RNG) string {
	if rng.Bytes != 0 {
		return fmt.Sprintf("%s at %d bytes in %dms", rng.Backend, rng.Bytes, rng.PeriodMS)
	}
	return cmp.Or(rng.Backend, "off")
}
