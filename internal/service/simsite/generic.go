package simsite

import (
	"context"
	"time"

	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/worker"
)

// serveGeneric stands in for a worker that has no stand-in of its own, such as an outside worker. None of that worker's
// code runs. Each try succeeds, unless a fault says otherwise.
func (s *Site) serveGeneric(ctx context.Context, service string, cfg worker.Config) error {
	var w *worker.Worker
	for name, traits := range s.Plan.Actions {
		if traits.Service.Name != service {
			continue
		}
		if w == nil {
			w = worker.New(cfg, traits.Service)
		}
		spec := action.Spec[map[string]any]{Name: name, Effect: traits.Effect}
		worker.Handle(w, spec, time.Minute, func(_ context.Context, t *worker.Task, _ map[string]any) error {
			return s.pretend(t, traits.Effect)
		})
	}
	return w.Run(ctx) // a rehearsal serves only the workers that its stages use
}

func (s *Site) pretend(t *worker.Task, effect action.Effect) error {
	switch {
	case s.FailsInStage(t):
		return ErrSimulated
	case s.Fails(t):
		return worker.Waiting("no answer")
	}
	t.Say("simulated")
	for key, value := range s.MadeUpOutputs(t.Stage) {
		t.Output(key, value)
	}
	if effect == action.Changes {
		return t.Change("simulated", true, func() error { return nil })
	}
	return nil
}
