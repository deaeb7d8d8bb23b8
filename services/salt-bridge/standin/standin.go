// Package standin plays salt-bridge in rehearsals: the real worker on a simulated Salt master.
package standin

import (
	"cmp"
	"context"

	"github.com/muster-fleet/muster/internal/service/simsite"

	"github.com/muster-fleet/muster/internal/backend/salt/saltsim"
	"github.com/muster-fleet/muster/pkg/plan"
	"github.com/muster-fleet/muster/pkg/worker"
	saltbridge "github.com/muster-fleet/muster/services/salt-bridge"
	"github.com/muster-fleet/muster/services/salt-bridge/spec"
)

type minions struct {
	site *simsite.Site
	salt *saltsim.Master
}

// New starts the stand-in.
func New(s *simsite.Site) (simsite.StandIn, error) {
	master, err := saltsim.New(saltsim.Config{Clock: s.Clock, Seed: s.Seed, AutoAccept: true})
	return minions{site: s, salt: master}, err
}

func (m minions) Close() { m.salt.Close() }

func (m minions) Serve(ctx context.Context, w worker.Config) error {
	w.OnTry = m.onTry
	return saltbridge.Run(ctx, saltbridge.Config{
		Worker:   w,
		Settings: spec.Settings{URL: m.salt.URL, Username: m.salt.Username, Password: m.salt.Password, EAuth: m.salt.EAuth},
	})
}

// Place gives a key to a host whose key is to be deleted, even if it has yet to boot.
func (m minions) Place(h *simsite.Host) (bool, error) {
	if h.Has(spec.KeyAbsent.Name) {
		m.salt.Add(h.Name)
	}
	return false, nil
}

func (m minions) Booted(h *simsite.Host) { m.salt.Boot(h.Name) }

func (m minions) Kill(name string) { m.salt.Inject(name, saltsim.NeverRegisters, saltsim.Always) }

func (m minions) Fail(f simsite.Fault, h *simsite.Host, stage *plan.Stage) {
	if stage.Action == spec.Registered.Name {
		m.salt.Inject(h.Name, saltsim.NeverRegisters, f.Times(saltsim.Always))
	}
}

func (m minions) expect(t *worker.Task) {
	h := m.site.Host(t.Target)
	params, _ := spec.Registered.Decode(h.Params(h.Stage(t.Stage))) // the plan was validated
	seeded, _ := t.Inputs[spec.FingerprintInput].(string)
	if fingerprint := cmp.Or(params.Fingerprint, seeded); fingerprint != "" {
		m.salt.SetFingerprint(t.Target, fingerprint)
	}
}

var jobFaults = map[string]saltsim.Fault{
	spec.Reachable.Name: saltsim.DoesNotAnswer,
	spec.Refresh.Name:   saltsim.RefreshFails,
	spec.State.Name:     saltsim.StateFails,
	spec.KeyAbsent.Name: saltsim.KeyStays,
}

// onTry gives a minion the key that is expected of it. It switches its faults on for the stage that is to fail, and
// off for any other.
func (m minions) onTry(t *worker.Task) error {
	if t.Action == spec.Registered.Name {
		m.expect(t)
	}
	if _, isJob := jobFaults[t.Action]; !isJob {
		return nil
	}
	for name, fault := range jobFaults {
		times := 0
		if name == t.Action && m.site.Fails(t) {
			times = saltsim.Always
		}
		m.salt.Inject(t.Target, fault, times)
	}
	return nil
}
