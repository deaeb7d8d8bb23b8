package sim

import (
	"context"
	"slices"
	"strings"

	"github.com/muster-fleet/muster/internal/maas"
	"github.com/muster-fleet/muster/internal/sim/maassim"
	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/plan"
	"github.com/muster-fleet/muster/pkg/worker"
	maaswatcher "github.com/muster-fleet/muster/services/maas-watcher"
)

type machines struct {
	inert
	maas *maassim.MAAS
}

func (s *Site) startMAAS() (backend, error) {
	sim, err := maassim.New(maassim.Config{Clock: s.Clock, Seed: s.Seed, OnDeployed: s.boot})
	return machines{maas: sim}, err
}

func (m machines) close() { m.maas.Close() }

func (m machines) serve(ctx context.Context, w worker.Config) error {
	return maaswatcher.Run(ctx, maaswatcher.Config{Worker: w, URL: m.maas.URL, APIKey: m.maas.APIKey})
}

// awaited returns the status that a maas.wait stage is first of all waiting for.
func awaited(h *host, stage *plan.Stage) maas.Status {
	params, _ := action.MAASWait.Decode(h.params(stage)) // the plan was validated
	status, _ := maas.ParseStatus(params.Status[0])
	return status
}

func (m machines) place(h *host) (boots bool, err error) {
	boots = h.has(action.MAASDeploy.Name)
	first := slices.IndexFunc(h.stages, func(s *plan.Stage) bool { return strings.HasPrefix(s.Action, "maas.") })
	if first < 0 || h.stages[first].Action == action.MAASEnlist.Name {
		return boots, nil
	}
	status := maas.Ready
	if h.stages[first].Action == action.MAASWait.Name {
		switch status = awaited(h, h.stages[first]); status {
		case maas.Ready:
			status = maas.Commissioning
		case maas.Deployed:
			status, boots = maas.Deploying, true
		default:
		}
	}
	return boots, m.maas.Add(maassim.Machine{Name: h.Name, Status: status})
}

func (m machines) kill(name string) {
	m.maas.Inject(name, maassim.HangCommissioning, maassim.Always)
	m.maas.Inject(name, maassim.HangDeploying, maassim.Always)
}

func (m machines) fail(f Fault, h *host, stage *plan.Stage) {
	switch stage.Action {
	case action.MAASEnlist.Name:
		m.maas.Inject(h.Name, maassim.RejectEnlistment, f.times(maassim.Always))
	case action.MAASWait.Name, action.MAASDeploy.Name:
		fault := maassim.FailDeployment
		if stage.Action == action.MAASWait.Name && awaited(h, stage) != maas.Deployed {
			fault = maassim.FailCommissioning
		}
		m.maas.Inject(h.Name, fault, f.times(maassim.Always))
	}
}
