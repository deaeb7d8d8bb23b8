package node

import (
	"context"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/kube-watcher/internal/cluster"
	"github.com/muster-fleet/muster/services/kube-watcher/spec"
)

const (
	// schedulerLag is the pause after a cordon, in which the scheduler finishes placing the pods that it had chosen the
	// node for.
	schedulerLag = time.Second
	// maxArrivals is how many times new pods may arrive on a cordoned node before the drain gives up.
	maxArrivals = 2
)

// drain is the state that one try of k8s.drain keeps between looks. A worker that takes the try over starts without this
// state, and drains whatever is then on the node.
type drain struct {
	client *cluster.Client
	task   *worker.Task

	cordoned        bool   // the try has cordoned the node, or has found it cordoned
	ownCordon       string // the node's name, once the try has cordoned it or has found that only muster has
	evicted         int
	daemonSetExists map[types.UID]bool
	// mustLeave has an entry for each pod that was seen since the cordon. It is nil until the first such list.
	mustLeave map[types.UID]bool
	arrivals  int // how many lists after the first had new pods that must leave
}

// Drain implements k8s.drain. It never returns worker.Working: evicted pods end by themselves, so a run that stops has
// nothing to wait for.
func (a *Actions) Drain(ctx context.Context, t *worker.Task, p spec.DrainParams) error {
	ctx, cancel := a.Client.LimitLastLook(ctx, t.Last())
	defer cancel()
	t.LookAgainIn(time.Duration(p.WaitSleep))
	d := worker.Memory[drain](t)
	if d.task == nil {
		*d = drain{client: a.Client, task: t, daemonSetExists: map[types.UID]bool{}}
	}
	name, err := nameOf(t.Target, p.Name, p.ShortName)
	if err != nil {
		return err
	}
	node, err := read(ctx, a.Client, name)
	switch {
	case err != nil:
		return err
	case node == nil:
		return d.noNode(ctx, name)
	case d.cordoned && !node.Spec.Unschedulable:
		return worker.Fail(spec.ReasonUncordoned, "someone uncordoned the node during the drain")
	}
	if node.Spec.Unschedulable && otherCordoner(node) == "" {
		d.ownCordon = name
	}
	t.Output(spec.CordonedNode, d.ownCordon)
	t.Output(spec.DrainedBootID, node.Status.NodeInfo.BootID)
	pods, err := d.podsToRemove(ctx, name, p)
	switch {
	case err != nil && node.Spec.Unschedulable:
		return worker.Explain(err, "cordoned")
	case err != nil:
		return worker.Explain(err, "not cordoned")
	case t.Check:
		return d.preview(ctx, node, pods)
	case !node.Spec.Unschedulable:
		return d.cordon(ctx, node, pods)
	}
	d.cordoned = true
	return worker.Explain(d.removePods(ctx, node, pods), "cordoned")
}

func (d *drain) noNode(ctx context.Context, name string) error {
	hint := ""
	if short, _, isLong := strings.Cut(name, "."); isLong {
		if node, _ := read(ctx, d.client, short); node != nil { // this only improves the message
			hint = fmt.Sprintf(", but has %s; set short_name: true", short)
		}
	}
	return worker.Fail(spec.ReasonNoNode, "the cluster has no node %s%s", name, hint)
}

// dryRun asks the server what it would answer to the eviction of each pod, and describes the pods that would have to wait.
func (d *drain) dryRun(ctx context.Context, pods []*corev1.Pod) (blocked []string, err error) {
	blocked, _, err = blockedPods(pods, func(pod *corev1.Pod) (string, error) { return d.requestEviction(ctx, pod, true) })
	return blocked, err
}

// cordon cordons the node, unless a dry run shows that one of its pods can never be evicted.
func (d *drain) cordon(ctx context.Context, node *corev1.Node, pods []*corev1.Pod) error {
	if _, err := d.dryRun(ctx, pods); err != nil {
		return worker.Explain(err, "not cordoned")
	}
	if err := changeNode(d.task, "cordoned", func(bool) error { return d.client.Cordon(ctx, node, false) }); err != nil {
		return err
	}
	d.cordoned, d.ownCordon = true, node.Name
	d.task.Output(spec.CordonedNode, d.ownCordon)
	d.task.LookAgainIn(schedulerLag)
	return worker.Waiting("cordoned")
}

// preview is the whole of a drain under --check.
func (d *drain) preview(ctx context.Context, node *corev1.Node, pods []*corev1.Pod) error {
	blocked, err := d.dryRun(ctx, pods)
	if err != nil {
		return err
	}
	if len(pods) > 0 {
		d.task.Record("evicted", len(pods))
	}
	switch {
	case len(blocked) > 0:
		if !node.Spec.Unschedulable {
			d.task.Record("cordoned", true)
		}
		return worker.Waiting("%s", firstFew(blocked, "; "))
	case !node.Spec.Unschedulable:
		return changeNode(d.task, "cordoned", func(dry bool) error { return d.client.Cordon(ctx, node, dry) })
	case len(pods) > 0:
		d.task.Say("would change")
	default:
		d.task.Say("%s", d.drained(node, nil))
	}
	return nil
}

// removePods evicts the pods of a cordoned node. It returns nil only if the list that it was given has none left to
// remove, so an eviction that the server has merely accepted is never taken for success.
func (d *drain) removePods(ctx context.Context, node *corev1.Node, pods []*corev1.Pod) error {
	pods, staying, err := d.sortArrivals(pods)
	if err != nil {
		return err
	}
	if len(pods) == 0 {
		d.task.Say("%s", d.drained(node, staying))
		return d.checkSpare(ctx, staying)
	}
	blocked, leaving, err := blockedPods(pods, func(pod *corev1.Pod) (string, error) { return d.evict(ctx, pod) })
	switch {
	case err != nil:
		return err
	case len(blocked) > 0:
		return worker.Waiting("%s", firstFew(blocked, "; "))
	}
	message := describe(leaving) + " still terminating"
	if why := notReady(node); why != "" {
		message += ", and " + why
	} else if held := leaving[0].Finalizers; len(held) > 0 {
		message += " (held by " + strings.Join(held, ", ") + ")"
	}
	return worker.Waiting("%s", message)
}

// sortArrivals deals with pods that have come to the node since the drain first listed them. A pod that tolerates the
// cordon stays, because its replacement could come back in the same way. Any other pod must leave. If those keep coming,
// as when a template has a nodeName, the try fails instead of restarting a workload until the timeout.
func (d *drain) sortArrivals(pods []*corev1.Pod) (leaving, staying []*corev1.Pod, _ error) {
	first := d.mustLeave == nil
	if first {
		d.mustLeave = map[types.UID]bool{}
	}
	var arrived []*corev1.Pod
	for _, pod := range pods {
		if _, seen := d.mustLeave[pod.UID]; !seen {
			d.mustLeave[pod.UID] = first || !toleratesCordon(pod)
			if !first && d.mustLeave[pod.UID] {
				arrived = append(arrived, pod)
			}
		}
		if d.mustLeave[pod.UID] {
			leaving = append(leaving, pod)
		} else {
			staying = append(staying, pod)
		}
	}
	if len(arrived) > 0 {
		d.arrivals++
	}
	if d.arrivals > maxArrivals {
		return nil, nil, worker.Fail(spec.ReasonPodsReturn,
			"new pods keep arriving, most recently %s; does a pod template set nodeName?", describe(arrived))
	}
	return leaving, staying, nil
}

// drained returns the message of a drain that has succeeded.
func (d *drain) drained(node *corev1.Node, staying []*corev1.Pod) string {
	message := "drained"
	if who := otherCordoner(node); who != "" && d.ownCordon == "" {
		message += "; " + who + " had already cordoned the node, so k8s.uncordon will leave it cordoned"
	}
	if len(staying) > 0 {
		message += "; left " + describe(staying) + ", which arrived later with a toleration for the cordon"
	}
	return message
}
