// Package rehearsal is the simulated site of a rehearsal: MAAS, hypervisors, a Salt master, ports and whoever signals an
// event.wait, set up so that a plan can bring it up. A host's minion and ports come up when it has been deployed or
// started, or at once if the plan does neither.
package rehearsal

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

	"github.com/muster-fleet/muster/internal/app/embedded"
	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/plan"
	"github.com/muster-fleet/muster/pkg/worker"
)

// bootTime is how long a host's ports stay closed after it was started.
const bootTime = 25 * time.Second

// Config describes a site.
type Config struct {
	Plan   *plan.Plan
	Clock  clockwork.Clock
	Seed   uint64
	Faults []Fault
	// Model is the directory of the real model, which a rehearsal may read but not write.
	Model string
}

// Site is a running simulation.
type Site struct {
	Config
	backends map[string]backend // by service
	secrets  string             // a directory of stand-ins
	hosts    map[string]*host   // by name in lower case

	mu sync.Mutex // guards the hosts' up
}

type host struct {
	*plan.Target
	stages []*plan.Stage
	up     time.Time // zero until it has been started
}

// New starts a site in the state that the plan expects to find.
func New(cfg Config) (_ *Site, err error) {
	s := &Site{Config: cfg, hosts: map[string]*host{}, backends: map[string]backend{}}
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
	for service, start := range map[string]func() (backend, error){
		"maas-watcher": s.startMAAS, "kvm-provisioner": s.startHypervisors, "salt-bridge": s.startSalt,
		"kube-watcher": s.startCluster, "port-prober": s.startPorts, embedded.Model: s.startModel,
	} {
		b, err := start()
		if err != nil {
			s.Close()
			return nil, err
		}
		s.backends[service] = b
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
	for _, b := range s.backends {
		b.close()
	}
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

// stage returns nil if the host has no work in a stage of that name.
func (h *host) stage(name string) *plan.Stage {
	if i := slices.IndexFunc(h.stages, func(s *plan.Stage) bool { return s.Name == name }); i >= 0 {
		return h.stages[i]
	}
	return nil
}

func (h *host) has(actions ...string) bool {
	return slices.ContainsFunc(h.stages, func(s *plan.Stage) bool { return slices.Contains(actions, s.Action) })
}

// place puts a host where the first of its stages needs it.
func (s *Site) place(h *host) error {
	var err error
	for _, stage := range h.stages {
		for _, raw := range h.params(stage) {
			var value any
			err = errors.Join(err, json.Unmarshal(raw, &value), s.standIn(value))
		}
	}
	started := false
	for _, b := range s.backends {
		boots, fault := b.place(h)
		started, err = started || boots, errors.Join(err, fault)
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
		for _, b := range s.backends {
			b.booted(h)
		}
	}
}

// Service returns the named worker, connected to the simulation in place of its backend.
func (s *Site) Service(name string) embedded.Service {
	service, via := embedded.Split(name)
	return embedded.Service{Name: name, Run: func(ctx context.Context, w worker.Config) error {
		b := s.backends[service]
		if b == nil {
			return errors.New("it cannot be simulated")
		}
		w.Backend, w.Secrets = via, s.secrets
		return b.serve(ctx, w)
	}}
}
