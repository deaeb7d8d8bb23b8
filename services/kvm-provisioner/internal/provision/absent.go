package provision

import (
	"context"
	"errors"
	"path"

	"github.com/muster-fleet/muster/internal/hypervisor"
	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/worker"
)

// Absent is the worker.Func of vm.absent.
func (p *Provisioner) Absent(ctx context.Context, t *worker.Task, params action.VMAbsentParams) error {
	return p.look(ctx, t, func(v vm) error { return v.remove(ctx, params) })
}

// remove finds every reason to refuse before it changes anything.
func (v vm) remove(ctx context.Context, params action.VMAbsentParams) error {
	domain, status, err := v.conn.Domain(ctx, v.name)
	if hypervisor.UnlessMissing(err) != nil {
		return err
	}
	exists := err == nil
	foreign := exists && domain.Mark != hypervisor.Made
	if foreign && !params.Force {
		return worker.Fail(reasonNotOurs, "muster did not make this domain on %s; set force: true to remove it", v.host)
	}
	var volumes []string
	if !params.KeepVolumes {
		if volumes, err = v.ownVolumes(ctx); err != nil {
			return err
		}
	}
	if v.task.Check { // the first change ends a check, so all are noted now
		if exists {
			v.task.Record("domain", "removed")
		}
		for _, name := range volumes {
			v.task.Record("volume "+name, "deleted")
		}
	}
	if exists {
		if err := v.removeDomain(ctx, status.State); err != nil {
			return err
		}
	}
	for _, name := range volumes {
		if err := v.deleteVolume(ctx, name); err != nil {
			return err
		}
	}
	if v.task.Say("absent on %s", v.host); foreign {
		v.task.Say("absent on %s; the disks that muster did not make stay", v.host)
	}
	return nil
}

func (v vm) removeDomain(ctx context.Context, state hypervisor.State) error {
	if state != hypervisor.Stopped {
		stop := func() error { return hypervisor.UnlessMissing(v.conn.Stop(ctx, v.name)) }
		if err := v.task.Change("state", hypervisor.Stopped, stop); err != nil {
			return err
		}
	}
	undefine := func() error { return hypervisor.UnlessMissing(v.conn.Undefine(ctx, v.name)) }
	if err := v.task.Change("domain", "removed", undefine); err != nil {
		return err
	}
	// A domain that someone started in between runs on without its definition, and must not lose its disks.
	if _, err := v.conn.State(ctx, v.name); !errors.Is(err, hypervisor.ErrNotFound) {
		return errors.Join(errors.New("the domain may still be running"), err)
	}
	return nil
}

// ownVolumes names the VM's volumes, unless something else depends on one. libvirt would delete it all the same.
func (v vm) ownVolumes(ctx context.Context) (names []string, err error) {
	volumes, err := v.conn.Volumes(ctx, v.Pool, "")
	if err != nil {
		return nil, err
	}
	users := map[string]string{}
	for _, volume := range volumes {
		if v.owns(volume) {
			names = append(names, volume.Name)
		} else {
			users[volume.Backing] = "the volume " + volume.Name
		}
	}
	if names == nil {
		return nil, nil
	}
	domains, err := v.conn.AllDomains(ctx)
	if err != nil {
		return nil, err
	}
	for _, domain := range domains {
		for _, disk := range domain.Disks {
			if domain.Name != v.name {
				users[path.Base(disk.Path)] = "the domain " + domain.Name
			}
		}
	}
	for _, name := range names {
		if user := users[name]; user != "" {
			return nil, worker.Fail(reasonInUse, "%s on %s depends on %s; remove that first, or set keep_volumes: true",
				user, v.host, name)
		}
	}
	return names, nil
}
