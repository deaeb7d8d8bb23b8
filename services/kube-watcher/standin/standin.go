// Package standin replaces kube-watcher and its cluster with a simple simulation, for rehearsals.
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

// cluster simulates kube-watcher and its cluster together. That is enough to show a plan's order and limits. It does
// not validate manifests.
type cluster struct {
	simsite.Base
	site     *simsite.Site
	applied  sync.Map // target name -> the time at which the object becomes ready
	deleted  sync.Map // the set of target names that were deleted
	cordoned sync.Map // target name -> the time at which the node's pods are gone
}

// New starts the stand-in.
func New(s *simsite.Site) (simsite.StandIn, error) { return &cluster{site: s}, nil }

func (c *cluster) Serve(ctx context.Context, cfg worker.Config) error {
	w := worker.New(cfg, spec.Wait.Service)
	worker.Handle(w, spec.Apply, 5*time.Second, c.apply)
	worker.Handle(w, spec.Wait, 5*time.Second, c.wait)
	worker.Handle(w, spec.Delete, 5*time.Second, c.delete)
	worker.Handle(w, spec.Drain, 5*time.Second, c.drain)
	worker.Handle(w, spec.Uncordon, 5*time.Second, c.uncordon)
	return w.Run(ctx)
}

func (c *cluster) apply(ctx context.Context, t *worker.Task, p spec.ApplyParams) error {
	if c.site.Fails(t) {
		return worker.Fail("rejected", "the simulated API server refused the manifest")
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

// wait simulates k8s.wait. If the plan has neither applied nor deleted an object, the object is assumed to be in the
// state that the stage waits for.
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
		return worker.Fail("forbidden", "the simulated API server refused to delete the object")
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

func (c *cluster) Untested() (notes []string) {
	if c.site.Uses(spec.Apply.Name, spec.Wait.Name, spec.Delete.Name) {
		notes = append(notes, "Kubernetes: no API server saw the manifests or the objects' names, and every object became ready.")
	}
	if c.site.Uses(spec.Drain.Name, spec.Uncordon.Name) {
		notes = append(notes,
			"Kubernetes nodes: no real pod, disruption budget or cordon was read. Use --check to see what would block a drain.")
	}
	return notes
}
