package provision

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"

	"github.com/muster-fleet/muster/internal/backend/hypervisor"
	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/kvm-provisioner/spec"
)

// creation holds the state of one call of Present.
type creation struct {
	vm
	*tryState
	params spec.PresentParams
}

// tryState holds what a try keeps from one call of Present to the next.
type tryState struct {
	resources *hypervisor.Resources  // cached after the first read; see checkFit
	fetches   map[string]*fetchState // by disk name
	verified  bool                   // the domain has passed verifyDomain
	accepted  differences            // the differences from the plan that `accept` allows
	defined   bool                   // this try defined the domain
	started   bool                   // this try started the domain
	hasDisks  bool                   // a check has found the domain, or disks that a new domain would reuse

	toResize differences // the differences from the plan that `resize` is to correct
	resized  bool        // this try has written the new size
	search   addressSearch

	hardwareDoubts   []string // what only a start would show; see checkFit
	addressesChecked bool     // no other VM of the plan has one of this VM's addresses
}

// Present implements the action vm.present, which creates and starts a VM.
func (p *Provisioner) Present(ctx context.Context, t *worker.Task, params spec.PresentParams) error {
	f, err := p.forecast(ctx, t)
	if err != nil {
		return err
	}
	state := worker.Memory[tryState](t)
	if !state.addressesChecked {
		if err := f.checkAddresses(ctx, t, f.current, params.Claims()); err != nil {
			return err
		}
		state.addressesChecked = true
	}
	if t.Check {
		return preview{creation: creation{vm{Provisioner: p, task: t, name: t.Target}, state, params}, forecast: f}.run(ctx)
	}
	return p.withVM(ctx, t, func(v vm) error { return creation{v, state, params}.present(ctx) })
}

func (c creation) present(ctx context.Context) error {
	if err := c.refreshPool(ctx); err != nil {
		return err
	}
	domain, status, err := c.conn.Domain(ctx, c.name)
	if errors.Is(err, hypervisor.ErrNotFound) {
		if err := c.create(ctx); err != nil {
			return err
		}
		domain, status, err = c.conn.Domain(ctx, c.name)
	}
	if err != nil {
		return err
	}
	err = c.advance(ctx, domain, status)
	if status.State == hypervisor.Stopped && endsTry(err) {
		return c.restartAsBefore(ctx, failIfRefused(c.host, err))
	}
	return err
}

// advanceAgain reads the domain after a change, and takes the next step in the same call of Present.
func (c creation) advanceAgain(ctx context.Context) error {
	domain, status, err := c.conn.Domain(ctx, c.name)
	if err != nil {
		return err
	}
	return c.advance(ctx, domain, status)
}

// advance takes the next step with a domain that exists.
func (c creation) advance(ctx context.Context, domain hypervisor.Domain, status hypervisor.Status) error {
	if status.State == hypervisor.Stopped && len(c.toResize) > 0 {
		c.verified = false // the shutdown may have taken minutes, in which someone may have taken a snapshot
	}
	if err := c.verifyDomain(ctx, domain, status.State); err != nil {
		return c.deferFailure(err, status.State)
	}
	if on := c.params.Autostart; domain.MadeByMuster() && status.Autostart != on {
		if err := c.task.Change("autostart", on, func() error { return c.conn.SetAutostart(ctx, c.name, on) }); err != nil {
			return err
		}
	}
	switch state := status.State; {
	case len(c.toResize) > 0 && state != hypervisor.Crashed && state != hypervisor.Starting:
		return c.resize(ctx, domain, state)
	case state == hypervisor.Running:
		return c.succeed(ctx, domain)
	case state == hypervisor.Crashed:
		return worker.Fail(spec.ReasonStartFailed, "the VM has crashed on %s%s; stop it with virsh destroy, and retry",
			c.host, c.consoleNote(ctx))
	case state == hypervisor.Stopped && c.started:
		return worker.Fail(spec.ReasonStartFailed, "the VM started on %s, but stopped again%s", c.host, c.consoleNote(ctx))
	case state == hypervisor.Stopped:
		return c.start(ctx, domain)
	case state == hypervisor.Starting:
		return worker.Working("still starting on %s", c.host)
	case c.task.Last():
		return worker.Waiting("still %s on %s%s", state, c.host, c.consoleNote(ctx))
	}
	return worker.Waiting("still %s on %s", status.State, c.host)
}

func (c creation) consoleNote(ctx context.Context) string {
	return c.vm.consoleNote(ctx, c.params.ShowConsole)
}

// verifyDomain fails if muster did not create the domain, or if the domain differs from the plan or is unsafe to start.
// It ignores a problem that the plan's `accept` parameter allows. If the checks pass, it records in the pool that a
// domain owns the disks (see markDefined). The checks run once per try, before the domain is changed.
func (c creation) verifyDomain(ctx context.Context, domain hypervisor.Domain, state hypervisor.State) (err error) {
	if c.verified {
		return nil
	}
	if !domain.MadeByMuster() && !c.accepts(spec.AcceptForeign) {
		return worker.Fail(spec.ReasonNotOurs,
			"the domain on %s was not created by muster; set accept: [foreign] to use it", c.host)
	}
	if c.accepted, err = c.findDifferences(ctx, domain, state); err != nil {
		return err
	}
	c.toResize = nil
	if c.params.Resize && !c.resized {
		c.toResize = c.accepted.where(isResizable)
		c.accepted = slices.DeleteFunc(c.accepted, isResizable)
	}
	remedy := "remove it with vm.absent"
	if rejected := c.accepted.where(c.rejects); !c.params.Resize && len(rejected.where(isResizable)) == len(rejected) {
		remedy = "set resize: true to restart it with the new size"
	}
	if err := c.requireAccepted(c.accepted, "the VM on "+c.host+" differs from the plan", remedy); err != nil {
		return err
	}
	if state == hypervisor.Stopped && !c.defined || len(c.toResize) > 0 {
		if err := c.checkSafeToStart(ctx, domain); err != nil {
			return err
		}
	}
	if len(c.toResize) > 0 {
		if err := c.checkResize(ctx, domain); err != nil {
			return err
		}
	}
	if domain.MadeByMuster() && !c.task.Last() {
		if err := c.markDefined(ctx); err != nil {
			return err
		}
	}
	c.verified = true
	return nil
}

// checkSafeToStart fails if the VM is active on another hypervisor, or if another domain or a clone needs its disks.
func (c creation) checkSafeToStart(ctx context.Context, domain hypervisor.Domain) error {
	if err := c.checkNoTwin(ctx, notStopped); err != nil {
		return err
	}
	uses, err := c.conn.FileUses(ctx)
	if err != nil {
		return err
	}
	var written []hypervisor.Volume
	for _, disk := range domain.Disks {
		if !disk.ReadOnly {
			written = append(written, hypervisor.Volume{Name: path.Base(disk.Path), Path: disk.Path})
		}
	}
	return c.checkWritable(uses, written)
}

// succeed ends the try for a VM that is running, once the VM's address is known or no longer awaited.
func (c creation) succeed(ctx context.Context, domain hypervisor.Domain) error {
	if c.shutDownInThisTry() {
		c.task.Record(changeShutdown, "requested") // an earlier worker may have done all the steps
	}
	remark, err := c.learnAddress(ctx, domain)
	if err != nil {
		return err
	}
	message := "running on " + c.host + remark
	if !domain.MadeByMuster() {
		message += "; not made by muster"
	}
	if len(c.accepted) > 0 {
		message += "; drift: " + c.accepted.String()
	}
	c.task.Say("%s", message)
	if domain.Fingerprint != "" {
		c.task.Output(spec.FingerprintOutput, domain.Fingerprint)
	}
	if domain.HostKey != "" && domain.MadeByMuster() { // a clone has the original's metadata, but makes its own key
		c.task.Output(spec.HostKeyOutput, domain.HostKey)
	}
	return nil
}

// create creates the VM's disks and cloud-init disk, and then defines the domain.
func (c creation) create(ctx context.Context) (err error) {
	domain := desiredDomain(c.name, c.params)
	if c.allowsOneParent() {
		domain.Parent = c.host
	}
	if err := c.checkNoTwin(ctx, anyState); err != nil {
		return err
	}
	if err := c.checkFit(ctx); err != nil {
		return err
	}
	if err := c.checkLeftovers(ctx); err != nil {
		return err
	}
	if domain.Disks, err = c.ensureDisks(ctx); err != nil {
		return err
	}
	if err := c.attachSeed(ctx, &domain); err != nil {
		return err
	}
	if domain.OldLeases, err = c.listLeases(ctx, domain); err != nil {
		return err
	}
	return c.task.Change("domain", describeDomain(domain, c.host), func() (err error) {
		if c.resources.LogsToPool { // make the log a volume, so that it can be read through libvirt
			if domain.ConsoleLog, err = c.ensureRaw(ctx, c.volumeName(consoleVolume)); err != nil {
				return err
			}
		}
		err = c.conn.Define(ctx, domain) // if another worker defined it first, the next call finds it
		c.defined = err == nil
		c.verified = false
		return err
	})
}

func describeDomain(d hypervisor.Domain, host string) string {
	return fmt.Sprintf("%d vCPU, %s on %s", d.CPUs, mebibytes(d.MemoryMiB), host)
}

// start starts the domain, but does not end the try. libvirt's event for the start causes another call of Present,
// which sees that the domain is running and reports success.
func (c creation) start(ctx context.Context, domain hypervisor.Domain) error {
	if err := c.powerOn(ctx, domain); err != nil {
		return err
	}
	if c.task.Last() { // no further call follows
		return c.advanceAgain(ctx)
	}
	return worker.Working("still starting on %s", c.host)
}

func (c creation) powerOn(ctx context.Context, domain hypervisor.Domain) error {
	release, err := c.reserveMemory(ctx, domain.MemoryMiB)
	if err != nil {
		return err
	}
	defer release()
	err = c.change("state", hypervisor.Running, func() error { return c.conn.Start(ctx, c.name) })
	if refusal, ok := errors.AsType[*hypervisor.Refusal](err); ok {
		// libvirt refuses to start a domain that is not stopped. That refusal is harmless, because an earlier worker may have
		// started the domain and then died.
		var state hypervisor.State
		state, err = c.conn.State(ctx, c.name)
		if err == nil && state == hypervisor.Stopped {
			return worker.Fail(spec.ReasonStartFailed, "%s: %s", c.host, refusal.Message)
		}
	}
	c.started = c.started || err == nil
	return err
}
