package node

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/kube-watcher/internal/cluster"
	"github.com/muster-fleet/muster/services/kube-watcher/spec"
)

// The consents that a pod can need. Each completes a sentence that starts with the names of the pods.
const (
	needsIgnoreDaemonSets = "would stay, as part of a DaemonSet (set ignore_daemonsets: true)"
	needsDeleteEmptyDir   = "would lose the data in an emptyDir (set delete_emptydir_data: true)"
	needsForce            = "would not be replaced by any controller (set force: true)"
)

// classify applies the rules of kubectl drain to a pod. It returns whether the pod must leave the node, and the consents
// that the pod needs and p lacks. orphaned means that the pod's DaemonSet no longer exists.
//
// Unlike kubectl, it asks no consent for a pod that is already being deleted.
func classify(pod *corev1.Pod, orphaned bool, p spec.DrainParams) (leaves bool, lacks []string) {
	_, isStatic := pod.Annotations[corev1.MirrorPodAnnotationKey]
	switch {
	case isStatic: // the kubelet runs it from a file, so an eviction would not stop it
		return false, nil
	case pod.Status.Phase == corev1.PodSucceeded, pod.Status.Phase == corev1.PodFailed, pod.DeletionTimestamp != nil:
		return true, nil
	case daemonSetOf(pod) != nil && !orphaned:
		if !p.IgnoreDaemonSets {
			lacks = append(lacks, needsIgnoreDaemonSets)
		}
		return false, lacks
	}
	hasEmptyDir := slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.EmptyDir != nil })
	if hasEmptyDir && !p.DeleteEmptyDirData {
		lacks = append(lacks, needsDeleteEmptyDir)
	}
	if !p.Force && (orphaned || metav1.GetControllerOf(pod) == nil) {
		lacks = append(lacks, needsForce)
	}
	return true, lacks
}

func daemonSetOf(pod *corev1.Pod) *metav1.OwnerReference {
	if owner := metav1.GetControllerOf(pod); owner != nil && owner.Kind == cluster.DaemonSets.Name {
		return owner
	}
	return nil
}

// toleratesCordon reports whether the scheduler may put a pod on a cordoned node.
func toleratesCordon(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Spec.Tolerations, func(t corev1.Toleration) bool {
		return (t.Key == "" || t.Key == corev1.TaintNodeUnschedulable) && t.Value == "" &&
			(t.Effect == "" || t.Effect == corev1.TaintEffectNoSchedule)
	})
}

// podsToRemove lists the pods that must leave a node. It fails the try if any pod needs a consent that p lacks.
func (d *drain) podsToRemove(ctx context.Context, node string, p spec.DrainParams) (pods []*corev1.Pod, _ error) {
	objects, err := d.client.PodsOn(ctx, node)
	if err != nil {
		return nil, err
	}
	lacking := map[string][]*corev1.Pod{}
	for _, o := range objects {
		pod, err := convert[corev1.Pod](o)
		if err != nil {
			return nil, err
		}
		orphaned, err := d.isOrphaned(ctx, pod)
		if err != nil {
			return nil, err
		}
		leaves, lacks := classify(pod, orphaned, p)
		if leaves {
			pods = append(pods, pod)
		}
		for _, consent := range lacks {
			lacking[consent] = append(lacking[consent], pod)
		}
	}
	var refusals []string
	for _, consent := range slices.Sorted(maps.Keys(lacking)) {
		refusals = append(refusals, describe(lacking[consent])+" "+consent)
	}
	if len(refusals) > 0 {
		return nil, worker.Fail(spec.ReasonNeedsConsent, "%s", strings.Join(refusals, "; "))
	}
	return pods, nil
}

// isOrphaned reports whether a pod belongs to a DaemonSet that no longer exists. It reads each DaemonSet once in a try.
func (d *drain) isOrphaned(ctx context.Context, pod *corev1.Pod) (bool, error) {
	owner := daemonSetOf(pod)
	if owner == nil || owner.APIVersion != cluster.DaemonSets.GroupVersion().String() {
		return false, nil
	}
	if _, known := d.daemonSetExists[owner.UID]; !known {
		set, err := d.client.Get(ctx, cluster.Collection{Kind: cluster.DaemonSets, Namespace: pod.Namespace}, owner.Name)
		if err != nil {
			return false, err
		}
		d.daemonSetExists[owner.UID] = set != nil
	}
	return !d.daemonSetExists[owner.UID], nil
}

// maxNamed is how many pods, or obstacles, a message names.
const maxNamed = 3

// describe names pods for a message, as in "pods shop/a, shop/b, shop/c and 2 more".
func describe(pods []*corev1.Pod) string {
	names := make([]string, len(pods))
	for i, pod := range pods {
		names[i] = pod.Namespace + "/" + pod.Name
	}
	if len(pods) == 1 {
		return "pod " + names[0]
	}
	return "pods " + firstFew(names, ", ")
}

func firstFew(items []string, separator string) string {
	if len(items) > maxNamed {
		return fmt.Sprintf("%s and %d more", strings.Join(items[:maxNamed], separator), len(items)-maxNamed)
	}
	return strings.Join(items, separator)
}
