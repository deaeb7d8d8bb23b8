package sim

import (
	"context"

	"github.com/muster-fleet/muster/internal/sim/virtsim"
	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/plan"
	"github.com/muster-fleet/muster/pkg/worker"
	kvmprovisioner "github.com/muster-fleet/muster/services/kvm-provisioner"
)

type hypervisors struct {
	inert
	virt *virtsim.Sim
}

func (s *Site) startHypervisors() (backend, error) {
	return hypervisors{virt: virtsim.New(virtsim.Config{Clock: s.Clock, Seed: s.Seed, OnStart: s.boot})}, nil
}

func (v hypervisors) close() { v.virt.Close() }

func (v hypervisors) serve(ctx context.Context, w worker.Config) error {
	return kvmprovisioner.Run(ctx, kvmprovisioner.Config{Worker: w, Dial: v.virt.Dial, HTTPClient: v.virt.HTTPClient()})
}

func (v hypervisors) place(h *host) (boots bool, err error) { return h.has(action.VMPresent.Name), nil }

func (v hypervisors) kill(name string) {
	v.virt.Inject(name, virtsim.Unreachable, virtsim.Always)
	v.virt.Inject(name, virtsim.FailsToStart, virtsim.Always)
}

func (v hypervisors) fail(f Fault, h *host, stage *plan.Stage) {
	if stage.Action == action.VMPresent.Name {
		v.virt.Inject(h.Name, virtsim.FailsToStart, f.times(virtsim.Always))
	}
}
