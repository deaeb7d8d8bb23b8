package node

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/kube-watcher/internal/cluster"
)

// budget is the part of a PodDisruptionBudget that a drain reads.
type budget struct {
	Metadata metav1.ObjectMeta `json:"metadata"`
	Spec     struct {
		Selector *metav1.LabelSelector `json:"selector"`
	} `json:"spec"`
	Status struct {
		DisruptionsAllowed int `json:"disruptionsAllowed"`
	} `json:"status"`
}

func (b *budget) covers(pod *corev1.Pod) bool {
	selector, err := metav1.LabelSelectorAsSelector(b.Spec.Selector)
	return err == nil && pod.Namespace == b.Metadata.Namespace && selector.Matches(labels.Set(pod.Labels))
}

func (d *drain) budgetsIn(ctx context.Context, namespace string) ([]*budget, error) {
	in := cluster.Collection{Kind: cluster.DisruptionBudgets, Namespace: namespace}
	objects, err := d.client.List(ctx, in, labels.Everything())
	if err != nil {
		return nil, err
	}
	budgets := make([]*budget, len(objects))
	for i, o := range objects {
		if budgets[i], err = convert[budget](o); err != nil {
			return nil, err
		}
	}
	return budgets, nil
}

// budgetsOf names the disruption budgets that select a pod, as in " (web, all)". It returns "" if they cannot be read.
func (d *drain) budgetsOf(ctx context.Context, pod *corev1.Pod) string {
	budgets, _ := d.budgetsIn(ctx, pod.Namespace) // the names only improve a message
	var names []string
	for _, b := range budgets {
		if b.covers(pod) {
			names = append(names, b.Metadata.Name)
		}
	}
	if len(names) == 0 {
		return ""
	}
	return " (" + firstFew(names, ", ") + ")"
}

// checkSpare returns nil if the disruption budgets could spare all the pods that stay on the node. A reboot stops those
// pods together, and asks no budget. Only a ready pod counts in a budget.
func (d *drain) checkSpare(ctx context.Context, staying []*corev1.Pod) error {
	ready := slices.DeleteFunc(slices.Clone(staying), func(pod *corev1.Pod) bool { return !isReady(pod) })
	checked := map[string]bool{}
	for _, pod := range ready {
		if checked[pod.Namespace] {
			continue
		}
		checked[pod.Namespace] = true
		budgets, err := d.budgetsIn(ctx, pod.Namespace)
		if err != nil {
			return fmt.Errorf("cannot tell whether %s may stay: %w", describe(ready), err)
		}
		for _, b := range budgets {
			covered := slices.DeleteFunc(slices.Clone(ready), func(pod *corev1.Pod) bool { return !b.covers(pod) })
			if len(covered) > max(b.Status.DisruptionsAllowed, 0) {
				return worker.Waiting(
					"%s arrived with a toleration for the cordon, and the disruption budget %s can spare only %d",
					describe(covered), b.Metadata.Name, b.Status.DisruptionsAllowed)
			}
		}
	}
	return nil
}

func isReady(pod *corev1.Pod) bool {
	return pod.DeletionTimestamp == nil && slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}
