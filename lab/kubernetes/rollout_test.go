package kubernetes_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/muster-fleet/muster/lab/kubelab"
	"github.com/muster-fleet/muster/pkg/api"
)

// kubelet gives each new pod the status that goes with its image, until muster has ended.
func (o *operator) kubelet(end func() outcome, statuses map[string]string) outcome {
	ended, done := outcome{}, make(chan struct{})
	go func() {
		defer close(done)
		ended = end()
	}()
	kubelab.Until(o.t, "muster ends", func() bool {
		for _, pod := range o.List("pods") {
			if phase, _, _ := unstructured.NestedString(pod.Object, "status", "phase"); phase == "Pending" {
				o.Patch("pods/"+pod.GetName()+"/status", "%s", statuses[image(pod)])
			}
		}
		select {
		case <-done:
			return true
		default:
			return false
		}
	})
	return ended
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
	// The pods that crash are still there when the mended template is applied, and must not be held against it.
	// A StatefulSet never replaces a pod that is not ready.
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
