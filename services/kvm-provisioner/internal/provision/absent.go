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

// noteDomain is the note that this work found the domain on the parent, and went on to remove it.
const noteDomain = "domain"

// removal is one look of vm.absent.
type removal struct {
	vm
	params spec.AbsentParams
	// state is the domain's, and is empty if the parent has no such domain.
	state hypervisor.State
}

// Absent is the worker.Func of vm.absent.
func (p *Provisioner) Absent(ctx context.Context, t *worker.Task, params spec.AbsentParams) error {
	return p.look(ctx, t, func(v vm) error { return removal{vm: v, params: params}.remove(ctx) })
}

// remove finds every reason to refuse before it changes anything.
func (r removal) remove(ctx context.Context) error {
	domain, status, err := r.conn.Domain(ctx, r.name)
	if hypervisor.UnlessMissing(err) != nil {
		return err
	}
	exists := err == nil
	if exists {
		r.state = status.State
	}
	foreign := exists && !domain.MadeByMuster()
	if foreign && !r.params.Force {
		return worker.Fail(reasonNotOurs, "muster did not make this domain on %s; set force: true to remove it", r.host)
	}
	var volumes []hypervisor.Volume
	if !r.params.KeepVolumes {
		if volumes, err = r.deletableVolumes(ctx); err != nil {
			return err
		}
	}
	if r.task.Check { // the first change ends a check, so all are noted now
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
	if !exists && (r.params.Force || !r.params.KeepVolumes) { // last, since a marker may be what allows the deletions
		if err := r.deleteMarkers(ctx); err != nil {
			return err
		}
	}
	r.task.Say("absent on %s", r.host)
	if foreign {
		r.task.Say("absent on %s; the disks that muster did not make stay", r.host)
	}
	return nil
}

// removeDomain removes the domain and its markers.
func (r removal) removeDomain(ctx context.Context) error {
	if r.state != hypervisor.Stopped {
		stop := func() error { return hypervisor.UnlessMissing(r.conn.Stop(ctx, r.name)) }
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
	undefine := func() error { return hypervisor.UnlessMissing(r.conn.Undefine(ctx, r.name)) }
	if err := r.task.Change("domain", "removed", undefine); err != nil {
		return err
	}
	// A domain that someone started in between runs on without its definition, and must not lose its disks.
	if _, err := r.conn.State(ctx, r.name); !errors.Is(err, hypervisor.ErrNotFound) {
		return errors.Join(errors.New("the domain may still be running"), err)
	}
	return nil
}

// deletableVolumes returns the VM's volumes, unless something else may need one. libvirt would delete it all the same.
func (r removal) deletableVolumes(ctx context.Context) ([]hypervisor.Volume, error) {
	uses, err := r.conn.Uses(ctx) // first, since it refreshes the pool
	if err != nil {
		return nil, err
	}
	volumes, err := r.ownVolumes(ctx)
	if err != nil || len(volumes) == 0 {
		return nil, err
	}
	if dependent := r.dependent(uses, volumes); dependent != "" {
		return nil, worker.Fail(reasonInUse, "%s; remove that first, or set keep_volumes: true", dependent)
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
	if i := slices.IndexFunc(uses, func(use hypervisor.Use) bool { return use.Unreadable }); i >= 0 && !r.params.Force {
		return nil, worker.Fail(reasonInUse, "libvirt on %s cannot tell whether %s is an overlay of this VM's disks; "+
			"set keep_volumes: true, or force: true if it is not", r.host, uses[i].File)
	}
	return volumes, r.checkNotLocked(ctx, volumes)
}

// checkNotMoved refuses volumes whose domain may be on another hypervisor that shares the pool. Volumes without a domain
// on the parent pass only if this work removed that domain, or if the parent began the VM and never defined it.
func (r removal) checkNotMoved(ctx context.Context) error {
	if r.params.Force || r.holdsLocks() {
		return nil
	}
	host, err := r.twin(ctx, anyState)
	if err != nil {
		return err
	}
	if host != "" {
		return worker.Fail(reasonInUse, "%s has a domain of this name, which may use the disks that %s sees; "+
			"correct the parent, or set force: true if the two share no pool", host, r.host)
	}
	if r.state != "" || r.task.Remembered(noteDomain) == r.host {
		return nil
	}
	if unfinished, err := r.hasVolume(ctx, r.unfinishedName()); err != nil || unfinished {
		return err
	}
	return worker.Fail(reasonInUse, "%s has this VM's disks but not its domain, which may be on another hypervisor; "+
		"correct the parent, or set force: true if no hypervisor uses the disks", r.host)
}

// holdsLocks tells that the parent's domain has its disks open, so that no other can be using them.
func (r removal) holdsLocks() bool { return r.state != "" && r.state != hypervisor.Stopped }

// checkNotLocked finds a VM that runs on another hypervisor, such as after a migration that left its definition here.
func (r removal) checkNotLocked(ctx context.Context, volumes []hypervisor.Volume) error {
	if r.task.Check || r.holdsLocks() {
		return nil
	}
	for _, volume := range volumes {
		if !strings.HasSuffix(volume.Name, ".qcow2") { // not its Format, which libvirt guesses from what the guest wrote
			continue
		}
		locked, err := r.conn.Locked(ctx, r.Pool, volume.Name)
		if err = hypervisor.UnlessMissing(err); err != nil {
			return err
		}
		if locked {
			return worker.Fail(reasonInUse, "%s is open in a QEMU that is not this domain on %s, so the VM may have migrated; "+
				"correct the parent, or set keep_volumes: true", volume.Name, r.host)
		}
	}
	return nil
}
