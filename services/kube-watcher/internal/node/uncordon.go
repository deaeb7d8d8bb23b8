package node

import (
	"context"
	"time"

	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/kube-watcher/spec"
)

// uncordon is the state that one try of k8s.uncordon keeps between looks.
type uncordon struct {
	watching bool // BeginWatching has been called
	witness  Witness
}

// Uncordon implements k8s.uncordon. It waits for the node to be ready even if it will not change the node, so that a
// rollout does not drain the next node before this one is back.
func (a *Actions) Uncordon(ctx context.Context, t *worker.Task, p spec.UncordonParams) error {
	ctx, cancel := a.Client.LimitLastLook(ctx, t.Last())
	defer cancel()
	t.LookAgainIn(time.Duration(p.WaitSleep))
	name, err := nameOf(t.Target, p.Name, p.ShortName)
	if err != nil {
		return err
	}
	state := worker.Memory[uncordon](t)
	if !state.watching {
		state.watching = true
		if err := BeginWatching(t); err != nil {
			return err
		}
	}
	node, doubt, err := state.witness.Observe(ctx, a.Client, name, ExpectedBoot(t, p.IgnoreBootID))
	switch {
	case err != nil:
		return err
	case doubt != "" && (!t.Check || node == nil || notReady(node) != ""): // a check looks once, so any Ready must do
		return worker.Waiting("%s", doubt)
	case !node.Spec.Unschedulable:
		t.Say("Ready, and already schedulable")
		return nil
	}
	switch who := otherCordoner(node); {
	case who != "" && t.Inputs[spec.CordonedNode] == name:
		// The rollout took this node out of service, so the node must keep its slot. Otherwise, whatever happened here could
		// happen to each node in turn, until all were cordoned.
		return worker.Fail(spec.ReasonLeftCordoned,
			"Ready, but left cordoned, because %s has cordoned it since the drain; retry once it is uncordoned", who)
	case who != "":
		return worker.Ignore(spec.ReasonLeftCordoned, "Ready, but left cordoned, because %s cordoned it", who)
	}
	t.Say("Ready, and schedulable")
	return changeNode(t, "uncordoned", func(dry bool) error { return a.Client.Uncordon(ctx, node, dry) })
}
