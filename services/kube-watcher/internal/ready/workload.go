package ready

import (
	"maps"
	"reflect"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

var workloads = []string{"Deployment.apps", "ReplicaSet.apps", "StatefulSet.apps", "DaemonSet.apps", "Job.batch"}

// PodSelector returns the selector of a workload's pods, or nil for an object that is none.
func PodSelector(o *object) labels.Selector {
	var selector metav1.LabelSelector
	written, ok := field(o.Object, "spec", "selector").(map[string]any)
	if !ok || !slices.Contains(workloads, groupKind(o)) ||
		runtime.DefaultUnstructuredConverter.FromUnstructured(written, &selector) != nil {
		return nil
	}
	parsed, _ := metav1.LabelSelectorAsSelector(&selector) // nil if it is invalid
	return parsed
}

// Owner names the workload that replaces a pod, as Deployment.apps/web. It returns "" if there is none.
func Owner(pod *object) string {
	owner := metav1.GetControllerOf(pod)
	if owner == nil || groupKind(pod) != "Pod" {
		return ""
	}
	kind := schema.FromAPIVersionAndKind(owner.APIVersion, owner.Kind).GroupKind().String()
	// A Deployment names each of its ReplicaSets after itself and the hash of the template.
	deployment, hashed := strings.CutSuffix(owner.Name, "-"+pod.GetLabels()["pod-template-hash"])
	switch {
	case kind == "ReplicaSet.apps" && hashed:
		return "Deployment.apps/" + deployment
	case slices.Contains(workloads, kind):
		return kind + "/" + owner.Name
	}
	return ""
}

// Workload is an object that makes pods, with what its PodSelector matches. Only a Deployment has ReplicaSets.
type Workload struct {
	Object            *object
	ReplicaSets, Pods []*object
}

// Blame adds to a workload's verdict the cause that its pods show, and fails it if one is in a crash loop. Only pods of
// the present template count, or a rollout that mends a crash loop would fail for it.
func (w Workload) Blame(verdict Verdict) Verdict {
	var cause string
	for _, pod := range w.ownPods() {
		if pod.GetDeletionTimestamp() != nil || !w.isCurrent(pod) {
			continue
		}
		trouble, crashing := podTrouble(pod)
		if trouble = join("pod "+pod.GetName(), trouble); crashing && verdict.State == Waiting {
			return failed(ReasonCrashLoop, trouble)
		}
		if cause == "" && trouble != "pod "+pod.GetName() {
			cause = " (" + trouble + ")"
		}
	}
	verdict.Message += cause
	return verdict
}

// Confirm holds a ready workload back while a pod that it has let go still runs. A workload's status does not count
// such a pod. An evicted pod of the present template is passed over, since on a dead node it terminates for ever.
func (w Workload) Confirm(verdict Verdict) Verdict {
	for _, pod := range w.ownPods() {
		evicted := find(pod, "DisruptionTarget").Status == "True" && w.isCurrent(pod)
		if pod.GetDeletionTimestamp() != nil && !hasEnded(pod) && !evicted {
			return waiting("%s, but pod %s is %s", verdict.Message, pod.GetName(), Terminating(pod))
		}
	}
	return verdict
}

// Replacements judges a workload's pods in place of one that it has replaced. Kubernetes does not record which pod
// replaces which, so the workload must have all of its pods, and judge must find each of them ready.
func (w Workload) Replacements(judge func(pod *object) Verdict) Verdict {
	var live, good int64
	for _, pod := range w.ownPods() {
		if pod.GetDeletionTimestamp() == nil && text(pod.Object, "status", "phase") != "Failed" {
			live++
			if judge(pod).State == Ready {
				good++
			}
		}
	}
	wanted := max(1, live, number(w.Object, "spec", "replicas"), number(w.Object, "status", "desiredNumberScheduled"))
	verdict := done("%s/%s has %d of %d pods ready", strings.ToLower(w.Object.GetKind()), w.Object.GetName(), good, wanted)
	if good == wanted {
		return verdict
	}
	if own := Judge(w.Object, true); own.State == Failed {
		return w.Blame(own)
	}
	verdict.State = Waiting
	return w.Blame(verdict)
}

// ownPods leaves out the pods that only match the selector.
func (w Workload) ownPods() []*object {
	return newestFirst(slices.DeleteFunc(slices.Clone(w.Pods), func(pod *object) bool {
		return !metav1.IsControlledBy(pod, w.Object) && w.replicaSetOf(pod) == nil
	}))
}

func (w Workload) replicaSetOf(pod *object) *object {
	for _, set := range w.ReplicaSets {
		if metav1.IsControlledBy(pod, set) && metav1.IsControlledBy(set, w.Object) {
			return set
		}
	}
	return nil
}

// isCurrent tells whether one of the workload's own pods is of its present template.
func (w Workload) isCurrent(pod *object) bool {
	switch o := w.Object; o.GetKind() {
	case "Deployment":
		set := w.replicaSetOf(pod)
		return set != nil && sameTemplate(set, o)
	case "StatefulSet":
		return number(o, "status", "observedGeneration") == o.GetGeneration() &&
			pod.GetLabels()["controller-revision-hash"] == text(o.Object, "status", "updateRevision")
	case "DaemonSet":
		return pod.GetLabels()["pod-template-generation"] == o.GetAnnotations()["deprecated.daemonset.template.generation"]
	}
	return true
}

// sameTemplate is how the Deployment controller finds its new ReplicaSet.
func sameTemplate(set, deployment *object) bool {
	parts := func(o *object) []any {
		template, _ := field(o.Object, "spec", "template").(map[string]any)
		podLabels, _ := field(template, "metadata", "labels").(map[string]any)
		podLabels = maps.Clone(podLabels)
		delete(podLabels, "pod-template-hash")
		return []any{podLabels, field(template, "metadata", "annotations"), template["spec"]}
	}
	return reflect.DeepEqual(parts(set), parts(deployment))
}
