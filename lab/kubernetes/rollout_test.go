package kubernetes_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/muster-fleet/muster/lab/kubelab"
	"github.com/muster-fleet/muster/pkg/api"
)

// kubelet acts as the kubelet until muster exits: it gives each new pod the status that statuses lists for its image.
func (o *operator) kubelet(end func() outcome, statuses map[string]string) outcome {
	ended, done := outcome{}, make(chan struct{})
	go func() {
		defer close(done)
		ended = end()
	}()
	kubelab.Until(o.t, "muster ends", func() bool {
		o.startPods(statuses)
		select {
		case <-done:
			return true
		default:
			return false
		}
	})
	return ended
}

// startPods gives each pending pod the status that statuses lists for its image, if any.
func (o *operator) startPods(statuses map[string]string) {
	for _, pod := range o.List("pods") {
		phase, _, _ := unstructured.NestedString(pod.Object, "status", "phase")
		if status := statuses[image(pod)]; phase == "Pending" && status != "" {
			o.Patch("pods/"+pod.GetName()+"/status", "%s", status)
		}
	}
}

// rollOut sets the image of the Deployment "web", and marks its pods ready until the rollout has finished.
func (o *operator) rollOut(image string) {
	o.setImage(image)
	kubelab.Until(o.t, "the rollout has finished", func() bool {
		o.startPods(map[string]string{image: podReady})
		web := o.Get("apps/v1/deployments/web")
		count := func(field string) int64 {
			n, _, _ := unstructured.NestedInt64(web.Object, "status", field)
			return n
		}
		return count("observedGeneration") == web.GetGeneration() &&
			count("replicas") == 2 && count("updatedReplicas") == 2 && count("availableReplicas") == 2
	})
}

func (o *operator) setImage(image string) {
	o.Patch("apps/v1/deployments/web", "spec: {%s}", template("web", image))
}

func image(pod unstructured.Unstructured) string {
	containers, _, _ := unstructured.NestedSlice(pod.Object, "spec", "containers")
	return containers[0].(map[string]any)["image"].(string)
}

// workloads writes the manifests of a Deployment and a StatefulSet with two pods each, and a DaemonSet.
func (o *operator) workloads(image string) {
	o.save("manifests/all.yaml", `
{apiVersion: apps/v1, kind: Deployment, metadata: {name: web}, spec: {replicas: 2, %s}}
---
{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: agent}, spec: {%s}}
---
{apiVersion: apps/v1, kind: StatefulSet, metadata: {name: db}, spec: {replicas: 2, podManagementPolicy: Parallel, %s}}
`, template("web", image), template("agent", image), template("db", image))
}

func rollouts(t *testing.T, c *kubelab.Cluster) {
	o := newOperator(t, c, "*")
	for _, version := range []string{"v1", "v2"} {
		o.workloads(version)
		ended := o.kubelet(o.act("k8s.apply", ""), map[string]string{"v1": podReady, "v2": podReady})
		ended.expect("do deployment/web", "", "2 of 2 replicas ready")
		ended.expect("do statefulset/db", "", "2 of 2 replicas ready")
		ended.expect("do daemonset/agent", "", "available on 2 of 2 nodes")
		assert.Len(t, ended.changes(), 3)
		var images []string
		for _, pod := range o.List("pods") {
			images = append(images, image(pod))
		}
		assert.Equal(t, []string{version, version, version, version, version, version}, images, "the rollouts had ended")
	}
	assert.Empty(t, o.act("k8s.apply", "")().changes())
}

func crashLoops(t *testing.T, c *kubelab.Cluster) {
	o, statuses := newOperator(t, c, "*"), map[string]string{"good": podReady, "bad": podCrashes}
	o.workloads("bad")
	ended := o.kubelet(o.act("k8s.apply", ""), statuses)
	for _, target := range []string{"deployment/web", "daemonset/agent", "statefulset/db"} {
		ended.expect("do "+target, "crash_loop", "container app is in CrashLoopBackOff: Error: exit code 3: no database")
	}
	// The crashing pods still exist when the fixed template is applied, and must not fail the new rollout. The StatefulSet
	// is left out, because it never replaces a pod that is not ready.
	o.workloads("good")
	ended = o.kubelet(o.act("k8s.apply", "", "--limit", "!statefulset/*"), statuses)
	ended.expect("do deployment/web", "", "2 of 2 replicas ready")
	ended.expect("do daemonset/agent", "", "available on 2 of 2 nodes")
}

func failedJob(t *testing.T, c *kubelab.Cluster) {
	o := newOperator(t, c, "*")
	o.save("manifests/job.yaml",
		"{apiVersion: batch/v1, kind: Job, metadata: {name: migrate}, spec: {backoffLimit: 0, %s}}", jobTemplate)
	ended := o.kubelet(o.act("k8s.apply", ""), map[string]string{
		"app": "status: {phase: Failed, containerStatuses: [{name: app, state: {terminated: {reason: Error, exitCode: 7}}}]}",
	})
	row := ended.expect("do job/migrate", "job_failed", "container app: Error: exit code 7")
	assert.Contains(t, row.Message, "BackoffLimitExceeded")
	assert.Equal(t, api.Failed, row.Status)
}

// oldPods checks that muster waits for a rollout's old pods to go. The pods are bound to a node, so they stay until the
// test, acting as the kubelet, deletes them.
func oldPods(t *testing.T, c *kubelab.Cluster) {
	o := newOperator(t, c, "*")
	o.Create("apps/v1/deployments", `{metadata: {name: web}, spec: {replicas: 2, selector: {matchLabels: {app: web}},
		template: {metadata: {labels: {app: web}}, spec: {nodeName: one, containers: [{name: app, image: v1}]}}}}`)
	o.rollOut("v1")
	old := o.List("pods")
	o.rollOut("v2")
	o.muster("wait", "k8s", "deploy/web", "--timeout", "1").expect("wait deploy/web", "timeout", "is still terminating")
	newOperator(t, c, "get").muster("wait", "k8s", "deploy/web", "-n", o.Name, "--timeout", "1").
		expect("wait deploy/"+o.Name+"/web", "unreachable", "its old pods may still run: the user of")

	watches := o.Requests("watch", "pods")
	end := o.wait("deploy/web")
	o.Await(watches+1, "watch", "pods")
	for _, pod := range old {
		o.Delete("pods/" + pod.GetName() + "?gracePeriodSeconds=0")
	}
	end().expect("wait deploy/web", "", "2 of 2 replicas ready")

	// A pod that was evicted from a dead node stays terminating forever, so a rollout must not wait for it.
	evicted := "pods/" + o.List("pods")[0].GetName()
	o.Patch(evicted+"/status", `status: {conditions: [{type: DisruptionTarget, status: "True"}]}`)
	o.Delete(evicted)
	o.kubelet(o.wait("deploy/web"), map[string]string{"v2": podReady}).expect("wait deploy/web", "", "2 of 2 replicas ready")
}

// replacedPods waits for pods that never start, and that a rollout replaces during the wait.
func replacedPods(t *testing.T, c *kubelab.Cluster) {
	for next, want := range map[string]verdict{
		"good": {message: "replaced; deployment/web has 2 of 2 pods ready"},
		"bad":  {reason: "crash_loop", message: "CrashLoopBackOff"},
	} {
		o := newOperator(t, c, "*")
		o.Create("apps/v1/deployments", "{metadata: {name: web}, spec: {replicas: 2, strategy: {type: Recreate}, %s}}",
			template("web", "missing"))
		kubelab.Until(t, "it has its pods", func() bool { return len(o.List("pods")) == 2 })
		old := o.List("pods")
		end := o.wait("pods", "-l", "app=web", "--max-fail-percentage", "100")
		o.Await(1, "watch", "pods")
		o.setImage(next)
		ended := o.kubelet(end, map[string]string{"good": podReady, "bad": podCrashes})
		for _, pod := range old {
			ended.expect("wait pod/"+pod.GetName(), want.reason, want.message)
		}
	}
}
