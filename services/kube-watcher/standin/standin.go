// Package standin plays kube-watcher in rehearsals: a few rules in place of the worker and its cluster.
package standin

import (
	"context"
	"sync"
	"time"

	"github.com/muster-fleet/muster/internal/service/simsite"

	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/kube-watcher/spec"
)

// rolloutTime is how long an object takes to be ready once it has been applied.
const rolloutTime = 10 * time.Second

// cluster stands in for kube-watcher and its cluster together. It shows a plan's order and limits, and judges no manifest.
type cluster struct {
	simsite.Base
	site    *simsite.Site
	applied sync.Map // by target: when it will be ready
	deleted sync.Map
}

// New starts the stand-in.
func New(s *simsite.Site) (simsite.StandIn, error) { return &cluster{site: s}, nil }

func (c *cluster) Serve(ctx context.Context, cfg worker.Config) error {
	w := worker.New(cfg, spec.Wait.Service)
	worker.Handle(w, spec.Apply, 5*time.Second, c.apply)
	worker.Handle(w, spec.Wait, 5*time.Second, c.wait)
	worker.Handle(w, spec.Delete, 5*time.Second, c.delete)
	return w.Run(ctx)
}

func (c *cluster) apply(ctx context.Context, t *worker.Task, p spec.ApplyParams) error {
	if c.site.Fails(t) {
		return worker.Fail("rejected", "the simulated API server refused it")
	}
	if _, exists := c.applied.Load(t.Target); !exists {
		if err := t.Change("created", true, func() error {
			c.applied.Store(t.Target, c.site.Clock.Now().Add(rolloutTime))
			c.deleted.Delete(t.Target)
			return nil
		}); err != nil {
			return err
		}
	}
	if !p.Wait {
		t.Say("applied")
		return nil
	}
	return c.wait(ctx, t, spec.WaitParams{State: spec.StatePresent})
}

// wait takes whatever the plan did not apply or delete to be as the stage wants it.
func (c *cluster) wait(_ context.Context, t *worker.Task, p spec.WaitParams) error {
	readyAt, applied := c.applied.Load(t.Target)
	_, deleted := c.deleted.Load(t.Target)
	switch fails := c.site.Fails(t); {
	case p.State == spec.StateAbsent && (fails || applied):
		return worker.Waiting("still there")
	case p.State == spec.StateAbsent:
		t.Say("gone")
	case deleted:
		return worker.Waiting("not there")
	case fails || (applied && p.State == spec.StatePresent && c.site.Clock.Now().Before(readyAt.(time.Time))):
		return worker.Waiting("not ready")
	default:
		t.Say("ready")
	}
	return nil
}

func (c *cluster) delete(_ context.Context, t *worker.Task, _ spec.DeleteParams) error {
	if c.site.Fails(t) {
		return worker.Fail("forbidden", "the simulated API server refused to delete it")
	}
	t.Say("gone")
	if _, deleted := c.deleted.Load(t.Target); deleted {
		return nil
	}
	return t.Change("deleted", true, func() error {
		c.applied.Delete(t.Target)
		c.deleted.Store(t.Target, true)
		return nil
	})
}
