package ready

import (
	"cmp"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/cli-utils/pkg/kstatus/status"
)

// pod departs from kstatus twice more: an init container can crash-loop too, and a pod that no node can take is waited
// for, since a site that is coming up may be about to get that node. The result is nil for a phase that kstatus lacks.
func pod(o *object, result *status.Result) Verdict {
	trouble, crashing := podTrouble(o)
	switch phase := text(o.Object, "status", "phase"); {
	case phase == "Succeeded":
		return done("completed")
	case phase == "Failed":
		return failed(ReasonPodFailed, join("the pod failed", trouble))
	case result != nil && result.Status == status.CurrentStatus:
		return done("running and ready")
	case crashing:
		return failed(ReasonCrashLoop, trouble)
	default:
		return waiting("%s", join(cmp.Or(phase, "Pending")+", not ready", cmp.Or(trouble, find(o, "Ready").Message)))
	}
}

// podTrouble says what is wrong with a pod, if anything is known to be.
func podTrouble(o *object) (trouble string, crashing bool) {
	trouble = join(text(o.Object, "status", "reason"), text(o.Object, "status", "message")) // as of an eviction
	for _, c := range slices.Concat(list(o, "status", "initContainerStatuses"), list(o, "status", "containerStatuses")) {
		container := "container " + text(c, "name")
		switch reason, ended := text(c, "state", "waiting", "reason"), exit(c, "state"); reason {
		case "CrashLoopBackOff":
			why := cmp.Or(exit(c, "lastState"), text(c, "state", "waiting", "message"))
			return join(container+" is in CrashLoopBackOff", why), true
		case "", "ContainerCreating", "PodInitializing":
			if code := field(c, "state", "terminated", "exitCode"); ended != "" && code != int64(0) {
				trouble = cmp.Or(trouble, join(container, ended))
			}
		default:
			trouble = cmp.Or(trouble, join(container, reason, text(c, "state", "waiting", "message")))
		}
	}
	if c := find(o, "PodScheduled"); c.Status == "False" {
		trouble = cmp.Or(trouble, join(c.Reason, c.Message))
	}
	return trouble, false
}

// exit describes how a container ended, with the last line of its termination message.
func exit(container map[string]any, state string) string {
	ended, ok := field(container, state, "terminated").(map[string]any)
	if !ok {
		return ""
	}
	message := strings.TrimSpace(text(ended, "message"))
	lastLine := message[strings.LastIndex(message, "\n")+1:]
	return join(text(ended, "reason"), fmt.Sprint("exit code ", ended["exitCode"]), lastLine)
}

var workloads = []string{"Deployment.apps", "ReplicaSet.apps", "StatefulSet.apps", "DaemonSet.apps", "Job.batch"}

// PodSelector returns the selector of a workload's pods, or nil for an object that is none.
func PodSelector(o *object) labels.Selector {
	var selector metav1.LabelSelector
	written, ok := field(o.Object, "spec", "selector").(map[string]any)
	if !ok || !slices.Contains(workloads, o.GroupVersionKind().GroupKind().String()) ||
		runtime.DefaultUnstructuredConverter.FromUnstructured(written, &selector) != nil {
		return nil
	}
	parsed, _ := metav1.LabelSelectorAsSelector(&selector) // nil if it is invalid
	return parsed
}

// Blame adds to a workload's verdict the cause that its pods show, and fails it if one is in a crash loop. Only pods of
// the present template count, or a rollout that mends a crash loop would fail for it.
func Blame(verdict Verdict, workload *object, replicaSets, pods []*object) Verdict {
	current := currentPods(workload, replicaSets, pods)
	slices.SortFunc(current, func(a, b *object) int { // the newest first
		return cmp.Or(b.GetCreationTimestamp().Compare(a.GetCreationTimestamp().Time), cmp.Compare(a.GetName(), b.GetName()))
	})
	var cause string
	for _, pod := range current {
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

func currentPods(workload *object, replicaSets, pods []*object) []*object {
	owners, label, revision := []*object{workload}, "", ""
	switch workload.GetKind() {
	case "Deployment":
		owners = slices.DeleteFunc(slices.Clone(replicaSets), func(set *object) bool {
			return !metav1.IsControlledBy(set, workload) || !sameTemplate(set, workload)
		})
	case "StatefulSet":
		if number(workload, "status", "observedGeneration") != workload.GetGeneration() {
			return nil
		}
		label, revision = "controller-revision-hash", text(workload.Object, "status", "updateRevision")
	case "DaemonSet":
		label, revision = "pod-template-generation", workload.GetAnnotations()["deprecated.daemonset.template.generation"]
	}
	return slices.DeleteFunc(slices.Clone(pods), func(pod *object) bool {
		owned := slices.ContainsFunc(owners, func(owner *object) bool { return metav1.IsControlledBy(pod, owner) })
		return !owned || pod.GetDeletionTimestamp() != nil || text(pod.Object, "metadata", "labels", label) != revision
	})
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
