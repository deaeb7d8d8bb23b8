package provision

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/muster-fleet/muster/internal/backend/hypervisor"
	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/kvm-provisioner/spec"
)

// noteDomain is a key for Task.Remember, which stores a value that survives restarts. Before vm.absent undefines a
// domain, it stores the hypervisor's name under this key. If the removal is interrupted, the stored name proves that
// the remaining disks belonged to the removed domain.
const noteDomain = "domain"

// removal holds the state of one call of Absent.
type removal struct {
	vm
	params spec.AbsentParams
	// state is the domain's state, or "" if the domain does not exist on the hypervisor.
	state hypervisor.State
}

// Absent implements the action vm.absent, which removes a VM.
func (p *Provisioner) Absent(ctx context.Context, t *worker.Task, params spec.AbsentParams) error {
	dependsOnVMStages(t)
	return p.withVM(ctx, t, func(v vm) error { return removal{vm: v, params: params}.remove(ctx) })
}

// remove deletes the domain and its volumes. It runs all its safety checks before it changes anything.
func (r removal) remove(ctx context.Context) error {
	domain, status, err := r.conn.Domain(ctx, r.name)
	if hypervisor.IgnoreNotFound(err) != nil {
		return err
	}
	exists := err == nil
	if exists {
		r.state = status.State
	}
	foreign := exists && !domain.MadeByMuster()
	if foreign && !r.params.Force {
		return worker.Fail(spec.ReasonNotOurs, "the domain on %s was not created by muster; set force: true to remove it", r.host)
	}
	var volumes []hypervisor.Volume
	if !r.params.KeepVolumes {
		if volumes, err = r.deletableVolumes(ctx); err != nil {
			return err
		}
	}
	// A removal that has begun is finished, because stopping halfway would save nothing.
	if begun := r.task.Remembered(noteDomain) == r.host; !begun && (exists || len(volumes) > 0) {
		if err := r.checkReplacement(ctx, domain); err != nil {
			return err
		}
	}
	// Under --check, the first call of Task.Change ends the try. So report all the planned changes now.
	if r.task.Check {
		if exists {
			r.task.Record("domain", "removed")
		}
		for _, volume := range volumes {
			r.task.Record("volume "+volume.Name, "deleted")
		}
	}
	if exists {
		if err := r.removeDomain(ctx); err != nil {
			return err
		}
	}
	for _, volume := range volumes {
		if err := r.deleteVolume(ctx, volume.Name); err != nil {
			return err
		}
	}
	// Delete the marker volumes (see markers.go) last. If the removal is interrupted, the next try may need a marker as
	// proof that the remaining disks are safe to delete.
	if !exists && (r.params.Force || !r.params.KeepVolumes) {
		if err := r.deleteMarkers(ctx); err != nil {
			return err
		}
	}
	r.task.Say("absent on %s", r.host)
	if foreign {
		r.task.Say("absent on %s; the disks that muster did not create were kept", r.host)
	}
	return nil
}

// removeDomain removes the domain, and the marker volumes that record the status of its disks.
func (r removal) removeDomain(ctx context.Context) error {
	if r.state != hypervisor.Stopped {
		stop := func() error { return hypervisor.IgnoreNotFound(r.conn.Stop(ctx, r.name)) }
		if err := r.task.Change("state", hypervisor.Stopped, stop); err != nil {
			return err
		}
	}
	if err := r.deleteMarkers(ctx); err != nil {
		return err
	}
	if err := r.task.Remember(ctx, noteDomain, r.host); err != nil {
		return err
	}
	undefine := func() error { return hypervisor.IgnoreNotFound(r.conn.Undefine(ctx, r.name)) }
	if err := r.task.Change("domain", "removed", undefine); err != nil {
		return err
	}
	// If someone started the domain after it was stopped, it is still running without a definition, and needs its disks.
	if _, err := r.conn.State(ctx, r.name); !errors.Is(err, hypervisor.ErrNotFound) {
		return errors.Join(errors.New("the domain was undefined but may still be running, so its disks were not deleted"), err)
	}
	return nil
}

// deletableVolumes returns the VM's volumes, or fails if anything else may be using one of them. libvirt makes no such
// check before it deletes a volume.
func (r removal) deletableVolumes(ctx context.Context) ([]hypervisor.Volume, error) {
	uses, err := r.conn.FileUses(ctx) // call this first, because it also refreshes the pool
	if err != nil {
		return nil, err
	}
	volumes, err := r.ownVolumes(ctx)
	if err != nil || len(volumes) == 0 {
		return nil, err
	}
	if dependent := r.describeDependent(uses, volumes); dependent != "" {
		return nil, worker.Fail(spec.ReasonInUse, "%s; remove that dependency first, or set keep_volumes: true", dependent)
	}
	hasDisk := slices.ContainsFunc(volumes, isDisk)
	if hasDisk || slices.ContainsFunc(volumes, func(v hypervisor.Volume) bool { return r.isSeed(v.Name) }) {
		if err := r.checkNotMoved(ctx); err != nil {
			return nil, err
		}
	}
	if !hasDisk {
		return volumes, nil
	}
	unreadable := slices.IndexFunc(uses, func(use hypervisor.FileUse) bool { return use.Unreadable })
	if unreadable >= 0 && !r.params.Force {
		return nil, worker.Fail(spec.ReasonInUse, "libvirt on %s cannot tell whether %s is an overlay of this VM's disks; "+
			"set keep_volumes: true, or set force: true if you know that it is not", r.host, uses[unreadable].File)
	}
	return volumes, r.checkNotLocked(ctx, volumes)
}

// checkNotMoved fails if the VM may have moved to another hypervisor that shares the pool. A move is assumed whenever
// this hypervisor has the VM's volumes but not its domain, with two exceptions. The first is that an earlier call for
// this target removed the domain. The second is that muster began to create the VM here and never defined the domain.
func (r removal) checkNotMoved(ctx context.Context) error {
	if r.params.Force || r.domainIsActive() {
		return nil
	}
	host, err := r.findTwin(ctx, anyState)
	if err != nil {
		return err
	}
	if host != "" {
		return worker.Fail(spec.ReasonInUse, "%s has a domain of this name, which may be using the VM's disks on %s; "+
			"correct the parent, or set force: true if the two hypervisors share no pool", host, r.host)
	}
	if r.state != "" || r.task.Remembered(noteDomain) == r.host {
		return nil
	}
	if unfinished, err := r.hasVolume(ctx, r.unfinishedName()); err != nil || unfinished {
		return err
	}
	return worker.Fail(spec.ReasonInUse, "%s has this VM's disks but not its domain, which may be on another hypervisor; "+
		"correct the parent, or set force: true if no hypervisor uses the disks", r.host)
}

// domainIsActive reports whether the domain on this hypervisor has its disks open. QEMU's locks then prevent any other
// domain from using the disks.
func (r removal) domainIsActive() bool { return r.state != "" && r.state != hypervisor.Stopped }

// checkNotLocked fails if a QEMU process holds the lock on one of the disks. That happens if the VM has migrated to
// another hypervisor, and left its definition behind on this hypervisor.
func (r removal) checkNotLocked(ctx context.Context, volumes []hypervisor.Volume) error {
	if r.task.Check || r.domainIsActive() {
		return nil
	}
	for _, volume := range volumes {
		// Recognise a qcow2 disk by its name, not by volume.Format. libvirt guesses Format from the disk's content, which the
		// guest controls.
		if !strings.HasSuffix(volume.Name, ".qcow2") {
			continue
		}
		locked, err := r.conn.Locked(ctx, r.Pool, volume.Name)
		if err = hypervisor.IgnoreNotFound(err); err != nil {
			return err
		}
		if locked {
			return worker.Fail(spec.ReasonInUse,
				"%s is locked by a QEMU process other than this domain on %s, so the VM may have migrated; "+
					"correct the parent, or set keep_volumes: true", volume.Name, r.host)
		}
	}
	return nil
}
