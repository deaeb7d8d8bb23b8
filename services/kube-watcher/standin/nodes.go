package standin

import (
	"context"
	"time"

	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/kube-watcher/spec"
)

const (
	// drainTime is how long a node's pods take to leave.
	drainTime = 30 * time.Second
	// kubeletTime is how long k8s.uncordon waits to hear from a kubelet.
	kubeletTime = 15 * time.Second
)

func (c *cluster) drain(_ context.Context, t *worker.Task, _ spec.DrainParams) error {
	t.Output(spec.CordonedNode, t.Target)
	t.Output(spec.DrainedBootID, "simulated")
	if _, cordoned := c.cordoned.Load(t.Target); !cordoned {
		if err := t.Change("cordoned", true, func() error {
			c.cordoned.Store(t.Target, c.site.Clock.Now().Add(drainTime))
			return nil
		}); err != nil {
			return err
		}
	}
	if c.site.Fails(t) {
		return worker.Waiting("cordoned: a simulated disruption budget allows no eviction")
	}
	if emptyAt, _ := c.cordoned.Load(t.Target); c.site.Clock.Now().Before(emptyAt.(time.Time)) {
		return worker.Waiting("cordoned: pods still terminating")
	}
	t.Say("drained")
	return nil
}

func (c *cluster) uncordon(_ context.Context, t *worker.Task, _ spec.UncordonParams) error {
	_, cordoned := c.cordoned.Load(t.Target)
	switch {
	case c.site.Fails(t):
		return worker.Waiting("the node is not Ready")
	case !t.Check && t.Since(t.Opened) < kubeletTime:
		return worker.Waiting("waiting to hear from the node's kubelet")
	case !cordoned:
		t.Say("Ready, and already schedulable")
		return nil
	}
	t.Say("Ready, and schedulable")
	return t.Change("uncordoned", true, func() error {
		c.cordoned.Delete(t.Target)
		return nil
	})
}
