// Package provision carries out vm.present.
//
// A VM is made in this order: image, disks, cloud-init disk, definition, autostart, start. Each step looks before it
// writes, and a domain is defined only when its disks are whole, so a look can take up where any other broke off.
package provision

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/muster-fleet/muster/internal/hypervisor"
	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/kvm-provisioner/internal/fleet"
	"github.com/muster-fleet/muster/services/kvm-provisioner/internal/image"
)

// Why a try fails.
const (
	reasonRefused     = "hypervisor_refused"
	reasonBadImage    = "bad_image"
	reasonStartFailed = "start_failed"
)

// Provisioner makes VMs.
type Provisioner struct {
	Fleet  *fleet.Fleet
	Images *image.Fetcher
	Pool   string
	// Wake has a target looked at again.
	Wake func(target string)
}

// look is one look at one VM.
type look struct {
	*Provisioner
	*memory
	task   *worker.Task
	params action.VMPresentParams
	conn   hypervisor.Conn
}

// memory is what a try keeps between its looks.
type memory struct {
	fetch    *image.Fetch
	fetchErr error // why the last fetch broke off
	started  bool
}

// Present is the worker.Func of vm.present.
func (p *Provisioner) Present(ctx context.Context, t *worker.Task, params action.VMPresentParams) error {
	if t.Parent == "" {
		return worker.Fail(api.ReasonInvalid, "a VM needs a parent, which is its hypervisor")
	}
	if strings.Contains(t.Target, "/") || len(t.Target) > maxName {
		return worker.Fail(api.ReasonInvalid, "a VM's name may have at most %d characters, and no /", maxName)
	}
	conn, err := p.Fleet.Parent(ctx, t)
	if err != nil {
		err = fmt.Errorf("connect to %s: %w", t.Parent, err)
	} else {
		err = look{p, worker.Memory[memory](t), t, params, conn}.present(ctx)
	}
	if refusal, ok := errors.AsType[*hypervisor.Refusal](err); ok {
		return worker.Fail(reasonRefused, "%s: %s", t.Parent, refusal.Message)
	}
	return err
}

func (l look) present(ctx context.Context) error {
	name := l.task.Target
	domain, status, err := l.conn.Domain(ctx, name)
	if errors.Is(err, hypervisor.ErrNotFound) {
		if err := l.create(ctx); err != nil {
			return err
		}
		domain, status, err = l.conn.Domain(ctx, name)
	}
	if err != nil {
		return err
	}
	if domain.Mark == mark && !status.Autostart {
		if err := l.task.Change("autostart", true, func() error { return l.conn.Autostart(ctx, name) }); err != nil {
			return err
		}
	}
	switch state := status.State; {
	case state == hypervisor.Running:
		l.task.Say("%s", strings.Join(append([]string{"running on " + l.task.Parent}, l.remarks(domain)...), "; "))
		return nil
	case state == hypervisor.Crashed:
		return worker.Fail(reasonStartFailed, "it has crashed on %s; stop it with virsh destroy, and retry", l.task.Parent)
	case state == hypervisor.Stopped && l.started:
		return worker.Fail(reasonStartFailed, "it started on %s, and stopped again", l.task.Parent)
	case state == hypervisor.Stopped:
		return l.start(ctx)
	case state == hypervisor.Starting:
		return worker.Working("still starting on %s", l.task.Parent)
	}
	return worker.Waiting("still %s on %s", status.State, l.task.Parent)
}

// create defines the domain, after all that it needs.
func (l look) create(ctx context.Context) error {
	domain := describe(l.task.Target, l.params)
	summary := fmt.Sprintf("%d vCPU, %s on %s", domain.CPUs, memoryOf(domain), l.task.Parent)
	if l.task.Check {
		l.task.Record("domain", summary) // whichever step comes first, this is where it leads
	}
	var err error
	if domain.Disks, err = l.disks(ctx, domain); err != nil {
		return err
	}
	err = l.task.Change("domain", summary, func() error { return l.conn.Define(ctx, domain) })
	if errors.Is(err, hypervisor.ErrExists) {
		return nil
	}
	return err
}

// start leaves success to the next look, which the domain's event brings about.
func (l look) start(ctx context.Context) error {
	name := l.task.Target
	err := l.task.Change("state", hypervisor.Running, func() error { return l.conn.Start(ctx, name) })
	if refusal, ok := errors.AsType[*hypervisor.Refusal](err); ok {
		// A worker that has since died may have asked first.
		var status hypervisor.Status
		if _, status, err = l.conn.Domain(ctx, name); err == nil && status.State == hypervisor.Stopped {
			return worker.Fail(reasonStartFailed, "%s: %s", l.task.Parent, refusal.Message)
		}
	}
	if err != nil {
		return err
	}
	l.started = true
	return worker.Working("still starting on %s", l.task.Parent)
}
