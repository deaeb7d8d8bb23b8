// Package standin replaces kvm-provisioner in rehearsals. It runs the real actions against simulated hypervisors.
package standin

import (
	"context"
	"math"
	"slices"
	"sync"

	"github.com/muster-fleet/muster/internal/backend/hypervisor"
	"github.com/muster-fleet/muster/internal/backend/hypervisor/virtsim"
	"github.com/muster-fleet/muster/internal/service/simsite"
	"github.com/muster-fleet/muster/internal/text/cpuset"
	"github.com/muster-fleet/muster/pkg/plan"
	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/kvm-provisioner/internal/hypervisors"
	"github.com/muster-fleet/muster/services/kvm-provisioner/internal/provision"
	"github.com/muster-fleet/muster/services/kvm-provisioner/internal/seed"
	"github.com/muster-fleet/muster/services/kvm-provisioner/spec"
)

type standIn struct {
	simsite.Base
	site *simsite.Site
	virt *virtsim.Sim
}

// New starts the simulated hypervisors.
func New(s *simsite.Site) (simsite.StandIn, error) {
	cfg := virtsim.Config{Clock: s.Clock, Seed: s.Seed, OnStart: s.Boot, DHCP: true, Resources: resources(s)}
	return standIn{site: s, virt: virtsim.New(cfg)}, nil
}

// resources returns hypervisor resources that fit every VM in the plan. A rehearsal cannot know what the real
// hypervisors have, so it never fails a VM for lack of resources.
func resources(s *simsite.Site) *hypervisor.Resources {
	r := &hypervisor.Resources{MemoryMiB: math.MaxUint, PoolFree: math.MaxUint64, EFI: true, LogsToPool: true}
	r.CPUs, _ = cpuset.Parse("0-9999")
	for _, target := range s.Plan.Targets {
		h := s.Host(target.Name)
		for _, stage := range h.Stages {
			if stage.Action != spec.Present.Name {
				continue
			}
			params, _ := spec.Present.Decode(h.Params(stage)) // the plan was validated
			r.Machines = append(r.Machines, params.Machine)
			for _, nic := range params.NICs {
				r.Networks = append(r.Networks, nic.Network)
			}
		}
	}
	return r
}

func (v standIn) Close() { v.virt.Close() }

func (v standIn) Serve(ctx context.Context, cfg worker.Config) error {
	cfg.OnTry = v.onTry
	w := worker.New(cfg, spec.Worker.Service)
	p := provision.New(w, provision.Config{
		Hypervisors: hypervisors.Config{Dial: v.virt.Dial},
		Pool:        virtsim.Pool,
		HTTPClient:  v.virt.HTTPClient(),
		NewKey:      sync.OnceValues(seed.NewKey), // all minions share one key, because generating RSA keys is slow
		Resolves:    func(context.Context, string) bool { return true },

		AdjustReplacement: withSimulatedChecksums,
	})
	p.Register(func(ctx context.Context, t *worker.Task, params spec.PresentParams) error {
		return p.Present(ctx, t, withSimulatedChecksums(params))
	})
	return w.Run(ctx)
}

// withSimulatedChecksums replaces the plan's checksums, which no simulated image would match. Dropping the checksums would
// change the results, because muster also uses them to compare a VM's image with the plan.
func withSimulatedChecksums(params spec.PresentParams) spec.PresentParams {
	params.Disks = slices.Clone(params.Disks)
	for i, disk := range params.Disks {
		if disk.Checksum != "" {
			params.Disks[i].Image, params.Disks[i].Checksum = virtsim.SubstituteImage(disk.Image, disk.Checksum)
		}
	}
	return params
}

// Place sets up a host before the rehearsal starts. The VM starts out running if the plan removes it before creating it, or
// if only a rollback acts on it. Place returns true if the host is down until vm.present boots it.
func (v standIn) Place(h *simsite.Host) (boots bool, err error) {
	creates := func(s *plan.Stage) bool { return s.Action == spec.Present.Name }
	createsOrRemoves := func(s *plan.Stage) bool { return creates(s) || s.Action == spec.Absent.Name }
	stages := h.NormalStages()
	first := slices.IndexFunc(stages, createsOrRemoves)
	if first >= 0 && creates(stages[first]) {
		return true, nil
	}
	if slices.ContainsFunc(h.Stages, createsOrRemoves) {
		v.virt.Set(h.Parent, h.Name, hypervisor.Running)
	}
	// A stage before vm.absent expects the old VM to be up, so the host must then boot at once.
	return first == 0 && slices.ContainsFunc(stages, creates), nil
}

func (v standIn) Kill(name string) { v.virt.Inject(name, virtsim.Unreachable, virtsim.Always) }

// onTry prepares the simulator before each try. If the rehearsal has a fault for the try, onTry makes the action fail.
// Otherwise onTry clears the VM's faults.
func (v standIn) onTry(t *worker.Task) error {
	fails := v.site.Fails(t)
	times := 0
	if fails {
		times = virtsim.Always
	}
	v.virt.Inject(t.Target, virtsim.FailsToStart, times)
	v.virt.Inject(t.Target, virtsim.FailsToStop, times)
	switch {
	case t.Action == spec.Wait.Name:
		v.setAwaitedState(t, fails)
	case t.Action == spec.Present.Name:
		v.virt.RemovePlaceholder(t.Parent, t.Target)
		if fails {
			v.virt.PowerOff(t.Target)
		}
	case fails: // vm.absent can fail only if there is a running VM to stop
		v.virt.Set(t.Parent, t.Target, hypervisor.Running)
	}
	return nil
}

// setAwaitedState puts the VM in the state that vm.wait is waiting for, or crashes the VM if the try must fail.
func (v standIn) setAwaitedState(t *worker.Task, fails bool) {
	h := v.site.Host(t.Target)
	params, _ := spec.Wait.Decode(h.Params(h.Stage(t.Stage))) // the plan was validated
	state := hypervisor.State(params.State)
	if params.State == "absent" {
		state = hypervisor.Undefined
	}
	if fails {
		state = hypervisor.Crashed
	}
	v.virt.Set(h.Parent, h.Name, state)
}

func (v standIn) Untested() []string {
	if !v.site.Uses(spec.Present.Name) {
		return []string{"VMs: no real hypervisor was asked which VMs it has."}
	}
	sentences := []string{
		"Hypervisors: the simulated ones have room for every VM, and every bridge and network. No guest booted.",
	}
	if v.hasImages() {
		sentences = append(sentences, "Images: no image URL was fetched, and no checksum was verified.")
	}
	return sentences
}

func (v standIn) hasImages() bool {
	for i, stage := range v.site.Plan.Stages {
		if stage.Action == spec.Present.Name && slices.ContainsFunc(stage.Targets, func(target int) bool {
			params, err := spec.Present.Decode(v.site.Plan.Params(i, target))
			return err != nil || len(params.Needs()["images"]) > 0
		}) {
			return true
		}
	}
	return false
}
