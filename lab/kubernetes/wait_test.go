package kubernetes_test

import (
	"encoding/base64"
	"fmt"
	"os"
	"path"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/lab/kubelab"
	"github.com/muster-fleet/muster/lab/musterlab"
	"github.com/muster-fleet/muster/pkg/api"
)

// misleadingAnswers tests states that Ansible's k8s module, `kubectl wait` or kstatus get wrong. Those tools either
// report the object as ready, or keep waiting until the timeout.
func misleadingAnswers(t *testing.T, c *kubelab.Cluster) {
	const (
		available = `{type: Available, status: "True"}`
		started   = `startTime: "2020-01-01T00:00:00Z"`
		scheduled = "observedGeneration: 1, desiredNumberScheduled: 2, currentNumberScheduled: 2, updatedNumberScheduled: 2"
		container = "containerStatuses: [{name: app, ready: true, state: {running: {}}}]"
	)
	o, workload := newOperator(t, c, "*"), template("other", "app")
	pod, two, job := "containers: [{name: app, image: app}]", "replicas: 2, "+workload, jobTemplate
	cases := []struct{ path, name, spec, status, reason, message string }{
		{"apps/v1/deployments", "none-updated", two, "observedGeneration: 1, replicas: 2, readyReplicas: 2, " +
			"availableReplicas: 2, conditions: [" + available + "]", "timeout", "Updated: 0/2"},
		{"apps/v1/deployments", "past-deadline", two, `observedGeneration: 1, conditions: [{type: Progressing, ` +
			`status: "False", reason: ProgressDeadlineExceeded}]`, "progress_deadline", "progress deadline exceeded"},
		{"apps/v1/daemonsets", "none-available", workload, scheduled + ", numberReady: 2", "timeout", "Available: 0/2"},
		{"apps/v1/daemonsets", "none-desired", workload, "observedGeneration: 1", "timeout", "no node is eligible"},
		{"apps/v1/statefulsets", "on-delete", "updateStrategy: {type: OnDelete}, " + two,
			"observedGeneration: 1, replicas: 2", "timeout", "0 of 2 replicas ready"},
		{"apps/v1/statefulsets", "on-delete-ready", "updateStrategy: {type: OnDelete}, " + two,
			"observedGeneration: 1, replicas: 2, readyReplicas: 2", "", "2 of 2 replicas ready"},
		{"pods", "not-ready", pod, `phase: Running, conditions: [{type: Ready, status: "False"}], ` + container,
			"timeout", "Running, not ready"},
		{"pods", "terminating", "nodeName: gone, " + pod, `phase: Running, conditions: [{type: Ready, status: "True"}], ` +
			container, "timeout", "still terminating"},
		{"pods", "succeeded", pod, "phase: Succeeded", "", "completed"},
		{"pods", "failed", pod, "phase: Failed, containerStatuses: [{name: app, state: {terminated: " +
			"{reason: OOMKilled, exitCode: 137}}}]", "pod_failed", "container app: OOMKilled: exit code 137"},
		{"batch/v1/jobs", "never-started", job, "", "timeout", "not started"},
		{"batch/v1/jobs", "running", job, "active: 1, " + started, "timeout", "not complete: 1 active"},
		{"services", "no-address", "type: LoadBalancer, ports: [{port: 80}]", "", "timeout", "load balancer has no address"},
		{"/api/v1/nodes", "silent", "unschedulable: true", "", "timeout", "no condition Ready"},
	}
	var verdicts []verdict
	for _, one := range cases {
		o.Create(one.path, "{metadata: {name: %s}, spec: {%s}}", one.name, one.spec)
		o.Patch(one.path+"/"+one.name+"/status", "status: {%s}", one.status)
		verdicts = append(verdicts, verdict{path.Base(one.path) + "/" + one.name, one.reason, one.message})
	}
	o.Delete("pods/terminating")
	defer o.Delete("/api/v1/nodes/silent")
	o.expectWaits(verdicts)
}

func conditions(t *testing.T, c *kubelab.Cluster) {
	o := newOperator(t, c, "*")
	o.Create("apps/v1/deployments", "{metadata: {name: web}, spec: {%s}}", template("web", "app"))
	o.Patch("apps/v1/deployments/web/status",
		`status: {observedGeneration: 1, conditions: [{type: Available, status: "False", reason: Short}]}`)
	o.wait("deploy/web", "--condition", "available=false", "--reason", "Short")().
		expect("wait deploy/web", "", "Available is False")
	o.muster("wait", "k8s", "deploy/web", "--condition", "Available=False", "--reason", "Other", "--timeout", "1").
		expect("wait deploy/web", "timeout", "Available is False: Short after 1s")

	o.Patch("apps/v1/deployments/web", "spec: {replicas: 3}")
	o.muster("wait", "k8s", "deploy/web", "--condition", "Available=False", "--timeout", "1").
		expect("wait deploy/web", "timeout", "describes generation 1, not 2")
}

func failureLimits(t *testing.T, c *kubelab.Cluster) {
	o := newOperator(t, c, "*")
	for i := range 20 {
		o.pod(fmt.Sprintf("web%02d", i), "")
	}
	end := o.wait("pods", "-l", "app=web", "--max-fail-percentage", "10")
	o.Await(1, "watch", "pods")
	for i := range 20 {
		o.Patch(fmt.Sprintf("pods/web%02d/status", i), "%s", map[bool]string{true: podCrashes, false: podReady}[i < 2])
	}
	ended := end()
	assert.Equal(t, []any{api.Degraded, 3, 2, 20}, []any{ended.Status, ended.code, ended.Lost, ended.Total})
	ended.expect("wait pod/web01", "crash_loop", "container app is in CrashLoopBackOff: Error: exit code 3: no database")
	assert.Less(t, o.Requests("watch", "pods"), 5, "twenty waits share a watch, which a busy server may end early")

	o.Patch("pods/web02/status", podCrashes)
	ended = o.wait("pods", "-l", "app=web", "--max-fail-percentage", "10")()
	assert.Equal(t, []any{api.Failed, 1, 3}, []any{ended.Status, ended.code, ended.Lost})
}

func credentials(t *testing.T, c *kubelab.Cluster) {
	o := newOperator(t, c)
	o.pod("web", podReady)
	expired := c.Kubeconfig(t, "expired", "system:masters", o.Name, -time.Hour)
	withCertificate, err := os.ReadFile(expired)
	require.NoError(t, err)
	token := "e30." + base64.RawURLEncoding.EncodeToString([]byte(`{"exp":1600000000}`)) + ".c2lnbmF0dXJl"
	withToken := regexp.MustCompile(`client-certificate.*"`).ReplaceAllString(string(withCertificate), "token: "+token)
	require.NoError(t, os.WriteFile(expired+"-token", []byte(withToken), 0o600))

	for kubeconfig, cause := range map[string]string{
		o.dir + "/none":             "the kubeconfig " + o.dir + "/none does not exist",
		o.save("empty", ""):         "names no cluster",
		expired:                     "the client certificate expired on",
		expired + "-token":          "the token expired on 2020-09-13",
		o.Kubeconfig:                fmt.Sprintf(`lacks rights: pods is forbidden: User %q cannot list`, o.Name),
		o.save("broken", "a: [b\n"): "error loading config file",
	} {
		ended := musterlab.NewShell(t, "KUBECONFIG="+kubeconfig).Run("muster", "wait", "k8s", "pods")
		assert.Equal(t, 2, ended.Code, ended.Err)
		assert.Contains(t, ended.Err, cause)
		assert.NotContains(t, ended.Err, token)
	}
	const plugin = "client.authentication.k8s.io/v1"
	o.save("credential.json", `{"apiVersion": %q, "kind": "ExecCredential", "status": {"token": %q}}`, plugin,
		o.serviceAccountToken())
	require.NoError(t, os.WriteFile(expired+"-plugin", []byte(strings.Replace(withToken, "token: "+token, fmt.Sprintf(
		"exec: {apiVersion: %s, interactiveMode: IfAvailable, command: /bin/cat, args: [%s/credential.json]}", plugin, o.dir,
	), 1)), 0o600))
	assert.Contains(t, musterlab.NewShell(t, "KUBECONFIG="+expired+"-plugin").Run("muster", "wait", "k8s", "pods").Err,
		`User "system:serviceaccount:`+o.Name+`:robot" cannot list`, "the plugin's token was taken")

	assert.Contains(t, o.Run("muster", "doctor").Out, "API groups")
	assert.Contains(t, musterlab.NewShell(t, "KUBECONFIG="+expired).Run("muster", "doctor").Out, "certificate expired on")
	// Missing permissions can be granted while a run waits. So a wait for a named object retries until its timeout,
	// instead of failing at once.
	o.muster("wait", "k8s", "pod/web", "--timeout", "1").expect("wait pod/web", "unreachable", "lacks rights")
}

func (o *operator) serviceAccountToken() any {
	o.Create("serviceaccounts", "metadata: {name: robot}")
	return o.Create("serviceaccounts/robot/token", "spec: {}").Object["status"].(map[string]any)["token"]
}

func polling(t *testing.T, c *kubelab.Cluster) {
	for verb, verbs := range map[string][]string{"list": {"get", "list"}, "get": {"get"}} {
		o := newOperator(t, c, verbs...)
		o.pod("one", "")
		o.pod("two", "")
		end := o.wait("pods", "one", "two", "--wait-sleep", "200ms")
		o.Await(6, verb, "pods")
		o.Patch("pods/one/status", podReady)
		o.Patch("pods/two/status", podReady)
		ended := end()
		assert.Equal(t, api.Succeeded, ended.Status)
		warning := "forbids watching pods in namespace " + o.Name + ", so they are polled every 200ms"
		assert.Equal(t, 1, strings.Count(ended.log, warning), ended.log)
	}
}

func absent(t *testing.T, c *kubelab.Cluster) {
	// The pod is replaced by another of the same name between two polls. A wait that only checked the name would miss
	// that.
	o := newOperator(t, c, "get", "list")
	o.pod("web", podReady)
	end := o.wait("pod/web", "--state", "absent", "--wait-sleep", "2s")
	o.Await(1, "list", "pods")
	o.Delete("pods/web")
	o.pod("web", podReady)
	end().expect("wait pod/web", "", "gone")
	assert.Zero(t, o.wait("pods", "-l", "app=none", "--state", "absent")().code)
	assert.Contains(t, o.wait("pods", "-l", "app=none")().log, "muster: found no pods app=none; to wait for")
	assert.Contains(t, o.wait("pdos")().log, "muster: the cluster has no kind pdos")

	// The target source records the pod's UID, so the later stages recognise the replacement and do not delete it.
	o = newOperator(t, c, "*")
	o.pod("web", podReady)
	end = o.begin("run", o.save("plan.yaml", `
targets: {pods: {k8s: {kind: pods}}, signal: [configmap/go]}
stages:
  - {name: hold, action: k8s.wait, targets: signal, timeout: 10m}
  - {name: absent, action: k8s.wait, targets: pods, with: {state: absent}, timeout: 10m}
  - {name: delete, action: k8s.delete, targets: pods, timeout: 10m}
`))
	o.Await(1, "watch", "configmaps")
	o.Delete("pods/web")
	o.pod("web", podReady)
	o.Create("configmaps", "metadata: {name: go}")
	ended := end()
	ended.expect("absent pod/web", "", "another has taken its name")
	assert.False(t, ended.expect("delete pod/web", "", "gone").Changed)
	assert.NotNil(t, o.Get("pods/web"))
}

func nodesToCome(t *testing.T, c *kubelab.Cluster) {
	o := newOperator(t, c, "*")
	end := o.begin("run", o.save("plan.yaml", `
targets: {hosts: ["CMP[1:2].dc1.example"], pool: [workers]}
stages:
  - {name: each, action: k8s.wait, targets: hosts, with: {kind: Node, short_name: true}, timeout: 10m}
  - {name: some, action: k8s.wait, targets: pool, timeout: 10m, after: [],
     with: {kind: "no", selector: pool=a, min_ready: 2}}
`))
	o.Await(1, "watch", "nodes")
	for _, name := range []string{"cmp0", "cmp1", "cmp2"} {
		o.Create("/api/v1/nodes", "metadata: {name: %s, labels: {pool: a}}", name)
		defer o.Delete("/api/v1/nodes/" + name)
	}
	o.Patch("/api/v1/nodes/cmp1/status", nodeReady)
	o.Patch("/api/v1/nodes/cmp2/status", nodeReady)
	ended := end()
	ended.expect("each CMP2.dc1.example", "", "Ready is True")
	ended.expect("some workers", "", "2 of 3 are ready")
	o.muster("wait", "k8s", "nodes", "-l", "pool=a", "--min-ready", "3", "--timeout", "1").
		expect("wait nodes", "timeout", "2 of the 3 needed are ready (cmp0: it has no condition Ready)")
}

func restart(t *testing.T, c *kubelab.Cluster) {
	o := newOperator(t, c, "*")
	o.pod("early", "")
	o.pod("late", "")
	end := o.wait("pods")
	o.Await(1, "watch", "pods")
	c.KillServer()
	c.StartServer()
	o.Patch("pods/early/status", podReady)
	o.Await(2, "watch", "pods")
	o.Patch("pods/late/status", podReady)
	ended := end()
	assert.Zero(t, ended.code)
	assert.Equal(t, 1, ended.expect("wait pod/late", "", "running and ready").Attempts)
}
