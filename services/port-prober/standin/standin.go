// Package standin replaces port-prober in rehearsals. A port counts as open once its simulated host has booted.
package standin

import (
	"context"
	"time"

	"github.com/muster-fleet/muster/internal/service/simsite"
	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/port-prober/spec"
)

// ports answers port.wait from the state of the simulated site. It opens no connections.
type ports struct {
	simsite.Base
	site *simsite.Site
}

// New starts the stand-in.
func New(s *simsite.Site) (simsite.StandIn, error) { return ports{site: s}, nil }

func (p ports) Serve(ctx context.Context, w worker.Config) error {
	prober := worker.New(w, spec.Wait.Service)
	worker.Handle(prober, spec.Wait, 5*time.Second, p.probe)
	return prober.Run(ctx)
}

func (p ports) probe(_ context.Context, t *worker.Task, params spec.WaitParams) error {
	isUp := p.site.Host(t.Target).IsUp(p.site.Clock.Now())
	if p.site.Fails(t) || (params.State == "started" && !isUp) {
		return worker.Waiting("port %d: not %s", params.Port, params.State)
	}
	t.Say("port %d: %s", params.Port, params.State)
	return nil
}

func (ports) Untested() []string {
	return []string{"Ports: no connection was made. Every port of a simulated host answers once the host has booted."}
}
