package node

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/kube-watcher/internal/cluster"
	"github.com/muster-fleet/muster/services/kube-watcher/spec"
)

// evict evicts a pod. If the server refuses for now, evict returns the obstacle, such as a disruption budget.
func (d *drain) evict(ctx context.Context, pod *corev1.Pod) (obstacle string, _ error) {
	sent := false
	err := d.task.Begin(func() (err error) {
		sent = true
		obstacle, err = d.requestEviction(ctx, pod, false)
		return err
	})
	if !sent {
		// The time is up, or the run is stopping. A dry run lets the try's result still name what is in the way.
		obstacle, _ = d.requestEviction(ctx, pod, true) // if it fails, Begin's error is the better answer
	}
	switch {
	case obstacle != "":
		return obstacle, nil
	case err != nil:
		return "", err
	}
	d.evicted++
	d.task.Record("evicted", d.evicted)
	fmt.Fprintf(d.task.Text(), "evicted pod %s/%s\n", pod.Namespace, pod.Name)
	return "", nil
}

// requestEviction sends one eviction, and interprets the answer. It returns an obstacle if a later request may succeed,
// and the try's failure if none will. Any other error means that the server could not be asked.
func (d *drain) requestEviction(ctx context.Context, pod *corev1.Pod, dry bool) (obstacle string, _ error) {
	err := d.client.Evict(ctx, pod, dry)
	if err == nil {
		return "", nil
	}
	if budget, ok := apierrors.StatusCause(err, "DisruptionBudget"); ok {
		return strings.TrimSuffix(strings.Replace(budget.Message, "The ", "the ", 1), "."), nil
	}
	var failure error
	switch status := cluster.Status(err); {
	case status.Code == http.StatusTooManyRequests, // the server is busy, or an admission webhook asks for time
		status.Code == http.StatusNotFound, status.Code == http.StatusConflict, // the next list will lack this pod
		apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause): // the pod is about to be deleted anyway
		return err.Error(), nil
	case strings.Contains(status.Message, "more than one PodDisruptionBudget"):
		failure = worker.Fail(spec.ReasonRejected,
			"it has more than one disruption budget%s, and Kubernetes evicts no such pod", d.budgetsOf(ctx, pod))
	default:
		failure = cmp.Or(permanent(err), err)
	}
	return "", worker.Explain(failure, "cannot evict pod "+pod.Namespace+"/"+pod.Name)
}

// blockedPods calls evict for each pod that is not terminating yet. It describes the pods that met an obstacle, with one
// entry for each obstacle. It also returns the other pods, which are on their way out.
func blockedPods(
	pods []*corev1.Pod, evict func(*corev1.Pod) (obstacle string, _ error),
) (blocked []string, leaving []*corev1.Pod, _ error) {
	type key struct{ namespace, obstacle string } // budgets in two namespaces can have one name
	var order []key
	behind := map[key][]*corev1.Pod{}
	for _, pod := range pods {
		k := key{namespace: pod.Namespace}
		if pod.DeletionTimestamp == nil {
			var err error
			if k.obstacle, err = evict(pod); err != nil {
				return nil, nil, err
			}
		}
		if k.obstacle == "" {
			leaving = append(leaving, pod)
			continue
		}
		if behind[k] == nil {
			order = append(order, k)
		}
		behind[k] = append(behind[k], pod)
	}
	for _, k := range order {
		blocked = append(blocked, "cannot evict "+describe(behind[k])+": "+k.obstacle)
	}
	return blocked, leaving, nil
}
