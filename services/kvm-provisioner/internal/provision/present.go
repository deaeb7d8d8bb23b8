package provision

import (
	"context"
	"errors"
	"fmt"
	"path"

	"github.com/muster-fleet/muster/internal/backend/hypervisor"
	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/kvm-provisioner/spec"
)

// build is one look of vm.present.
type build struct {
	vm
	*memory
	params spec.PresentParams
}

// memory is what a try keeps between its looks.
type memory struct {
	resources *hypervisor.Resources // once the VM is known to fit them
	fetches   map[string]*fetching  // by disk
	// vetted tells that the domain was compared with the plan, and accepted is how it differs.
	vetted   bool
	accepted differences
	defined  bool
	started  bool
}

// Present is the worker.Func of vm.present.
func (p *Provisioner) Present(ctx context.Context, t *worker.Task, params spec.PresentParams) error {
	m := worker.Memory[memory](t)
	if m.fetches == nil {
		m.fetches = map[string]*fetching{}
	}
	return p.look(ctx, t, func(v vm) error { return build{v, m, params}.present(ctx) })
}

func (b build) present(ctx context.Context) error {
	if err := b.refreshPool(ctx); err != nil {
		return err
	}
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
	if err := b.vet(ctx, domain, status.State); err != nil {
		return err
	}
	if on := b.params.Autostart; domain.MadeByMuster() && status.Autostart != on {
		if err := b.task.Change("autostart", on, func() error { return b.conn.Autostart(ctx, b.name, on) }); err != nil {
			return err
		}
	}
	switch state := status.State; {
	case state == hypervisor.Running:
		b.succeed(domain)
		return nil
	case state == hypervisor.Crashed:
		return worker.Fail(reasonStartFailed, "it has crashed on %s%s; stop it with virsh destroy, and retry",
			b.host, b.console(ctx))
	case state == hypervisor.Stopped && b.started:
		return worker.Fail(reasonStartFailed, "it started on %s, and stopped again%s", b.host, b.console(ctx))
	case state == hypervisor.Stopped:
		return b.start(ctx, domain)
	case state == hypervisor.Starting:
		return worker.Working("still starting on %s", b.host)
	case b.task.Last():
		return worker.Waiting("still %s on %s%s", state, b.host, b.console(ctx))
	}
	return worker.Waiting("still %s on %s", status.State, b.host)
}

func (b build) console(ctx context.Context) string { return b.vm.console(ctx, b.params.ShowConsole) }

// vet finds every reason to refuse a domain, once in a try and before the domain is changed. Then it claims its disks.
func (b build) vet(ctx context.Context, domain hypervisor.Domain, state hypervisor.State) (err error) {
	if b.vetted {
		return nil
	}
	if !domain.MadeByMuster() && !b.accepts(spec.AcceptForeign) {
		return worker.Fail(reasonNotOurs, "muster did not make this domain on %s; set accept: [foreign] to use it", b.host)
	}
	if b.accepted, err = b.drift(ctx, domain, state); err != nil {
		return err
	}
	if err := b.judge(b.accepted, "the VM on "+b.host+" differs from the plan", "remove it with vm.absent"); err != nil {
		return err
	}
	if state == hypervisor.Stopped && !b.defined {
		if err := b.checkSafeToStart(ctx, domain); err != nil {
			return err
		}
	}
	if domain.MadeByMuster() && !b.task.Last() {
		if err := b.claim(ctx); err != nil {
			return err
		}
	}
	b.vetted = true
	return nil
}

// checkSafeToStart refuses a stopped domain that runs elsewhere, or whose disks have become the base of a clone.
func (b build) checkSafeToStart(ctx context.Context, domain hypervisor.Domain) error {
	if err := b.refuseTwin(ctx, notStopped); err != nil {
		return err
	}
	uses, err := b.conn.Uses(ctx)
	if err != nil {
		return err
	}
	var written []hypervisor.Volume
	for _, disk := range domain.Disks {
		if !disk.ReadOnly {
			written = append(written, hypervisor.Volume{Name: path.Base(disk.Path), Path: disk.Path})
		}
	}
	return b.checkWritable(uses, written)
}

func (b build) succeed(domain hypervisor.Domain) {
	message := "running on " + b.host
	if !domain.MadeByMuster() {
		message += "; not made by muster"
	}
	if len(b.accepted) > 0 {
		message += "; drift: " + b.accepted.String()
	}
	b.task.Say("%s", message)
	if domain.Fingerprint != "" {
		b.task.Output(spec.FingerprintOutput, domain.Fingerprint)
	}
}

// create defines the domain, after all that it needs.
func (b build) create(ctx context.Context) (err error) {
	domain := describe(b.name, b.params)
	if b.allowsOneParent() {
		domain.Parent = b.host
	}
	if err := b.refuseTwin(ctx, anyState); err != nil {
		return err
	}
	if err := b.fit(ctx, domain); err != nil {
		return err
	}
	if err := b.checkLeftovers(ctx); err != nil {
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
		err = b.conn.Define(ctx, domain) // if another worker was first, the next look finds its domain
		b.defined, b.vetted = err == nil, false
		return err
	})
}

// start leaves success to the next look, which the domain's event brings about.
func (b build) start(ctx context.Context, domain hypervisor.Domain) error {
	release, err := b.reserveMemory(ctx, domain.MemoryMiB)
	if err != nil {
		return err
	}
	defer release()
	err = b.task.Change("state", hypervisor.Running, func() error { return b.conn.Start(ctx, b.name) })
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
