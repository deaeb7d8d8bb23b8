// Package sim is the simulated site of a rehearsal: MAAS, hypervisors, a Salt master, ports and whoever signals an
// event.wait, set up so that a plan can bring it up. A host's minion and ports come up when it has been deployed or
// started, or at once if the plan does neither.
package sim

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/jonboulle/clockwork"

	"github.com/muster-fleet/muster/internal/local"
	"github.com/muster-fleet/muster/internal/maas"
	"github.com/muster-fleet/muster/internal/sim/maassim"
	"github.com/muster-fleet/muster/internal/sim/saltsim"
	"github.com/muster-fleet/muster/internal/sim/virtsim"
	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/plan"
	"github.com/muster-fleet/muster/pkg/worker"
	kvmprovisioner "github.com/muster-fleet/muster/services/kvm-provisioner"
	maaswatcher "github.com/muster-fleet/muster/services/maas-watcher"
	saltbridge "github.com/muster-fleet/muster/services/salt-bridge"
)

// bootTime is how long a host's ports stay closed after it was started.
const bootTime = 25 * time.Second

// Config describes a site.
type Config struct {
	Plan   *plan.Plan
	Clock  clockwork.Clock
	Seed   uint64
	Faults []Fault
}

// Site is a running simulation.
type Site struct {
	Config
	maas    *maassim.MAAS
	virt    *virtsim.Sim
	salt    *saltsim.Master
	secrets string           // a directory of stand-ins
	hosts   map[string]*host // by name in lower case

	mu sync.Mutex // guards the hosts' up
}

type host struct {
	*plan.Target
	stages []*plan.Stage
	up     time.Time // zero until it has been started
}

// New starts a site in the state that the plan expects to find.
func New(cfg Config) (_ *Site, err error) {
	s := &Site{Config: cfg, hosts: map[string]*host{}}
	for i := range cfg.Plan.Targets {
		s.hosts[strings.ToLower(cfg.Plan.Targets[i].Name)] = &host{Target: &cfg.Plan.Targets[i]}
	}
	for i, stage := range cfg.Plan.Stages {
		for _, target := range stage.Targets {
			if h := s.host(cfg.Plan.Targets[target].Name); !slices.Contains(stage.Ignored, target) {
				h.stages = append(h.stages, &cfg.Plan.Stages[i])
			}
		}
	}
	s.virt = virtsim.New(virtsim.Config{Clock: cfg.Clock, Seed: cfg.Seed, OnStart: s.boot})
	if s.salt, err = saltsim.New(saltsim.Config{Clock: cfg.Clock, Seed: cfg.Seed, AutoAccept: true}); err != nil {
		return nil, err
	}
	if s.maas, err = maassim.New(maassim.Config{Clock: cfg.Clock, Seed: cfg.Seed, OnDeployed: s.boot}); err != nil {
		s.salt.Close()
		return nil, err
	}
	for _, fault := range cfg.Faults {
		s.lay(fault)
	}
	s.secrets, err = os.MkdirTemp("", "muster-secrets-")
	for _, target := range cfg.Plan.Targets {
		if err == nil {
			err = s.place(s.host(target.Name))
		}
	}
	if err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// Close ends the simulation.
func (s *Site) Close() {
	s.maas.Close()
	s.virt.Close()
	s.salt.Close()
	_ = os.RemoveAll(s.secrets) // it holds only stand-ins
}

// host finds a host also by the name that MAAS gives one that has no domain.
func (s *Site) host(name string) *host {
	name = strings.ToLower(name)
	if h := s.hosts[name]; h != nil {
		return h
	}
	return s.hosts[strings.TrimSuffix(name, ".maas")]
}

func (h *host) params(stage *plan.Stage) action.Params {
	params := action.Params{}
	maps.Copy(params, stage.With)
	maps.Copy(params, h.With[stage.Name])
	return params
}

func (h *host) has(actions ...string) bool {
	return slices.ContainsFunc(h.stages, func(s *plan.Stage) bool { return slices.Contains(actions, s.Action) })
}

// awaited returns the status that a maas.wait stage is first of all waiting for.
func (h *host) awaited(stage *plan.Stage) maas.Status {
	params, _ := action.MAASWait.Decode(h.params(stage)) // the plan was validated
	status, _ := maas.ParseStatus(params.Status[0])
	return status
}

// place puts a host where the first of its stages needs it.
func (s *Site) place(h *host) error {
	var err error
	started := h.has(action.MAASDeploy.Name, action.VMPresent.Name)
	for _, stage := range h.stages {
		for _, raw := range h.params(stage) {
			var value any
			err = errors.Join(err, json.Unmarshal(raw, &value), s.standIn(value))
		}
	}
	first := slices.IndexFunc(h.stages, func(s *plan.Stage) bool { return strings.HasPrefix(s.Action, "maas.") })
	if first >= 0 && h.stages[first].Action != action.MAASEnlist.Name {
		status := maas.Ready
		if h.stages[first].Action == action.MAASWait.Name {
			switch status = h.awaited(h.stages[first]); status {
			case maas.Ready:
				status = maas.Commissioning
			case maas.Deployed:
				status, started = maas.Deploying, true
			default:
			}
		}
		err = errors.Join(err, s.maas.Add(maassim.Machine{Name: h.Name, Status: status}))
	}
	if !started {
		s.boot(h.Name)
	}
	return err
}

// standIn writes a file for each secret that a value names. A rehearsal reads none of the real ones.
func (s *Site) standIn(value any) (err error) {
	if ref, _ := action.AsReference(value); ref.Secret != "" {
		path := filepath.Join(s.secrets, ref.Secret) // the plan's check keeps it within
		return errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte("stand-in-secret"), 0o600))
	}
	inner, _ := value.([]any)
	if object, ok := value.(map[string]any); ok {
		inner = slices.Collect(maps.Values(object))
	}
	for _, v := range inner {
		err = errors.Join(err, s.standIn(v))
	}
	return err
}

func (s *Site) boot(name string) {
	if h := s.host(name); h != nil {
		s.mu.Lock()
		h.up = s.Clock.Now().Add(bootTime)
		s.mu.Unlock()
		s.salt.Boot(h.Name)
	}
}

// Service returns the named worker, connected to the simulation in place of its backend.
func (s *Site) Service(name string) local.Service {
	service, backend := local.Split(name)
	return local.Service{Name: name, Run: func(ctx context.Context, w worker.Config) error {
		w.Backend, w.Secrets, w.OnTry = backend, s.secrets, s.onTry
		switch service {
		case action.MAASWait.Service.Name:
			return maaswatcher.Run(ctx, maaswatcher.Config{Worker: w, URL: s.maas.URL, APIKey: s.maas.APIKey})
		case action.VMPresent.Service.Name:
			return kvmprovisioner.Run(ctx, kvmprovisioner.Config{Worker: w, Dial: s.virt.Dial, HTTPClient: s.virt.HTTPClient()})
		case action.SaltState.Service.Name:
			return saltbridge.Run(ctx, saltbridge.Config{
				Worker: w, URL: s.salt.URL, Username: s.salt.Username, Password: s.salt.Password, EAuth: s.salt.EAuth,
			})
		case action.PortWait.Service.Name:
			prober := worker.New(w, action.PortWait.Service)
			worker.Handle(prober, action.PortWait, 5*time.Second, s.probe)
			return prober.Run(ctx)
		}
		return errors.New("it cannot be simulated")
	}}
}

// probe stands in for the port prober, whose part is only to find out what the simulation knows.
func (s *Site) probe(_ context.Context, t *worker.Task, p action.PortWaitParams) error {
	s.mu.Lock()
	up := s.host(t.Target).up
	s.mu.Unlock()
	isUp := !up.IsZero() && !s.Clock.Now().Before(up)
	if s.fails(t.Target, t.Stage, t.Try) || (p.State == "started" && !isUp) {
		return worker.Waiting("port %d: not %s", p.Port, p.State)
	}
	t.Say("port %d: %s", p.Port, p.State)
	return nil
}
