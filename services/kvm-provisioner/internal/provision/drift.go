package provision

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/muster-fleet/muster/internal/hypervisor"
	"github.com/muster-fleet/muster/pkg/action"
)

// differences are where a domain is not as the plan says, under the plan's keys.
type differences []string

func (d *differences) compare(key string, has, wants any) {
	if has, wants := fmt.Sprint(has), fmt.Sprint(wants); has != wants {
		*d = append(*d, fmt.Sprintf("%s is %s, not %s", key, cmp.Or(has, "unset"), cmp.Or(wants, "unset")))
	}
}

// drift compares a domain with the plan. muster changes none of it, since that would take a restart or lose data.
func (b build) drift(ctx context.Context, has hypervisor.Domain) (d differences, err error) {
	wants := describe(b.name, b.params)
	d.compare("cpu", has.CPUs, wants.CPUs)
	d.compare("memory", mebibytes(has.MemoryMiB), mebibytes(wants.MemoryMiB))
	d.compare("cpuset", has.CPUSet, wants.CPUSet)
	d.compare("firmware", map[bool]string{false: "bios", true: "efi"}[has.EFI], b.params.Firmware)
	// What the plan leaves open is the hypervisor's choice.
	d.compare("cpu_mode", has.CPUMode, cmp.Or(wants.CPUMode, has.CPUMode))
	d.compare("loader", has.Loader, cmp.Or(wants.Loader, has.Loader))
	if wants.Machine != "" && !strings.Contains(has.Machine, wants.Machine+"-") { // q35 reads back as pc-q35-7.2
		d.compare("machine", has.Machine, wants.Machine)
	}
	d.compare("the number of nics", len(has.NICs), len(wants.NICs))
	for i := range min(len(has.NICs), len(wants.NICs)) {
		key := fmt.Sprint("nic ", i+1)
		d.compare(key, attachment(has.NICs[i]), attachment(wants.NICs[i]))
		d.compare("the mac of "+key, has.NICs[i].MAC, cmp.Or(b.params.NICs[i].MAC, has.NICs[i].MAC))
	}
	disks := slices.DeleteFunc(slices.Clone(has.Disks), func(d hypervisor.Disk) bool { return d.ReadOnly })
	d.compare("the number of disks", len(disks), len(b.params.Disks))
	if has.Mark != hypervisor.Made {
		return d, nil
	}
	d.compare("rng", source(has.RNG), source(wants.RNG))
	d.compare("vnc", has.VNC, wants.VNC)
	for i := range min(len(disks), len(b.params.Disks)) {
		err = errors.Join(err, b.diskDrift(ctx, &d, disks[i], b.params.Disks[i]))
	}
	return d, err
}

func (b build) diskDrift(ctx context.Context, d *differences, has hypervisor.Disk, wants action.VMDisk) error {
	key := "disk " + wants.Name
	d.compare("the bus of "+key, has.Bus, wants.Bus)
	if path.Base(has.Path) != b.diskName(wants) {
		d.compare(key, path.Base(has.Path), b.diskName(wants))
		return nil
	}
	volume, err := b.conn.Volume(ctx, b.Pool, b.diskName(wants))
	if errors.Is(err, hypervisor.ErrNotFound) || hypervisor.Refused(err) {
		*d = append(*d, key+" is not in the pool "+b.Pool)
		return nil
	}
	if err != nil {
		return err
	}
	if wants.Size != 0 {
		d.compare("the size of "+key, mebibytes(inMiB(action.Size(volume.Capacity))), mebibytes(inMiB(wants.Size)))
	}
	if wants.Image != "" && !b.place(wants).Gave(volume.Backing) {
		*d = append(*d, key+" was not made from this image")
	}
	return nil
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
