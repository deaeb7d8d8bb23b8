// Package simsite simulates a site for a rehearsal. It holds the hosts, the faults that the user asked for, and a stand-in
// (a simulation) for each worker. Each stand-in is in its worker's folder. Stand-ins affect each other only through the
// Site.
package simsite

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/jonboulle/clockwork"

	"github.com/muster-fleet/muster/pkg/plan"
	"github.com/muster-fleet/muster/pkg/worker"
)

// bootTime is how long a host takes to boot.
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
	standIns    map[string]StandIn // by service
	secrets     string             // a directory of made-up secrets
	hosts       map[string]*Host   // by name in lower case
	usesSecrets bool
}

// New starts a site in the state that the plan's first stages expect. A worker that is not in standIns gets the generic
// stand-in.
func New(cfg Config, standIns map[string]NewStandIn) (*Site, error) {
	s := &Site{Config: cfg, hosts: map[string]*Host{}, standIns: map[string]StandIn{}}
	for i := range cfg.Plan.Targets {
		s.hosts[strings.ToLower(cfg.Plan.Targets[i].Name)] = &Host{Target: &cfg.Plan.Targets[i]}
	}
	for i, stage := range cfg.Plan.Stages {
		if stage.IsBlock() {
			continue
		}
		for _, target := range stage.Targets {
			if h := s.Host(cfg.Plan.Targets[target].Name); !slices.Contains(stage.Ignored, target) {
				h.Stages = append(h.Stages, &cfg.Plan.Stages[i])
			}
		}
	}
	if err := s.start(standIns); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

func (s *Site) start(standIns map[string]NewStandIn) (err error) {
	for service, start := range standIns {
		standIn, err := start(s)
		if err != nil {
			return err
		}
		s.standIns[service] = standIn
	}
	for _, fault := range s.Faults {
		s.inject(fault)
	}
	if s.secrets, err = os.MkdirTemp("", "muster-secrets-"); err != nil {
		return err
	}
	for _, target := range s.Plan.Targets {
		h := s.Host(target.Name)
		if err := errors.Join(s.makeUpSecrets(h), s.place(h)); err != nil {
			return err
		}
	}
	return nil
}

// Close ends the simulation.
func (s *Site) Close() {
	for _, standIn := range s.standIns {
		standIn.Close()
	}
	_ = os.RemoveAll(s.secrets) // it holds no real secret
}

// Host returns the host of that name, in any letter case, or nil.
func (s *Site) Host(name string) *Host { return s.hosts[strings.ToLower(name)] }

func (s *Site) place(h *Host) error {
	bootsLater := false
	for _, standIn := range s.standIns {
		boots, err := standIn.Place(h)
		if err != nil {
			return err
		}
		bootsLater = bootsLater || boots
	}
	switch {
	case bootsLater:
	case len(h.Stages) > 0 && h.Stages[0].Block != "": // a block changes hosts that are in service
		s.boot(h, 0)
	default:
		s.boot(h, bootTime)
	}
	return nil
}

// makeUpSecrets writes a file for each secret that the host's parameters name. A rehearsal reads no real secret.
func (s *Site) makeUpSecrets(h *Host) (err error) {
	for _, stage := range h.Stages {
		for _, ref := range h.References(stage) {
			if ref.Secret == "" {
				continue
			}
			s.usesSecrets = true
			path := filepath.Join(s.secrets, ref.Secret) // the plan parser has checked that this stays in the directory
			err = errors.Join(err, os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte("stand-in-secret"), 0o600))
		}
	}
	return err
}

// Boot starts a host, and tells every stand-in.
func (s *Site) Boot(name string) {
	if h := s.Host(name); h != nil {
		s.boot(h, bootTime)
	}
}

func (s *Site) boot(h *Host, takes time.Duration) {
	h.upAt.Store(new(s.Clock.Now().Add(takes)))
	for _, standIn := range s.standIns {
		standIn.Booted(h)
	}
}

// Serve runs a service's stand-in until ctx ends.
func (s *Site) Serve(ctx context.Context, service string, w worker.Config) error {
	w.Secrets = s.secrets
	if standIn := s.standIns[service]; standIn != nil {
		return standIn.Serve(ctx, w)
	}
	return s.serveGeneric(ctx, service, w)
}

// Uses tells whether the plan has a stage with any of these actions.
func (s *Site) Uses(actions ...string) bool {
	return slices.ContainsFunc(s.Plan.Stages, func(stage plan.Stage) bool { return slices.Contains(actions, stage.Action) })
}

// UsesSecrets tells whether the plan names a secret, which the site has then made up.
func (s *Site) UsesSecrets() bool { return s.usesSecrets }

// UntestedBy returns what a service's stand-in cannot test; see StandIn.Untested.
func (s *Site) UntestedBy(service string) []string {
	if standIn := s.standIns[service]; standIn != nil {
		return standIn.Untested()
	}
	return []string{"The worker " + service + ": none of its code ran."}
}
