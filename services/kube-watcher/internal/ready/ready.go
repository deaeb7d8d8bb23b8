// Package ready judges objects. It asks nothing of a cluster.
//
// The rules are those of kstatus, whose Current means only that no controller has anything left to do. Where that is
// not what an operator means by ready, they are stricter.
package ready

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/cli-utils/pkg/kstatus/status"
)

type object = unstructured.Unstructured

// State is how an object stands.
type State string

// States.
const (
	Ready   State = "ready"
	Waiting State = "waiting"
	Failed  State = "failed"
)

// Reasons for which an object has failed.
const (
	ReasonProgressDeadline = "progress_deadline"
	ReasonJobFailed        = "job_failed"
	ReasonPodFailed        = "pod_failed"
	ReasonCrashLoop        = "crash_loop"
	ReasonStalled          = "stalled"
)

// Verdict is a state, and why.
type Verdict struct {
	State   State
	Reason  string // if it has failed
	Message string
}

func done(format string, args ...any) Verdict {
	return Verdict{State: Ready, Message: fmt.Sprintf(format, args...)}
}

func waiting(format string, args ...any) Verdict {
	return Verdict{State: Waiting, Message: fmt.Sprintf(format, args...)}
}

func failed(reason, message string) Verdict { return Verdict{Failed, reason, message} }

// Judge tells whether an object is ready. hasStatus tells that its kind has a status subresource.
func Judge(o *object, hasStatus bool) Verdict {
	kind := groupKind(o)
	if kind == "Job.batch" {
		if verdict := job(o); verdict.State != Waiting || o.GetDeletionTimestamp() == nil {
			return verdict
		}
	}
	if o.GetDeletionTimestamp() != nil {
		return waiting("%s", Terminating(o))
	}
	result, err := status.Compute(o)
	switch {
	case kind == "Pod":
		return pod(o, result)
	case err != nil:
		return waiting("its status is not of the usual form; name a condition to wait for")
	case result.Status == status.FailedStatus && kind == "Deployment.apps":
		return failed(ReasonProgressDeadline, join("progress deadline exceeded", refusal(o), find(o, "Progressing").Message))
	case result.Status == status.FailedStatus:
		return failed(ReasonStalled, cmp.Or(result.Message, "stalled"))
	case result.Status != status.CurrentStatus:
		return waiting("%s", join("not ready", result.Message, refusal(o)))
	}
	if rule := stricter[kind]; rule != nil {
		return rule(o)
	}
	return other(o, hasStatus)
}

// stricter holds, by kind and group, what else must be true of an object that kstatus calls Current.
var stricter = map[string]func(*object) Verdict{
	"Deployment.apps":                   replicas,
	"ReplicaSet.apps":                   replicas,
	"StatefulSet.apps":                  replicas,
	"ReplicationController":             replicas,
	"DaemonSet.apps":                    daemonSet,
	"Service":                           service,
	"Node":                              needs("Ready"),
	"APIService.apiregistration.k8s.io": needs("Available"),
}

// replicas matters for a StatefulSet that updates OnDelete, which is Current whatever its pods do.
func replicas(o *object) Verdict {
	wanted, ready := number(o, "spec", "replicas"), number(o, "status", "readyReplicas")
	if number(o, "status", "observedGeneration") != o.GetGeneration() {
		return waiting("its controller has not seen it")
	}
	if ready != wanted {
		return waiting("%d of %d replicas ready", ready, wanted)
	}
	return done("%d of %d replicas ready", ready, wanted)
}

func daemonSet(o *object) Verdict {
	wanted := number(o, "status", "desiredNumberScheduled")
	if wanted == 0 {
		return waiting("no node is eligible for its pods")
	}
	return done("available on %d of %d nodes", number(o, "status", "numberAvailable"), wanted)
}

func service(o *object) Verdict {
	if text(o.Object, "spec", "type") == "LoadBalancer" && len(list(o, "status", "loadBalancer", "ingress")) == 0 {
		return waiting("its load balancer has no address")
	}
	return done("exists")
}

func needs(conditionType string) func(*object) Verdict {
	return func(o *object) Verdict { return Shows(o, Condition{Type: conditionType, Status: "True"}) }
}

func job(o *object) Verdict {
	switch failure := find(o, "Failed"); {
	case failure.Status == "True":
		return failed(ReasonJobFailed, join("the job failed", failure.Reason, failure.Message))
	case find(o, "Complete").Status == "True":
		return done("completed")
	case find(o, "Suspended").Status == "True":
		return waiting("suspended")
	case text(o.Object, "status", "startTime") == "":
		return waiting("not started")
	}
	return waiting("not complete: %d active, %d succeeded, %d failed",
		number(o, "status", "active"), number(o, "status", "succeeded"), number(o, "status", "failed"))
}

// refusal says why a workload cannot make its pods, as when a quota is used up.
func refusal(o *object) string {
	if c := find(o, "ReplicaFailure"); c.Status == "True" {
		return c.Message
	}
	if paused, _, _ := unstructured.NestedBool(o.Object, "spec", "paused"); paused {
		return "it is paused"
	}
	return ""
}

// Terminating describes an object whose deletion has begun.
func Terminating(o *object) string {
	if finalizers := o.GetFinalizers(); len(finalizers) > 0 {
		return "still terminating (held by " + strings.Join(finalizers, ", ") + ")"
	}
	return "still terminating"
}

func groupKind(o *object) string { return o.GroupVersionKind().GroupKind().String() }

// join puts colons between the parts that are not empty.
func join(parts ...string) string {
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), ": ")
}

func field(from map[string]any, path ...string) any {
	value, _, _ := unstructured.NestedFieldNoCopy(from, path...) // a field of the wrong type is as good as none
	return value
}

func text(from map[string]any, path ...string) string {
	value, _ := field(from, path...).(string)
	return value
}

func number(o *object, path ...string) int64 {
	value, _ := field(o.Object, path...).(int64)
	return value
}

func list(o *object, path ...string) (entries []map[string]any) {
	values, _ := field(o.Object, path...).([]any)
	for _, value := range values {
		if entry, ok := value.(map[string]any); ok {
			entries = append(entries, entry)
		}
	}
	return entries
}
