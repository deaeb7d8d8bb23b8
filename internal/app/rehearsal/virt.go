package rehearsal

import (
	"context"
	"math"
	"slices"

	"github.com/muster-fleet/muster/internal/backend/hypervisor"
	"github.com/muster-fleet/muster/internal/backend/hypervisor/virtsim"
	"github.com/muster-fleet/muster/internal/text/cpuset"
	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/plan"
	"github.com/muster-fleet/muster/pkg/worker"
	kvmprovisioner "github.com/muster-fleet/muster/services/kvm-provisioner"
)

type hypervisors struct {
	inert
	site *Site
	virt *virtsim.Sim
}

func (s *Site) startHypervisors() (backend, error) {
	cfg := virtsim.Config{Clock: s.Clock, Seed: s.Seed, OnStart: s.boot, Resources: s.resources()}
	return hypervisors{site: s, virt: virtsim.New(cfg)}, nil
}

// resources are all that the plan's VMs ask for, since only a real hypervisor can say what fits it.
func (s *Site) resources() *hypervisor.Resources {
	r := &hypervisor.Resources{MemoryMiB: math.MaxUint, PoolFree: math.MaxUint64, EFI: true, LogsToPool: true}
	r.CPUs, _ = cpuset.Parse("0-9999")
	for _, h := range s.hosts {
		for _, stage := range h.stages {
			if stage.Action != action.VMPresent.Name {
				continue
			}
			params, _ := action.VMPresent.Decode(h.params(stage)) // the plan was validated
			r.Machines = append(r.Machines, params.Machine)
			for _, nic := range params.NICs {
				r.Networks = append(r.Networks, nic.Network)
			}
		}
	}
	return r
}

func (v hypervisors) close() { v.virt.Close() }

func (v hypervisors) serve(ctx context.Context, w worker.Config) error {
	w.OnTry = v.onTry
	return kvmprovisioner.Run(ctx, kvmprovisioner.Config{
		Worker: w, Dial: v.virt.Dial, HTTPClient: v.virt.HTTPClient(), Rehearsal: true,
	})
}

// place has a VM running already if the first thing that the plan does to it is to remove it.
func (v hypervisors) place(h *host) (boots bool, err error) {
	first := slices.IndexFunc(h.stages, func(s *plan.Stage) bool {
		return s.Action == action.VMPresent.Name || s.Action == action.VMAbsent.Name
	})
	if first >= 0 && h.stages[first].Action == action.VMAbsent.Name {
		v.virt.Set(h.Parent, h.Name, hypervisor.Running)
	}
	return h.has(action.VMPresent.Name), nil
}

func (v hypervisors) kill(name string) { v.virt.Inject(name, virtsim.Unreachable, virtsim.Always) }

// onTry sets a VM up to fail in the stage that is to fail, and in no other. It also does what a vm.wait waits for.
func (v hypervisors) onTry(t *worker.Task) {
	fails, times := v.site.fails(t.Target, t.Stage, t.Try), 0
	if fails {
		times = virtsim.Always
	}
	v.virt.Inject(t.Target, virtsim.FailsToStart, times)
	v.virt.Inject(t.Target, virtsim.FailsToStop, times)
	switch {
	case t.Action == action.VMWait.Name:
		v.await(t, fails)
	case t.Action == action.VMPresent.Name:
		v.virt.DropStandIn(t.Parent, t.Target)
		if fails {
			v.virt.PowerOff(t.Target)
		}
	case fails:
		v.virt.Set(t.Parent, t.Target, hypervisor.Running)
	}
}

func (v hypervisors) await(t *worker.Task, fails bool) {
	h := v.site.host(t.Target)
	params, _ := action.VMWait.Decode(h.params(h.stage(t.Stage))) // the plan was validated
	state := hypervisor.State(params.State)
	if params.State == "absent" {
		state = hypervisor.Undefined
	}
	if fails {
		state = hypervisor.Crashed
	}
	v.virt.Set(h.Parent, h.Name, state)
}
