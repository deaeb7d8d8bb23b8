// Package standin replaces salt-bridge in rehearsals. It runs the real worker against a simulated Salt master.
package standin

import (
	"cmp"
	"context"
	"time"

	"github.com/muster-fleet/muster/internal/backend/salt/saltsim"
	"github.com/muster-fleet/muster/internal/service/simsite"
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

// Place adds an accepted key for a host that has a salt.key_absent stage, so that the stage has a key to delete. It
// does so even if the host has not booted yet.
func (m minions) Place(h *simsite.Host) (bool, error) {
	if h.Has(spec.KeyAbsent.Name) {
		m.salt.Add(h.Name)
	}
	return false, nil
}

func (m minions) Booted(h *simsite.Host) {
	if h.IsUp(m.site.Clock.Now()) {
		m.salt.Add(h.Name)
		return
	}
	m.salt.Boot(h.Name)
}

func (m minions) Kill(name string) { m.salt.Inject(name, saltsim.NeverRegisters, saltsim.Always) }

// Fail keeps a minion from registering. In a block, earlier stages may need the minion, so onTry fails the try instead.
func (m minions) Fail(f simsite.Fault, h *simsite.Host, stage *plan.Stage) {
	if stage.Action == spec.Registered.Name && stage.Block == "" {
		m.salt.Inject(h.Name, saltsim.NeverRegisters, f.Times(saltsim.Always))
	}
}

// setExpectedKey gives the simulated minion the key fingerprint that a salt.registered try expects.
func (m minions) setExpectedKey(t *worker.Task) {
	h := m.site.Host(t.Target)
	params, _ := spec.Registered.Decode(h.Params(h.Stage(t.Stage))) // cannot fail: the plan has been validated
	seeded, _ := t.Inputs[spec.FingerprintInput].(string)
	if fingerprint := cmp.Or(params.Fingerprint, seeded); fingerprint != "" {
		m.salt.SetFingerprint(t.Target, fingerprint)
	}
}

// jobFaults maps each action to the simulated fault that makes the action fail.
var jobFaults = map[string]saltsim.Fault{
	spec.Reachable.Name: saltsim.DoesNotAnswer,
	spec.Refresh.Name:   saltsim.RefreshFails,
	spec.State.Name:     saltsim.StateFails,
	spec.Highstate.Name: saltsim.StateFails,
	spec.Call.Name:      saltsim.CallFails,
	spec.Reboot.Name:    saltsim.RebootFails,
	spec.KeyAbsent.Name: saltsim.KeyStays,
}

// onTry prepares the simulated minion before each try. For salt.registered, it gives the minion the expected key. For
// the other actions, it injects the action's fault if the try is meant to fail, and clears the rest of jobFaults.
func (m minions) onTry(t *worker.Task) error {
	// A check does not wait for a minion that is still booting, and would take its name for a misspelt one.
	if h, now := m.site.Host(t.Target), m.site.Clock.Now(); t.Check && !m.site.Fails(t) && h.IsUp(now.Add(time.Hour)) {
		m.salt.Add(h.Name)
	}
	if t.Action == spec.Registered.Name {
		if m.site.Fails(t) && m.site.IsInBlock(t) {
			return simsite.ErrSimulated
		}
		m.setExpectedKey(t)
	}
	if value, isUsed := m.site.MadeUpOutputs(t.Stage)[spec.ValueOutput]; isUsed {
		m.salt.SetReturn(t.Target, value)
	}
	own, isJob := jobFaults[t.Action]
	if !isJob {
		return nil
	}
	for _, fault := range jobFaults {
		m.salt.Inject(t.Target, fault, 0)
	}
	if m.site.Fails(t) {
		m.salt.Inject(t.Target, own, saltsim.Always)
	}
	return nil
}

func (m minions) Untested() []string {
	sentences := []string{"Minions: the simulated master accepts every name, so a misspelt minion passes."}
	if m.site.Uses(spec.State.Name, spec.Highstate.Name, spec.Refresh.Name) {
		sentences = append(sentences, "Salt states and pillars: none was rendered, and every state name exists.")
	}
	if m.site.Uses(spec.Highstate.Name) {
		sentences = append(sentences, "Salt's top file: it was not read, and every minion matches.")
	}
	if m.site.Uses(spec.Call.Name) {
		sentences = append(sentences, "Salt functions: none was run, every function exists, and its value is made up.")
	}
	if m.site.Uses(spec.Reboot.Name) {
		sentences = append(sentences, "Reboots through Salt: no command was run, and a minion comes back in about 20 seconds.")
	}
	return sentences
}
