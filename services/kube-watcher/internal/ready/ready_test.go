package ready_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/muster-fleet/muster/services/kube-watcher/internal/ready"
)

type object = unstructured.Unstructured

func parse(t *testing.T, format string, args ...any) *object {
	data, err := yaml.ToJSON(fmt.Appendf(nil, "---\n{"+format+"}", args...))
	require.NoError(t, err)
	o := &object{}
	require.NoError(t, o.UnmarshalJSON(data))
	return o
}

const (
	pod      = "apiVersion: v1, kind: Pod, "
	job      = "apiVersion: batch/v1, kind: Job, "
	custom   = "apiVersion: example.com/v1, kind: Database, metadata: {generation: 2}, "
	deleted  = `metadata: {deletionTimestamp: "2020-01-01T00:00:00Z", finalizers: [hold]}, `
	crashing = "[{name: app, state: {waiting: {reason: CrashLoopBackOff}}, lastState: {terminated: {exitCode: 2}}}]"
)

func words(v ready.Verdict) string { return fmt.Sprintf("%s %s| %s", v.State, v.Reason, v.Message) }

// The cases that other tools get wrong are tested in the lab, against a real API server.
func TestJudge(t *testing.T) {
	for _, c := range [][2]string{
		{pod + "status: {phase: Pending, initContainerStatuses: " + crashing + "}",
			"failed crash_loop| container app is in CrashLoopBackOff: exit code 2"},
		{pod + "status: {phase: Pending, containerStatuses: [{name: app, state: {waiting: {reason: ErrImagePull}}}]}",
			"waiting | Pending, not ready: container app: ErrImagePull"},
		{pod + `status: {phase: Pending, conditions: [{type: PodScheduled, status: "False", reason: Unschedulable}]}`,
			"waiting | Pending, not ready: Unschedulable"},
		{pod + "status: {phase: Failed, reason: Evicted, message: low on memory}",
			"failed pod_failed| the pod failed: Evicted: low on memory"},
		{pod + "status: {phase: Unknown}", "waiting | Unknown, not ready"},
		{pod + deleted + "status: {phase: Succeeded}", "waiting | still terminating (held by hold)"},
		{job + deleted + `status: {conditions: [{type: Complete, status: "True"}]}`, "ready | completed"},
		{job + `status: {conditions: [{type: Suspended, status: "True"}]}`, "waiting | suspended"},
		{"apiVersion: apps/v1, kind: StatefulSet, metadata: {generation: 1}, spec: {replicas: 0}",
			"waiting | the controller has not seen the latest generation yet"},
		{`apiVersion: apps/v1, kind: Deployment, status: {conditions: [{type: ReplicaFailure, status: "True", message: full}]}`,
			"waiting | not ready: Replicas: 0/1: full"},
		{"apiVersion: v1, kind: Service, spec: {type: LoadBalancer, clusterIP: a}, status: {loadBalancer: {ingress: [{ip: b}]}}",
			"ready | exists"},
		{"apiVersion: networking.k8s.io/v1, kind: Ingress", "ready | exists"},
		{"apiVersion: apiregistration.k8s.io/v1, kind: APIService", "waiting | it has no condition Available"},
		{custom, "waiting | no controller has given it a status"},
		{custom + "status: {size: 1}", "ready | exists"},
		{custom + "status: {ready: false}", "waiting | status.ready is false"},
		{custom + "status: {state: error}", "waiting | status.state is error"},
		{custom + `status: {phase: Updating, conditions: [{type: Ready, status: "True"}]}`, "ready | Ready is True"},
		{custom + `status: {conditions: [{type: Stalled, status: "True", message: no disk}]}`, "failed stalled| no disk"},
		{custom + "status: {conditions: fine}",
			"waiting | the object's status is not in the standard form; give the stage a condition to wait for"},
	} {
		assert.Equal(t, c[1], words(ready.Judge(parse(t, c[0]), true)), c[0])
	}
}

func TestMeets(t *testing.T) {
	const failed = job + `status: {conditions: [{type: Failed, status: "True"}]}`
	for _, c := range [][3]string{
		{failed, "Complete", "failed job_failed| the job failed"},
		{failed, "failed", "ready | Failed is True"},
		{pod + deleted + `status: {conditions: [{type: Ready, status: "True"}]}`, "Ready",
			"waiting | still terminating (held by hold)"},
		{custom + `status: {observedGeneration: 2, conditions: [{type: Up, status: "True", observedGeneration: 1}]}`, "Up",
			"waiting | condition Up is out of date: it describes generation 1, not 2"},
	} {
		assert.Equal(t, c[2], words(ready.JudgeWith(parse(t, c[0]), true, ready.Condition{Type: c[1], Status: "True"})), c[0])
	}
}

func TestOnlyPodsOfThePresentTemplateAreBlamed(t *testing.T) {
	const owned = "ownerReferences: [{uid: %s, controller: true}]"
	workload := func(kind, metadata, image, status string) *object {
		return parse(t, "apiVersion: apps/v1, kind: %s, metadata: {generation: 2, %s}, status: {%s}, "+
			"spec: {template: {metadata: {labels: {pod-template-hash: %[1]s}}, spec: {containers: [{image: %[4]s}]}}}",
			kind, metadata, status, image)
	}
	sets := []*object{
		workload("ReplicaSet", "uid: old, "+fmt.Sprintf(owned, "w"), "v1", ""),
		workload("ReplicaSet", "uid: new, "+fmt.Sprintf(owned, "w"), "v2", ""),
	}
	crasher := func(owner, labels string) []*object {
		return []*object{parse(t, pod+"metadata: {name: p, labels: {%s}, "+owned+"}, status: {containerStatuses: %s}",
			labels, owner, crashing)}
	}
	for _, c := range []struct {
		workload     *object
		old, present []*object
	}{
		{workload("Deployment", "uid: w", "v2", ""), crasher("old", ""), crasher("new", "")},
		{workload("StatefulSet", "uid: w", "v2", "observedGeneration: 2, updateRevision: b"),
			crasher("w", "controller-revision-hash: a"), crasher("w", "controller-revision-hash: b")},
		{workload("DaemonSet", `uid: w, annotations: {deprecated.daemonset.template.generation: "2"}`, "v2", ""),
			crasher("w", `pod-template-generation: "1"`), crasher("w", `pod-template-generation: "2"`)},
		{workload("ReplicaSet", "uid: w", "v2", ""), crasher("another", ""), crasher("w", "")},
	} {
		waiting := ready.Verdict{State: ready.Waiting}
		assert.Equal(t, waiting, ready.Workload{Object: c.workload, ReplicaSets: sets, Pods: c.old}.WithPodCause(waiting),
			c.workload.GetKind())
		assert.Equal(t, "failed crash_loop| pod p: container app is in CrashLoopBackOff: exit code 2",
			words(ready.Workload{Object: c.workload, ReplicaSets: sets, Pods: c.present}.WithPodCause(waiting)),
			c.workload.GetKind())
	}
}
