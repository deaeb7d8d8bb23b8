package provision

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/muster-fleet/muster/internal/backend/hypervisor"
	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/kvm-provisioner/spec"
)

// This file is vm.present with `resize: true`. The steps are: check, shut down, redefine, grow the disks, start. Each
// step shows in the VM's state, so a worker that takes over continues from what it finds.

const (
	// noteShutdown is a key for Task.Remember. It is stored before a guest is asked to shut down, and means that muster owes
	// the VM a start. Its value is the try's id, and the vCPUs and the MiB with which the VM ran.
	noteShutdown   = "shutdown"
	shutdownFormat = "%s %d %d"
	changeShutdown = "shutdown"
	// noteGaveUp holds the id of a try whose resize has failed, so that the try does not shut the VM down a second time.
	noteGaveUp = "gave_up"
	// gaveUpTimeout is how long a VM stays down for the sake of that note, in real time.
	gaveUpTimeout = 5 * time.Second
)

// shutdownNote returns the last try that asked the guest to shut down, or "", and the VM's size at that time.
func (c creation) shutdownNote() (try string, size hypervisor.Size) {
	_, _ = fmt.Sscanf(c.task.Remembered(noteShutdown), shutdownFormat, &try, &size.CPUs, &size.MemoryMiB) // may be empty
	return try, size
}

func (c creation) shutDownInThisTry() bool {
	try, _ := c.shutdownNote()
	return try == c.task.ID
}

// change is Task.Change, except that a stopping run or a deadline does not keep down a VM that muster has shut down.
func (c creation) change(key string, value any, write func() error) error {
	if try, _ := c.shutdownNote(); try != "" {
		return c.task.Finish(key, value, write)
	}
	return c.task.Change(key, value, write)
}

// withSize returns a copy of a domain that has another size.
func withSize(d hypervisor.Domain, size hypervisor.Size) hypervisor.Domain {
	d.CPUs, d.MemoryMiB = size.CPUs, size.MemoryMiB
	return d
}

func (c creation) plannedSize() hypervisor.Size { return desiredDomain(c.name, c.params).Size() }

func (d differences) disksToGrow() (disks []spec.Disk) {
	for _, diff := range d {
		if diff.disk != nil {
			disks = append(disks, *diff.disk)
		}
	}
	return disks
}

// checkResize fails if the VM could not be given its new size, or could not be started with it. In a check, it also reports
// the changes, because the first write ends a check's try.
func (c creation) checkResize(ctx context.Context, domain hypervisor.Domain) error {
	resized := withSize(domain, c.plannedSize())
	if err := c.checkNoObstacles(ctx, domain); err != nil {
		return err
	}
	if err := c.checkResizeFits(ctx, resized); err != nil {
		return worker.Explain(err, "the VM keeps its size")
	}
	if c.task.Check {
		c.task.Record("state", hypervisor.Running)
		if domain.Size() != resized.Size() {
			c.task.Record("domain", describeDomain(resized, c.host))
		}
		c.recordGrowth(c.toResize)
	}
	return nil
}

// recordGrowth reports the disks that a real run would grow.
func (c creation) recordGrowth(d differences) {
	for _, disk := range d.disksToGrow() {
		c.task.Record("disk "+disk.Name, disk.Size.String())
	}
}

func (c creation) checkNoObstacles(ctx context.Context, domain hypervisor.Domain) error {
	if missing := c.accepted.where(func(diff difference) bool { return diff.missing }); len(missing) > 0 {
		return worker.Fail(spec.ReasonCannotResize, "the VM on %s keeps its size, because it might not start again: %s",
			c.host, missing)
	}
	obstacles, err := c.conn.ResizeObstacles(ctx, c.name, c.plannedSize())
	if err != nil {
		return err
	}
	if len(obstacles.Any) > 0 {
		return worker.Fail(spec.ReasonCannotResize,
			"the VM on %s keeps its size, because it has %s; change that with virsh first",
			c.host, strings.Join(obstacles.Any, ", and "))
	}
	for _, disk := range c.toResize.disksToGrow() {
		volume, err := c.conn.Volume(ctx, c.Pool, c.diskName(disk))
		if err != nil {
			return err
		}
		var why string
		switch isVolume := func(d hypervisor.Disk) bool { return path.Base(d.Path) == volume.Name }; {
		case !slices.ContainsFunc(domain.Disks, isVolume):
			why = "it is the base of an external snapshot; merge the snapshot with virsh blockcommit first"
		case len(obstacles.Disks) > 0:
			why = "the VM has " + strings.Join(obstacles.Disks, ", and ") + "; remove that with virsh first"
		case string(volume.Format) != disk.Format: // libvirt would treat the guest's data as an image's header, and change it
			why = "libvirt takes its content for another format than " + disk.Format
		default:
			continue
		}
		return worker.Fail(spec.ReasonCannotResize, "the VM on %s keeps its size, because disk %s cannot grow: %s",
			c.host, disk.Name, why)
	}
	return nil
}

func (c creation) checkResizeFits(ctx context.Context, resized hypervisor.Domain) error {
	support, err := c.conn.Support(ctx, resized)
	if err != nil {
		return err
	}
	if err := c.requireSupport(support); err != nil || !c.params.CheckFit {
		return err
	}
	has, err := c.conn.Resources(ctx, c.Pool)
	if err != nil {
		return err
	}
	if err := c.checkHardware(has, resized); err != nil || c.shutDownInThisTry() {
		return err
	}
	return c.checkGrowthFits(ctx, has.MemoryMiB)
}

// resize takes the next step of a resize that has passed checkResize.
func (c creation) resize(ctx context.Context, domain hypervisor.Domain, state hypervisor.State) error {
	if state != hypervisor.Stopped {
		return c.shutDown(ctx, state)
	}
	if err := c.setSize(ctx, domain, c.plannedSize()); err != nil {
		return err
	}
	for _, disk := range c.toResize.disksToGrow() {
		grow := func() error { return c.conn.GrowVolume(ctx, c.Pool, c.diskName(disk), uint64(disk.Size)) }
		if err := c.change("disk "+disk.Name, disk.Size.String(), grow); err != nil {
			return err
		}
	}
	c.resized, c.verified = true, false
	return c.advanceAgain(ctx) // read the new size back, and start the VM
}

func (c creation) setSize(ctx context.Context, domain hypervisor.Domain, size hypervisor.Size) error {
	if domain.Size() == size {
		return nil
	}
	resize := func() error { return c.conn.Resize(ctx, c.name, size) }
	return c.change("domain", describeDomain(withSize(domain, size), c.host), resize)
}

// shutDown presses the VM's power button. It does so at every look, because a guest that is booting misses the press.
func (c creation) shutDown(ctx context.Context, state hypervisor.State) error {
	switch begun := c.shutDownInThisTry(); {
	case c.task.Remembered(noteGaveUp) == c.task.ID:
		return worker.Fail(spec.ReasonCannotResize, "the resize failed, and the VM on %s runs again with its old size; "+
			"the cause was lost in an outage, so retry to see it", c.host)
	case begun && c.task.Last():
		return worker.Fail(spec.ReasonStillUp, "the guest on %s has not shut down in time, and keeps its size; muster never "+
			"forces a VM off. Shut the guest down yourself, or raise timeout. Then retry, which also starts the VM%s",
			c.host, c.consoleNote(ctx))
	case !begun && state != hypervisor.Running:
		return worker.Waiting("still %s on %s", state, c.host)
	case !begun && !c.task.Check:
		running, err := c.conn.LiveDomain(ctx, c.name)
		if err != nil {
			return err
		}
		note := fmt.Sprintf(shutdownFormat, c.task.ID, running.CPUs, running.MemoryMiB)
		if err := c.task.Begin(func() error { return c.task.Remember(ctx, noteShutdown, note) }); err != nil {
			return err
		}
	}
	if state == hypervisor.Running {
		err := c.change(changeShutdown, "requested", func() error { return c.conn.Shutdown(ctx, c.name) })
		if hypervisor.IsRefusal(err) {
			// libvirt also refuses if the guest has stopped since this look began.
			if now, stateErr := c.conn.State(ctx, c.name); stateErr != nil || now != hypervisor.Running {
				err = stateErr
			}
		}
		if err != nil {
			return err
		}
	}
	return worker.Working("waiting for the guest on %s to shut down", c.host)
}

// deferFailure keeps a try open while its guest may still be shutting down, so that restartAsBefore can start the VM. A
// worker that has taken over checks the VM again, and may find a fault that was not there before the shutdown.
func (c creation) deferFailure(err error, state hypervisor.State) error {
	if endsTry(err) && c.shutDownInThisTry() && state != hypervisor.Stopped && !c.started && !c.task.Last() {
		return worker.Working("waiting for the guest on %s to shut down", c.host)
	}
	return err
}

func endsTry(err error) bool { return worker.IsFailure(err) || hypervisor.IsRefusal(err) }

// restartAsBefore is called when a try is about to fail with the VM stopped. If muster shut the VM down, restartAsBefore
// gives it back its old vCPUs and memory, and starts it. Disks that have grown stay so.
func (c creation) restartAsBefore(ctx context.Context, failure error) error {
	try, before := c.shutdownNote()
	if try == "" || c.task.Check {
		return failure
	}
	domain, status, err := c.conn.Domain(ctx, c.name)
	if err != nil || status.State != hypervisor.Stopped || !domain.MadeByMuster() {
		return cmp.Or(hypervisor.IgnoreNotFound(err), failure)
	}
	briefly, cancel := context.WithTimeout(ctx, gaveUpTimeout)
	defer cancel()
	_ = c.task.Remember(briefly, noteGaveUp, c.task.ID) // the VM must start even if no coordinator is running
	err = c.checkSafeToStart(ctx, domain)
	if err == nil && domain.Size() == c.plannedSize() { // any other size is not muster's doing
		err = c.setSize(ctx, domain, before)
		domain, c.resized, c.verified = withSize(domain, before), false, false
	}
	if err == nil {
		err = c.powerOn(ctx, domain)
	}
	switch {
	case endsTry(err):
		return worker.Explain(failure, "the VM was shut down, and could not be started again ("+err.Error()+")")
	case err != nil:
		return err
	}
	return worker.Explain(failure, "the VM was shut down, and runs again with "+describeDomain(domain, c.host))
}
