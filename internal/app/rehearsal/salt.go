package rehearsal

import (
	"cmp"
	"context"

	"github.com/muster-fleet/muster/internal/backend/salt/saltsim"
	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/plan"
	"github.com/muster-fleet/muster/pkg/worker"
	saltbridge "github.com/muster-fleet/muster/services/salt-bridge"
)

type minions struct {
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

// place gives a key to a host whose key is to be deleted, even if it has yet to boot.
func (m minions) place(h *host) (bool, error) {
	if h.has(action.SaltKeyAbsent.Name) {
		m.salt.Add(h.Name)
	}
	return false, nil
}

func (m minions) booted(h *host) { m.salt.Boot(h.Name) }

func (m minions) kill(name string) { m.salt.Inject(name, saltsim.NeverRegisters, saltsim.Always) }

func (m minions) fail(f Fault, h *host, stage *plan.Stage) {
	if stage.Action == action.SaltRegistered.Name {
		m.salt.Inject(h.Name, saltsim.NeverRegisters, f.times(saltsim.Always))
	}
}

func (m minions) expect(t *worker.Task) {
	h := m.site.host(t.Target)
	params, _ := action.SaltRegistered.Decode(h.params(h.stage(t.Stage))) // the plan was validated
	if fingerprint := cmp.Or(params.Fingerprint, t.Fingerprint); fingerprint != "" {
		m.salt.SetFingerprint(t.Target, fingerprint)
	}
}

var jobFaults = map[string]saltsim.Fault{
	action.SaltReachable.Name: saltsim.DoesNotAnswer,
	action.SaltRefresh.Name:   saltsim.RefreshFails,
	action.SaltState.Name:     saltsim.StateFails,
	action.SaltKeyAbsent.Name: saltsim.KeyStays,
}

// onTry gives a minion the key that is expected of it. It switches its faults on for the stage that is to fail, and
// off for any other.
func (m minions) onTry(t *worker.Task) {
	if t.Action == action.SaltRegistered.Name {
		m.expect(t)
	}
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
