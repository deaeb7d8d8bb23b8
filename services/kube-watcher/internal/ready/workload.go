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

	"github.com/muster-fleet/muster/services/kube-watcher/spec"
)

var workloads = []string{"Deployment.apps", "ReplicaSet.apps", "StatefulSet.apps", "DaemonSet.apps", "Job.batch"}

// PodSelector returns the selector of a workload's pods. It returns nil if the object is not a workload.
func PodSelector(o *object) labels.Selector {
	var selector metav1.LabelSelector
	written, ok := field(o.Object, "spec", "selector").(map[string]any)
	if !ok || !slices.Contains(workloads, groupKind(o)) ||
		runtime.DefaultUnstructuredConverter.FromUnstructured(written, &selector) != nil {
		return nil
	}
	parsed, _ := metav1.LabelSelectorAsSelector(&selector) // an invalid selector gives nil
	return parsed
}

// Owner returns the workload that would replace a pod, such as Deployment.apps/web. It returns "" if there is none.
func Owner(pod *object) string {
	owner := metav1.GetControllerOf(pod)
	if owner == nil || groupKind(pod) != "Pod" {
		return ""
	}
	kind := schema.FromAPIVersionAndKind(owner.APIVersion, owner.Kind).GroupKind().String()
	// A Deployment's ReplicaSets are named <deployment>-<pod-template-hash>.
	deployment, hashed := strings.CutSuffix(owner.Name, "-"+pod.GetLabels()["pod-template-hash"])
	switch {
	case kind == "ReplicaSet.apps" && hashed:
		return "Deployment.apps/" + deployment
	case slices.Contains(workloads, kind):
		return kind + "/" + owner.Name
	}
	return ""
}

// Workload is an object that creates pods, together with the objects that its PodSelector matches. ReplicaSets is set
// only for a Deployment.
type Workload struct {
	Object            *object
	ReplicaSets, Pods []*object
}

// WithPodCause adds a pod's problem to the workload's verdict, as the likely cause. A Waiting verdict becomes Failed if
// a pod is in a crash loop. Only pods of the current template count; otherwise the old pods would fail a rollout that
// fixes their crash loop.
func (w Workload) WithPodCause(verdict Verdict) Verdict {
	var cause string
	for _, pod := range w.ownPods() {
		if pod.GetDeletionTimestamp() != nil || !w.isCurrent(pod) {
			continue
		}
		problem, crashing := podProblem(pod)
		message := join("pod "+pod.GetName(), problem)
		if crashing && verdict.State == Waiting {
			return failed(spec.ReasonCrashLoop, message)
		}
		if cause == "" && problem != "" {
			cause = " (" + message + ")"
		}
	}
	verdict.Message += cause
	return verdict
}

// AwaitOldPods turns a Ready verdict into Waiting while one of the workload's pods is still terminating. The workload's
// own status does not count such pods. An evicted pod of the current template is ignored, because on a dead node it
// never finishes terminating.
func (w Workload) AwaitOldPods(verdict Verdict) Verdict {
	for _, pod := range w.ownPods() {
		evicted := findCondition(pod, "DisruptionTarget").Status == "True" && w.isCurrent(pod)
		if pod.GetDeletionTimestamp() != nil && !hasEnded(pod) && !evicted {
			return waiting("%s, but pod %s is %s", verdict.Message, pod.GetName(), Terminating(pod))
		}
	}
	return verdict
}

// Replacements judges a pod that its workload has replaced. Kubernetes does not record which new pod replaces which old
// pod, so Replacements judges all of the workload's pods. The workload must have its full number of pods, and judge
// must find each of them ready.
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
		return w.WithPodCause(own)
	}
	verdict.State = Waiting
	return w.WithPodCause(verdict)
}

// ownPods returns the pods that the workload controls, newest first. Other pods can match its selector too.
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

// isCurrent reports whether one of the workload's own pods was created from the current pod template.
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

// sameTemplate reports whether a ReplicaSet has the Deployment's pod template, apart from the hash label. The
// Deployment controller finds its newest ReplicaSet in the same way.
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
