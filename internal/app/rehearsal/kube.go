package rehearsal

import (
	"context"
	"sync"
	"time"

	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/worker"
)

// rolloutTime is how long an object takes to be ready once it has been applied.
const rolloutTime = 10 * time.Second

// cluster stands in for kube-watcher and its cluster together. It shows a plan's order and limits, and judges no manifest.
type cluster struct {
	inert
	site    *Site
	applied sync.Map // by target: when it will be ready
	deleted sync.Map
}

func (s *Site) startCluster() (backend, error) { return &cluster{site: s}, nil }

func (c *cluster) serve(ctx context.Context, cfg worker.Config) error {
	w := worker.New(cfg, action.K8sWait.Service)
	worker.Handle(w, action.K8sApply, 5*time.Second, c.apply)
	worker.Handle(w, action.K8sWait, 5*time.Second, c.wait)
	worker.Handle(w, action.K8sDelete, 5*time.Second, c.delete)
	return w.Run(ctx)
}

func (c *cluster) apply(ctx context.Context, t *worker.Task, p action.K8sApplyParams) error {
	if c.site.fails(t.Target, t.Stage, t.Try) {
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
	return c.wait(ctx, t, action.K8sWaitParams{State: action.K8sPresent})
}

// wait takes whatever the plan did not apply or delete to be as the stage wants it.
func (c *cluster) wait(_ context.Context, t *worker.Task, p action.K8sWaitParams) error {
	readyAt, applied := c.applied.Load(t.Target)
	_, deleted := c.deleted.Load(t.Target)
	switch fails := c.site.fails(t.Target, t.Stage, t.Try); {
	case p.State == action.K8sAbsent && (fails || applied):
		return worker.Waiting("still there")
	case p.State == action.K8sAbsent:
		t.Say("gone")
	case deleted:
		return worker.Waiting("not there")
	case fails || (applied && p.State == action.K8sPresent && c.site.Clock.Now().Before(readyAt.(time.Time))):
		return worker.Waiting("not ready")
	default:
		t.Say("ready")
	}
	return nil
}

func (c *cluster) delete(_ context.Context, t *worker.Task, _ action.K8sDeleteParams) error {
	if c.site.fails(t.Target, t.Stage, t.Try) {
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
