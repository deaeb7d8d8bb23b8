// Package standin replaces port-prober in rehearsals. A port is open, and a URL is healthy, once the simulated host has
// booted. A query is always within bounds.
package standin

import (
	"context"
	"time"

	"github.com/muster-fleet/muster/internal/service/simsite"
	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/port-prober/internal/streak"
	"github.com/muster-fleet/muster/services/port-prober/spec"
)

// interval replaces a plan's `sleep`. A rehearsal's clock is fast, so frequent looks would only cost CPU.
const interval = 5 * time.Second

// prober answers the health checks from the state of the simulated site. It opens no connections.
type prober struct {
	simsite.Base
	site *simsite.Site
}

// New starts the stand-in.
func New(s *simsite.Site) (simsite.StandIn, error) { return prober{site: s}, nil }

func (p prober) Serve(ctx context.Context, cfg worker.Config) error {
	w := worker.New(cfg, spec.Worker.Service)
	worker.Handle(w, spec.Wait, interval, p.port)
	worker.Handle(w, spec.HTTP, interval, p.url)
	worker.Handle(w, spec.Prometheus, interval, p.metric)
	return w.Run(ctx)
}

func (p prober) isUp(t *worker.Task) bool { return p.site.Host(t.Target).IsUp(p.site.Clock.Now()) }

func (p prober) port(_ context.Context, t *worker.Task, params spec.WaitParams) error {
	if p.site.Fails(t) || (params.State == "started" && !p.isUp(t)) {
		return worker.Waiting("port %d: not %s", params.Port, params.State)
	}
	t.Say("port %d: %s", params.Port, params.State)
	return nil
}

func (p prober) url(_ context.Context, t *worker.Task, params spec.HTTPParams) error {
	return p.hold(t, params.For, func() (string, error) {
		if p.site.Fails(t) || !p.isUp(t) {
			return "", worker.Waiting("the URL is not healthy")
		}
		return "the URL is healthy", nil
	})
}

func (p prober) metric(_ context.Context, t *worker.Task, params spec.PrometheusParams) error {
	return p.hold(t, params.For, func() (string, error) {
		switch {
		case p.site.Fails(t):
			return "", worker.Waiting("the query is out of bounds")
		case t.Since(t.Started) < params.MinDuration()-time.Duration(params.For):
			return "", worker.Waiting("the query's range begins before the stage")
		}
		return "the query is within bounds", nil
	})
}

func (p prober) hold(t *worker.Task, length action.Duration, check func() (string, error)) error {
	rule := streak.Rule{Clock: p.site.Clock, For: length, Sleep: action.Duration(interval)}
	return worker.Memory[streak.Streak](t).Look(t, rule, check)
}

func (p prober) Untested() (untested []string) {
	for _, topic := range []struct{ action, sentence string }{
		{spec.Wait.Name, "Ports: no connection was made. Every port of a simulated host answers once the host has booted."},
		{spec.HTTP.Name, "URLs: no request was sent. Every URL is healthy once its simulated host has booted."},
		{spec.Prometheus.Name, "Prometheus: no query was sent, so a wrong one goes unnoticed. Every query is within bounds."},
	} {
		if p.site.Uses(topic.action) {
			untested = append(untested, topic.sentence)
		}
	}
	return untested
}
