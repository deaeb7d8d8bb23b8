// Package standin plays kvm-provisioner in rehearsals: the real worker on simulated hypervisors.
package standin

import (
	"context"
	"math"
	"slices"

	"github.com/muster-fleet/muster/internal/service/simsite"

	"github.com/muster-fleet/muster/internal/backend/hypervisor"
	"github.com/muster-fleet/muster/internal/backend/hypervisor/virtsim"
	"github.com/muster-fleet/muster/internal/text/cpuset"
	"github.com/muster-fleet/muster/pkg/plan"
	"github.com/muster-fleet/muster/pkg/worker"
	kvmprovisioner "github.com/muster-fleet/muster/services/kvm-provisioner"
	"github.com/muster-fleet/muster/services/kvm-provisioner/spec"
)

type hypervisors struct {
	simsite.Base
	site *simsite.Site
	virt *virtsim.Sim
}

// New starts the stand-in.
func New(s *simsite.Site) (simsite.StandIn, error) {
	cfg := virtsim.Config{Clock: s.Clock, Seed: s.Seed, OnStart: s.Boot, Resources: resources(s)}
	return hypervisors{site: s, virt: virtsim.New(cfg)}, nil
}

// resources are all that the plan's VMs ask for, since only a real hypervisor can say what fits it.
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

func (v hypervisors) Close() { v.virt.Close() }

func (v hypervisors) Serve(ctx context.Context, w worker.Config) error {
	w.OnTry = v.onTry
	return kvmprovisioner.Run(ctx, kvmprovisioner.Config{
		Worker: w, Dial: v.virt.Dial, HTTPClient: v.virt.HTTPClient(), Rehearsal: true,
	})
}

// Place has a VM running already if the first thing that the plan does to it is to remove it.
func (v hypervisors) Place(h *simsite.Host) (boots bool, err error) {
	first := slices.IndexFunc(h.Stages, func(s *plan.Stage) bool {
		return s.Action == spec.Present.Name || s.Action == spec.Absent.Name
	})
	if first >= 0 && h.Stages[first].Action == spec.Absent.Name {
		v.virt.Set(h.Parent, h.Name, hypervisor.Running)
	}
	return h.Has(spec.Present.Name), nil
}

func (v hypervisors) Kill(name string) { v.virt.Inject(name, virtsim.Unreachable, virtsim.Always) }

// onTry sets a VM up to fail in the stage that is to fail, and in no other. It also does what a vm.wait waits for.
func (v hypervisors) onTry(t *worker.Task) error {
	fails, times := v.site.Fails(t), 0
	if fails {
		times = virtsim.Always
	}
	v.virt.Inject(t.Target, virtsim.FailsToStart, times)
	v.virt.Inject(t.Target, virtsim.FailsToStop, times)
	switch {
	case t.Action == spec.Wait.Name:
		v.await(t, fails)
	case t.Action == spec.Present.Name:
		v.virt.DropStandIn(t.Parent, t.Target)
		if fails {
			v.virt.PowerOff(t.Target)
		}
	case fails:
		v.virt.Set(t.Parent, t.Target, hypervisor.Running)
	}
	return nil
}

func (v hypervisors) await(t *worker.Task, fails bool) {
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
