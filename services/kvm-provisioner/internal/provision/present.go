package provision

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/muster-fleet/muster/internal/hypervisor"
	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/kvm-provisioner/internal/image"
)

// build is one look of vm.present.
type build struct {
	vm
	*memory
	params action.VMPresentParams
}

// memory is what a try keeps between its looks.
type memory struct {
	resources *hypervisor.Resources // once the VM is known to fit them
	fetch     *image.Fetch
	fetchErr  error // why the last fetch broke off
	started   bool
}

// Present is the worker.Func of vm.present.
func (p *Provisioner) Present(ctx context.Context, t *worker.Task, params action.VMPresentParams) error {
	return p.look(ctx, t, func(v vm) error { return build{v, worker.Memory[memory](t), params}.present(ctx) })
}

func (b build) present(ctx context.Context) error {
	domain, status, err := b.conn.Domain(ctx, b.name)
	if errors.Is(err, hypervisor.ErrNotFound) {
		if err := b.create(ctx); err != nil {
			return err
		}
		domain, status, err = b.conn.Domain(ctx, b.name)
	}
	if err != nil {
		return err
	}
	if on := b.params.Autostart; domain.Mark == hypervisor.Made && status.Autostart != on {
		if err := b.task.Change("autostart", on, func() error { return b.conn.Autostart(ctx, b.name, on) }); err != nil {
			return err
		}
	}
	switch state := status.State; {
	case state == hypervisor.Running:
		return b.succeed(ctx, domain)
	case state == hypervisor.Crashed:
		return worker.Fail(reasonStartFailed, "it has crashed on %s%s; stop it with virsh destroy, and retry",
			b.host, b.console(ctx))
	case state == hypervisor.Stopped && b.started:
		return worker.Fail(reasonStartFailed, "it started on %s, and stopped again%s", b.host, b.console(ctx))
	case state == hypervisor.Stopped:
		return b.start(ctx)
	case state == hypervisor.Starting:
		return worker.Working("still starting on %s", b.host)
	case b.task.Last():
		return worker.Waiting("still %s on %s%s", state, b.host, b.console(ctx))
	}
	return worker.Waiting("still %s on %s", status.State, b.host)
}

func (b build) succeed(ctx context.Context, domain hypervisor.Domain) error {
	drift, err := b.drift(ctx, domain)
	if err != nil {
		return err
	}
	message := "running on " + b.host
	if domain.Mark != hypervisor.Made {
		message += "; not made by muster"
	}
	if drift != nil {
		message += "; drift: " + strings.Join(drift, "; ")
	}
	b.task.Say("%s", message)
	b.task.LearnFingerprint(domain.Fingerprint)
	return nil
}

// create defines the domain, after all that it needs.
func (b build) create(ctx context.Context) (err error) {
	domain := describe(b.name, b.params)
	if err := b.fit(ctx, domain); err != nil {
		return err
	}
	summary := fmt.Sprintf("%d vCPU, %s on %s", domain.CPUs, mebibytes(domain.MemoryMiB), b.host)
	if b.task.Check {
		b.task.Record("domain", summary) // whichever step comes first, this is where it leads
	}
	if domain.Disks, err = b.disks(ctx); err != nil {
		return err
	}
	if err := b.attachSeed(ctx, &domain); err != nil {
		return err
	}
	return b.task.Change("domain", summary, func() (err error) {
		if b.resources.LogsToPool { // as a volume, the log can be read through libvirt
			if domain.ConsoleLog, err = b.ensureRaw(ctx, b.volumeName(consoleVolume)); err != nil {
				return err
			}
		}
		return b.conn.Define(ctx, domain) // if another worker was first, the next look finds its domain
	})
}

// start leaves success to the next look, which the domain's event brings about.
func (b build) start(ctx context.Context) error {
	err := b.task.Change("state", hypervisor.Running, func() error { return b.conn.Start(ctx, b.name) })
	if refusal, ok := errors.AsType[*hypervisor.Refusal](err); ok {
		// A worker that has since died may have asked first.
		var state hypervisor.State
		if state, err = b.conn.State(ctx, b.name); err == nil && state == hypervisor.Stopped {
			return worker.Fail(reasonStartFailed, "%s: %s", b.host, refusal.Message)
		}
	}
	if err != nil {
		return err
	}
	b.started = true
	return worker.Working("still starting on %s", b.host)
}
