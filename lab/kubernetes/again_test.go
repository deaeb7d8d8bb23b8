package kubernetes_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/lab/kubelab"
	"github.com/muster-fleet/muster/lab/musterlab"
)

// successor deletes two objects and recreates them under the same names while muster is not running. This happens in
// the try's first seconds, so muster cannot tell the old and new objects apart by their creation times.
func successor(t *testing.T, c *kubelab.Cluster) {
	o := newOperator(t, c, "*")
	o.Create("configmaps", "metadata: {name: app, finalizers: [example.com/hold]}")
	o.Create("secrets", "metadata: {name: app}")
	process := o.Start("muster", "run", "--id", "again", o.save("plan.yaml", `
targets: {deleted: [cm/app], awaited: [secret/app]}
stages:
  - {name: delete, action: k8s.delete, targets: deleted, timeout: 10m}
  - {name: wait, action: k8s.wait, targets: awaited, with: {state: absent}, timeout: 10m, after: []}
`))
	o.Await(1, "watch", "configmaps")
	o.Await(1, "watch", "secrets")
	process.Kill()
	o.Patch("configmaps/app", "metadata: {finalizers: null}")
	o.Delete("secrets/app")
	o.Create("configmaps", "metadata: {name: app}")
	o.Create("secrets", "metadata: {name: app}")
	ended := o.muster("resume", "again")
	ended.expect("delete cm/app", "", "another has taken its name")
	ended.expect("wait secret/app", "", "another has taken its name")
	assert.NotNil(t, o.Get("configmaps/app"))
}

// retriedDeletion retries a deletion that failed for lack of permission. By then a new object has the same name, and
// muster must not delete it.
func retriedDeletion(t *testing.T, c *kubelab.Cluster) {
	o := newOperator(t, c, "get", "list", "watch")
	o.Create("configmaps", "metadata: {name: app}")
	o.muster("run", "--id", "first", o.save("plan.yaml", `
targets: {old: [cm/app]}
stages: [{name: delete, action: k8s.delete, targets: old, timeout: 10m}]
`)).expect("delete cm/app", "forbidden", "lacks rights")
	o.Delete("configmaps/app")
	o.Create("configmaps", "metadata: {name: app}")
	o.Shell = o.With("KUBECONFIG=" + c.Kubeconfig(t, o.Name+"-admin", "system:masters", o.Name, time.Hour))
	o.muster("retry", "first").expect("delete cm/app", "", "another has taken its name")
	assert.NotNil(t, o.Get("configmaps/app"))
}

// blindDeletion retries a deletion whose first run had no permission even to read the objects. One of the objects is
// replaced before the retry.
func blindDeletion(t *testing.T, c *kubelab.Cluster) {
	o := newOperator(t, c)
	o.Create("configmaps", "metadata: {name: replaced}")
	made := o.Create("configmaps", "metadata: {name: original}").GetCreationTimestamp()
	kubelab.Until(t, "whole seconds show that it is the older", func() bool { return time.Since(made.Time) > 5*time.Second })
	first := o.muster("run", "--id", "first", o.save("plan.yaml", `
targets: {old: [cm/original, cm/replaced]}
stages: [{name: delete, action: k8s.delete, targets: old, timeout: 10s}]
`))
	require.Equal(t, 1, first.code, first.log)
	o.Delete("configmaps/replaced")
	o.Create("configmaps", "metadata: {name: replaced}")
	o.Shell = o.With("KUBECONFIG=" + c.Kubeconfig(t, o.Name+"-admin", "system:masters", o.Name, time.Hour))
	ended := o.muster("retry", "first")
	ended.expect("delete cm/original", "", "gone")
	ended.expect("delete cm/replaced", "mismatch", "may be a newer object of the same name")
	o.muster("retry", ended.Run).expect("delete cm/replaced", "mismatch", "may be a newer object of the same name")
	assert.NotNil(t, o.Get("configmaps/replaced"))
}

const (
	jobCompleted = `status: {succeeded: 1, startTime: "2020-01-01T00:00:00Z", completionTime: "2020-01-01T00:00:00Z",
		conditions: [{type: SuccessCriteriaMet, status: "True"}, {type: Complete, status: "True"}]}`
	jobFailed = `status: {failed: 1, startTime: "2020-01-01T00:00:00Z",
		conditions: [{type: FailureTarget, status: "True"}, {type: Failed, status: "True"}]}`
)

func jobManifest(name string) string {
	return "---\n{apiVersion: batch/v1, kind: Job, metadata: {name: " + name + "}, spec: {" + jobTemplate + "}}\n"
}

func (o *operator) removeJob(name string) {
	o.Delete("batch/v1/jobs/" + name + "?propagationPolicy=Background")
}

// vanishingJob deletes a Job as soon as it has finished, as ttlSecondsAfterFinished: 0 does.
func vanishingJob(t *testing.T, c *kubelab.Cluster) {
	o := newOperator(t, c, "*")
	o.save("manifests/job.yaml", "%s", jobManifest("once"))
	end := o.act("k8s.apply", "")
	o.Await(1, "watch", "jobs")
	o.Patch("batch/v1/jobs/once/status", jobCompleted)
	o.removeJob("once")
	end().expect("do job/once", "", "completed")
}

// unseenJobs lets Jobs finish while muster is not running. muster can learn the outcome only of a Job that still
// exists.
func unseenJobs(t *testing.T, c *kubelab.Cluster) {
	o := newOperator(t, c, "*")
	o.save("manifests/all.yaml", "%s---\n%s", jobManifest("removed")+jobManifest("leaving"),
		"{apiVersion: v1, kind: Pod, metadata: {name: once}, spec: {restartPolicy: Never, containers: [{name: a, image: a}]}}")
	process := o.Start("muster", "run", "--id", "jobs", o.save("plan.yaml", `
targets: {objects: {manifests: manifests}}
stages: [{name: do, action: k8s.apply, targets: objects, timeout: 10m, retries: 1}]
`))
	kubelab.Until(t, "all are applied", func() bool { return len(o.List("batch/v1/jobs")) == 2 && o.Get("pods/once") != nil })
	process.Kill()
	o.Patch("batch/v1/jobs/leaving", "metadata: {finalizers: [example.com/hold]}")
	for _, name := range []string{"removed", "leaving"} {
		o.Patch("batch/v1/jobs/"+name+"/status", jobCompleted)
		o.removeJob(name)
	}
	o.Delete("pods/once")
	for _, command := range []string{"resume", "retry"} {
		ended := o.muster(command, "jobs")
		ended.expect("do job/leaving", "", "completed")
		ended.expect("do job/removed", "outcome_unknown", "may have run")
		ended.expect("do pod/once", "outcome_unknown", "may have run")
		assert.Nil(t, o.Get("batch/v1/jobs/removed"), command)
		assert.Nil(t, o.Get("pods/once"), command)
	}
}

// upgradedJobs lets the released muster apply two Jobs. Both finish before this version takes over, and one is removed.
func upgradedJobs(t *testing.T, c *kubelab.Cluster) {
	o := newOperator(t, c, "*")
	o.save("jobs.yaml", "%s", jobManifest("removed")+jobManifest("kept"))
	process := musterlab.NewReleasedShell(t).With(o.Env...).Start("muster", "run", "--id", "jobs", o.save("plan.yaml", `
targets: {objects: {manifests: jobs.yaml}}
stages: [{name: do, action: k8s.apply, targets: objects, timeout: 10m, retries: 1}]
`))
	kubelab.Until(t, "both are applied", func() bool { return len(o.List("batch/v1/jobs")) == 2 })
	process.Kill()
	for _, name := range []string{"removed", "kept"} {
		o.Patch("batch/v1/jobs/"+name+"/status", jobCompleted)
	}
	o.removeJob("removed")
	ended := o.muster("resume", "jobs")
	ended.expect("do job/kept", "", "completed")
	ended.expect("do job/removed", "outcome_unknown", "before muster was upgraded")
	assert.Nil(t, o.Get("batch/v1/jobs/removed"))

	end := o.begin("retry", "jobs")
	kubelab.Until(t, "it is applied", func() bool { return o.Patch("batch/v1/jobs/removed/status", jobCompleted) != nil })
	end().expect("do job/removed", "", "completed")
}

// retriedJob lets muster see a Job fail, and then deletes the Job. `muster retry` must apply the Job again.
func retriedJob(t *testing.T, c *kubelab.Cluster) {
	o := newOperator(t, c, "*")
	o.save("job.yaml", "%s", jobManifest("flaky"))
	end := o.begin("run", "--id", "first", o.save("plan.yaml", `
targets: {job: {manifests: job.yaml}}
stages: [{name: do, action: k8s.apply, targets: job, timeout: 10m}]
`))
	o.Await(1, "watch", "jobs")
	o.Patch("batch/v1/jobs/flaky/status", jobFailed)
	end().expect("do job/flaky", "job_failed", "the job failed")
	o.removeJob("flaky")
	end = o.begin("retry", "first")
	kubelab.Until(t, "it is applied again", func() bool { return o.Patch("batch/v1/jobs/flaky/status", jobCompleted) != nil })
	end().expect("do job/flaky", "", "completed")
}

// refusedJob applies a change to an immutable field of a Job, which fails. A retry succeeds once the old Job is
// deleted.
func refusedJob(t *testing.T, c *kubelab.Cluster) {
	o := newOperator(t, c, "*")
	o.kubectl(strings.Replace(jobManifest("migrate"), "image: app", "image: old", 1), "apply")
	o.save("job.yaml", "%s", jobManifest("migrate"))
	o.muster("run", "--id", "first", o.save("plan.yaml", `
targets: {job: {manifests: job.yaml}}
stages: [{name: do, action: k8s.apply, targets: job, with: {wait: false}, timeout: 10m}]
`)).expect("do job/migrate", "rejected", "field is immutable")
	o.removeJob("migrate")
	assert.Equal(t, changes{"do job/migrate": {"created": true}}, o.muster("retry", "first").changes())
}

// usurper replaces an object with another of the same name, while muster waits for the object that it applied.
func usurper(t *testing.T, c *kubelab.Cluster) {
	o := newOperator(t, c, "*")
	o.save("manifests/pod.yaml", "{apiVersion: v1, kind: Pod, metadata: {name: web}, %s}", podSpec)
	end := o.act("k8s.apply", "")
	o.Await(1, "watch", "pods")
	o.Delete("pods/web")
	o.pod("web", podReady)
	end().expect("do pod/web", "mismatch", "a new object has taken its name")
}

// overwritten changes a Deployment's template while muster waits for its rollout. Adding an annotation is harmless, but
// changing the image must fail the target.
func overwritten(t *testing.T, c *kubelab.Cluster) {
	o := newOperator(t, c, "*")
	o.save("manifests/web.yaml", "{apiVersion: apps/v1, kind: Deployment, metadata: {name: web}, spec: {%s}}",
		template("web", "new"))
	end := o.act("k8s.apply", "")
	o.Await(1, "watch", "deployments")
	gets := o.Requests("get", "deployments")
	o.Patch("apps/v1/deployments/web", "spec: {template: {metadata: {annotations: {restarted: now}}}}")
	o.Await(gets+1, "get", "deployments")
	o.Patch("apps/v1/deployments/web", "spec: {%s}", template("web", "old"))
	o.Patch("apps/v1/deployments/web/status", `status: {observedGeneration: 3, replicas: 1, updatedReplicas: 1,
		readyReplicas: 1, availableReplicas: 1, conditions: [{type: Available, status: "True"},
		{type: Progressing, status: "True", reason: NewReplicaSetAvailable}]}`)
	end().expect("do deployment/web", "mismatch", `another writer changed .spec.template.spec.containers[name="app"].image`)
}
