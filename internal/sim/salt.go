package sim

import (
	"context"

	"github.com/muster-fleet/muster/internal/sim/saltsim"
	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/plan"
	"github.com/muster-fleet/muster/pkg/worker"
	saltbridge "github.com/muster-fleet/muster/services/salt-bridge"
)

type minions struct {
	inert
	site *Site
	salt *saltsim.Master
}

func (s *Site) startSalt() (backend, error) {
	master, err := saltsim.New(saltsim.Config{Clock: s.Clock, Seed: s.Seed, AutoAccept: true})
	return minions{site: s, salt: master}, err
}

func (m minions) close() { m.salt.Close() }

func (m minions) serve(ctx context.Context, w worker.Config) error {
	w.OnTry = m.onTry
	return saltbridge.Run(ctx, saltbridge.Config{
		Worker: w, URL: m.salt.URL, Username: m.salt.Username, Password: m.salt.Password, EAuth: m.salt.EAuth,
	})
}

func (m minions) booted(h *host) { m.salt.Boot(h.Name) }

func (m minions) kill(name string) { m.salt.Inject(name, saltsim.NeverRegisters, saltsim.Always) }

func (m minions) fail(f Fault, h *host, stage *plan.Stage) {
	if stage.Action == action.SaltRegistered.Name {
		m.salt.Inject(h.Name, saltsim.NeverRegisters, f.times(saltsim.Always))
	}
}

var jobFaults = map[string]saltsim.Fault{
	action.SaltReachable.Name: saltsim.DoesNotAnswer,
	action.SaltRefresh.Name:   saltsim.RefreshFails,
	action.SaltState.Name:     saltsim.StateFails,
}

// onTry switches a minion's faults on for the stage that is to fail, and off for any other.
func (m minions) onTry(t *worker.Task) {
	if _, isJob := jobFaults[t.Action]; !isJob {
		return
	}
	for name, fault := range jobFaults {
		times := 0
		if name == t.Action && m.site.fails(t.Target, t.Stage, t.Try) {
			times = saltsim.Always
		}
		m.salt.Inject(t.Target, fault, times)
	}
}
