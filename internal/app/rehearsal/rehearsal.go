// Package rehearsal builds the simulated site that `muster rehearse` runs a plan against. Each worker is replaced by a
// stand-in, which acts on the simulated site instead of a real backend.
package rehearsal

import (
	"context"

	"github.com/muster-fleet/muster/internal/app/builtin"
	"github.com/muster-fleet/muster/internal/app/embedded"
	"github.com/muster-fleet/muster/internal/service/simsite"
	"github.com/muster-fleet/muster/pkg/worker"
)

// Site is a running simulated site.
type Site struct{ *simsite.Site }

// New starts a simulated site that has the built-in workers' stand-ins.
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

// HasStandIn reports whether a worker has a stand-in of its own. Any other worker gets the generic stand-in.
func HasStandIn(service string) bool { return builtin.Workers()[service].StandIn != nil }

// Service returns the stand-in for a worker, given a name such as "maas-watcher" or "maas-watcher/east".
func (s *Site) Service(name string) embedded.Service {
	service, backend := embedded.SplitWorkerName(name)
	return embedded.Service{Name: name, Run: func(ctx context.Context, w worker.Config) error {
		w.Backend = backend
		return s.Serve(ctx, service, w)
	}}
}
