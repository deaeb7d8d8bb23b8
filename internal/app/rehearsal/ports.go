package rehearsal

import (
	"context"
	"time"

	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/worker"
)

// ports stands in for the port prober, whose part is only to find out what the simulation knows.
type ports struct {
	inert
	site *Site
}

func (s *Site) startPorts() (backend, error) { return ports{site: s}, nil }

func (p ports) serve(ctx context.Context, w worker.Config) error {
	prober := worker.New(w, action.PortWait.Service)
	worker.Handle(prober, action.PortWait, 5*time.Second, p.site.probe)
	return prober.Run(ctx)
}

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
