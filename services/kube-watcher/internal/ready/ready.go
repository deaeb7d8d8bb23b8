// Package ready decides whether a Kubernetes object is ready. It only inspects objects, and sends no requests.
//
// The rules are based on the kstatus library. kstatus calls an object Current as soon as no controller has work left to
// do, even if the object is not working. This package adds stricter rules for those cases.
package ready

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/cli-utils/pkg/kstatus/status"

	"github.com/muster-fleet/muster/services/kube-watcher/spec"
)

type object = unstructured.Unstructured

// State says whether an object is ready, may still become ready, or has failed.
type State string

// The states of an object.
const (
	Ready   State = "ready"
	Waiting State = "waiting"
	Failed  State = "failed"
)

// Verdict is an object's state, with a message that explains it.
type Verdict struct {
	State   State
	Reason  string // set only if State is Failed
	Message string
}

func done(format string, args ...any) Verdict {
	return Verdict{State: Ready, Message: fmt.Sprintf(format, args...)}
}

func waiting(format string, args ...any) Verdict {
	return Verdict{State: Waiting, Message: fmt.Sprintf(format, args...)}
}

func failed(reason, message string) Verdict { return Verdict{Failed, reason, message} }

// Judge decides whether an object is ready. hasStatus says whether the object's kind has a status subresource.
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
		return waiting("the object's status is not in the standard form; give the stage a condition to wait for")
	case result.Status == status.FailedStatus && kind == "Deployment.apps":
		return failed(spec.ReasonProgressDeadline,
			join("progress deadline exceeded", whyBlocked(o), findCondition(o, "Progressing").Message))
	case result.Status == status.FailedStatus:
		return failed(spec.ReasonStalled, cmp.Or(result.Message, "stalled"))
	case result.Status != status.CurrentStatus:
		return waiting("%s", join("not ready", result.Message, whyBlocked(o)))
	}
	if rule := extraRules[kind]; rule != nil {
		return rule(o)
	}
	return judgeGeneric(o, hasStatus)
}

// extraRules holds the further tests that an object must pass after kstatus reports it as Current. The keys are
// Kind.group.
var extraRules = map[string]func(*object) Verdict{
	"Deployment.apps":                   replicas,
	"ReplicaSet.apps":                   replicas,
	"StatefulSet.apps":                  replicas,
	"ReplicationController":             replicas,
	"DaemonSet.apps":                    daemonSet,
	"Service":                           service,
	"Node":                              requireCondition("Ready"),
	"APIService.apiregistration.k8s.io": requireCondition("Available"),
}

// replicas requires every replica to be ready. This matters for a StatefulSet with the OnDelete update strategy, which
// kstatus reports as Current whatever state its pods are in.
func replicas(o *object) Verdict {
	wanted, ready := number(o, "spec", "replicas"), number(o, "status", "readyReplicas")
	if number(o, "status", "observedGeneration") != o.GetGeneration() {
		return waiting("the controller has not seen the latest generation yet")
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
		return waiting("the load balancer has no address")
	}
	return done("exists")
}

// requireCondition returns a rule that passes if the condition of this type is True.
func requireCondition(conditionType string) func(*object) Verdict {
	return func(o *object) Verdict { return HasCondition(o, Condition{Type: conditionType, Status: "True"}) }
}

func job(o *object) Verdict {
	switch failure := findCondition(o, "Failed"); {
	case failure.Status == "True":
		return failed(spec.ReasonJobFailed, join("the job failed", failure.Reason, failure.Message))
	case findCondition(o, "Complete").Status == "True":
		return done("completed")
	case findCondition(o, "Suspended").Status == "True":
		return waiting("suspended")
	case text(o.Object, "status", "startTime") == "":
		return waiting("not started")
	}
	return waiting("not complete: %d active, %d succeeded, %d failed",
		number(o, "status", "active"), number(o, "status", "succeeded"), number(o, "status", "failed"))
}

// whyBlocked says why a workload cannot create its pods, for example because a quota is used up. It returns "" if no
// cause is known.
func whyBlocked(o *object) string {
	if c := findCondition(o, "ReplicaFailure"); c.Status == "True" {
		return c.Message
	}
	if paused, _, _ := unstructured.NestedBool(o.Object, "spec", "paused"); paused {
		return "the rollout is paused"
	}
	return ""
}

// Terminating describes an object that is being deleted, and names the finalizers that delay the deletion.
func Terminating(o *object) string {
	if finalizers := o.GetFinalizers(); len(finalizers) > 0 {
		return "still terminating (held by " + strings.Join(finalizers, ", ") + ")"
	}
	return "still terminating"
}

func groupKind(o *object) string { return o.GroupVersionKind().GroupKind().String() }

// join joins the non-empty parts with colons.
func join(parts ...string) string {
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), ": ")
}

func field(from map[string]any, path ...string) any {
	value, _, _ := unstructured.NestedFieldNoCopy(from, path...) // treat a path through a non-map as a missing field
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
