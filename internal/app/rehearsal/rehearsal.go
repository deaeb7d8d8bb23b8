// Package rehearsal sets a simulated site up for a plan, and turns its stand-ins into services.
package rehearsal

import (
	"context"

	"github.com/muster-fleet/muster/internal/app/builtin"
	"github.com/muster-fleet/muster/internal/app/embedded"
	"github.com/muster-fleet/muster/internal/service/simsite"
	"github.com/muster-fleet/muster/pkg/worker"
)

// Site is a running simulation.
type Site struct{ *simsite.Site }

// New starts a site with the stand-ins of the built-in workers.
func New(cfg simsite.Config) (*Site, error) {
	standIns := map[string]simsite.NewStandIn{}
	for name, w := range builtin.Workers() {
		if w.StandIn != nil {
			standIns[name] = w.StandIn
		}
	}
	site, err := simsite.New(cfg, standIns)
	if err != nil {
		return nil, err
	}
	return &Site{site}, nil
}

// HasStandIn tells whether a worker has a stand-in of its own. Any other worker gets the generic stand-in.
func HasStandIn(service string) bool { return builtin.Workers()[service].StandIn != nil }

// Service returns the stand-in for a worker, which is named as in a report.
func (s *Site) Service(name string) embedded.Service {
	service, backend := embedded.Split(name)
	return embedded.Service{Name: name, Run: func(ctx context.Context, w worker.Config) error {
		w.Backend = backend
		return s.Serve(ctx, service, w)
	}}
}
