package kubernetes_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jonboulle/clockwork"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/muster-fleet/muster/internal/testkit/bustest"
	"github.com/muster-fleet/muster/lab/kubelab"
	"github.com/muster-fleet/muster/lab/labtest"
	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/api"
	kubewatcher "github.com/muster-fleet/muster/services/kube-watcher"
	"github.com/muster-fleet/muster/services/kube-watcher/spec"
)

func TestMain(m *testing.M) { os.Exit(labtest.RunIsolated(m)) }

// TestNodes drains nodes: first some that are only objects, and then two with real kubelets.
func TestNodes(t *testing.T) {
	before := machineSettings(t)
	t.Cleanup(func() { assert.Equal(t, before, machineSettings(t), "the nodes changed the machine") })
	c := kubelab.Start(t)
	nodes := []*kubelab.Node{c.AddNode(t, "real1"), c.AddNode(t, "real2")}
	together(t, c, map[string]scenario{
		"consents": consents, "hopeless evictions": hopelessEvictions, "cordons": cordons, "dead node": deadNode,
		"new budget": newBudget, "arrivals": arrivals, "killed": killedDrain, "rebooted again": rebootedAgain,
		"lost cordon": lostCordon, "returning pods": returningPods,
	})

	c.StartControllers(t, "disruption", "nodelifecycle", "podgc", "taint-eviction-controller")
	c.StartScheduler(t)
	admin := c.Tenant(t)
	for _, node := range nodes {
		kubelab.Until(t, node.Name+" is ready", func() bool {
			require.True(t, node.Running())
			return isReady(admin.Get("/api/v1/nodes/" + node.Name))
		})
	}
	admin.Create("apps/v1/deployments", `{metadata: {name: web}, spec: {replicas: 3, %s}}`, sleepers("web"))
	admin.Create("apps/v1/daemonsets", `{metadata: {name: agent}, spec: {%s}}`, sleepers("agent"))
	admin.Create("policy/v1/poddisruptionbudgets", budget, "web", 2)
	awaitBudget(t, admin, 1)

	t.Run("rollout", func(t *testing.T) { maintenance(t, c, admin, nodes) })
	t.Run("check", func(t *testing.T) { checkedDrain(t, c, admin, nodes[0]) })
	t.Run("blocked", func(t *testing.T) { blockedDrain(t, c, admin, nodes[0]) })
	t.Run("boot id", func(t *testing.T) { bootID(t, c, nodes[1]) })
}

// machineSettings reads the sysctls that a kubelet sets by default, the machine's identity, and its cgroups for nodes.
func machineSettings(t *testing.T) map[string]string {
	settings := map[string]string{}
	for _, name := range []string{
		"vm/overcommit_memory", "vm/panic_on_oom", "kernel/panic", "kernel/panic_on_oops", "kernel/keys/root_maxkeys",
		"kernel/keys/root_maxbytes", "kernel/hostname", "kernel/random/boot_id",
	} {
		value, err := os.ReadFile("/proc/sys/" + name)
		require.NoError(t, err)
		settings[name] = string(value)
	}
	for _, name := range []string{"k8s.io", "kubepods"} {
		_, err := os.Stat("/sys/fs/cgroup/cpu/" + name)
		settings[name] = fmt.Sprint(err)
	}
	return settings
}

const budget = "{metadata: {name: %s}, spec: {minAvailable: %d, selector: {matchLabels: {app: web}}}}"

// sleepers returns the selector and the pod template of a workload that runs on the real nodes.
func sleepers(app string) string {
	return fmt.Sprintf(`selector: {matchLabels: {app: %[1]s}}, template: {metadata: {labels: {app: %[1]s}},
		spec: {nodeSelector: {kubernetes.io/os: linux}, containers: [{name: app, image: %[2]q, imagePullPolicy: Never}]}}`,
		app, kubelab.Image)
}

// awaitBudget waits until all three pods of web are healthy, and its budget allows that many evictions.
func awaitBudget(t *testing.T, admin *kubelab.Tenant, allowed int64) *unstructured.Unstructured {
	var b *unstructured.Unstructured
	kubelab.Until(t, "the budget has settled", func() bool {
		b = admin.Get("policy/v1/poddisruptionbudgets/web")
		status, _ := b.Object["status"].(map[string]any)
		return status["observedGeneration"] == b.GetGeneration() && status["currentHealthy"] == int64(3) &&
			status["disruptionsAllowed"] == allowed
	})
	return b
}

func isReady(o *unstructured.Unstructured) bool {
	if o == nil || o.GetDeletionTimestamp() != nil {
		return false
	}
	conditions, _, _ := unstructured.NestedSlice(o.Object, "status", "conditions")
	return slices.ContainsFunc(conditions, func(c any) bool {
		return c.(map[string]any)["type"] == "Ready" && c.(map[string]any)["status"] == "True"
	})
}

func podsOn(admin *kubelab.Tenant, node *kubelab.Node, app string) (names []string) {
	for _, pod := range admin.List("pods?labelSelector=app=" + app + "&fieldSelector=spec.nodeName=" + node.Name) {
		names = append(names, pod.GetName())
	}
	return names
}

// maintenance is a rollout over both nodes. The test itself is the stage between drain and uncordon: it takes the node
// down, and then lets a port.wait succeed. So muster gets no boot id, and finds a Ready from before the reboot.
func maintenance(t *testing.T, c *kubelab.Cluster, admin *kubelab.Tenant, nodes []*kubelab.Node) {
	available := map[string]bool{}
	var counts []int // of the available pods, after each change
	stopWatching := admin.Watch("pods", func(pod *unstructured.Unstructured, deleted bool) {
		delete(available, pod.GetName())
		if pod.GetLabels()["app"] == "web" && isReady(pod) && !deleted {
			available[pod.GetName()] = true
		}
		if counts != nil || len(available) == 3 { // the watch first delivers the pods that exist, one by one
			counts = append(counts, len(available))
		}
	})
	o, ports := newOperator(t, c, "*"), []int{labtest.FreePort(t), labtest.FreePort(t)}
	end := o.begin("run", "--id", "roll", o.save("plan.yaml", `
targets:
  nodes:
    - {name: REAL1.dc1.example, address: 127.0.0.1, with: {down: {port: %d}}}
    - {name: real2.dc1.example, address: 127.0.0.1, with: {down: {port: %d}}}
stages:
  - name: roll
    targets: nodes
    max_unavailable: 1
    stages:
      - {name: drain, action: k8s.drain, with: {short_name: true, ignore_daemonsets: true, wait_sleep: 300ms}}
      - {name: down, action: port.wait, with: {sleep: 200ms}, timeout: 10m}
      - {name: uncordon, action: k8s.uncordon, with: {short_name: true, wait_sleep: 300ms}}
`, ports[0], ports[1]))
	for i, node := range nodes {
		o.awaitStage("roll", "down", i)
		assert.True(t, o.cordoned(node.Name))
		assert.False(t, o.cordoned(nodes[1-i].Name))
		assert.Empty(t, podsOn(admin, node, "web"), "the drain ended before its pods were gone")
		assert.Len(t, podsOn(admin, node, "agent"), 1)

		node.Stop()
		down, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", ports[i]))
		require.NoError(t, err)
		t.Cleanup(func() { _ = down.Close() })
		o.awaitWhy("roll", "may be from before a reboot")
		require.True(t, isReady(o.Get("/api/v1/nodes/"+node.Name)), "the test needs a stale Ready")
		assert.True(t, o.cordoned(node.Name))
		node.Start()
	}
	ended := end()
	awaitBudget(t, admin, 1)
	stopWatching()
	assert.Equal(t, 2, slices.Min(counts), "the fewest pods that were available at once")
	assert.Zero(t, ended.code, ended.log)
	for i, target := range []string{"REAL1.dc1.example", "real2.dc1.example"} {
		ended.expect("drain "+target, "", "drained")
		assert.Equal(t, map[string]any{"uncordoned": true}, ended.expect("uncordon "+target, "", "schedulable").Changes)
		assert.False(t, o.cordoned(nodes[i].Name))
	}
	assert.Equal(t, map[string]any{"cordoned": true, "evicted": 3.0}, ended.rows["drain real2.dc1.example"].Changes)
}

// awaitStage waits until the index'th target of a run is in a stage.
func (o *operator) awaitStage(run, stage string, index int) {
	o.t.Helper()
	o.awaitOutput(func(out string) bool {
		var report api.Report
		_ = json.Unmarshal([]byte(out), &report) // there is no report until the run has started
		require.NotEqual(o.t, api.Failed, report.Status, report.Message)
		return slices.ContainsFunc(report.Stages, func(s api.Stage) bool {
			return s.Name == stage && index < len(s.Targets) && s.Targets[index].Status == api.Running
		})
	}, "status", run, "--json")
}

// awaitWhy waits until `muster why` prints text, and returns all that it printed.
func (o *operator) awaitWhy(run, text string) string {
	o.t.Helper()
	return o.awaitOutput(func(out string) bool { return strings.Contains(out, text) }, "why", run)
}

// awaitOutput runs muster until done accepts its output. It returns that output, with a space for each line break.
func (o *operator) awaitOutput(done func(string) bool, args ...string) (out string) {
	o.t.Helper()
	for end := time.Now().Add(3 * time.Minute); ; time.Sleep(300 * time.Millisecond) {
		if out = strings.Join(strings.Fields(o.Run("muster", args...).Out), " "); done(out) {
			return out
		}
		require.True(o.t, time.Now().Before(end), "muster %s still prints: %s", args, out)
	}
}

func checkedDrain(t *testing.T, c *kubelab.Cluster, admin *kubelab.Tenant, node *kubelab.Node) {
	o, before := newOperator(t, c, "*"), awaitBudget(t, admin, 1)
	checked := o.muster("run", "--check", o.nodePlan("k8s.drain", node.Name, "ignore_daemonsets: true"))
	result := checked.expect("it "+node.Name, "", "would change")
	assert.Equal(t, map[string]any{"cordoned": true, "evicted": 3.0}, result.Changes)
	assert.False(t, o.cordoned(node.Name))
	assert.Equal(t, before, admin.Get("policy/v1/poddisruptionbudgets/web"), "the check wrote to the budget")
	assert.Len(t, podsOn(admin, node, "web"), 3)
}

func blockedDrain(t *testing.T, c *kubelab.Cluster, admin *kubelab.Tenant, node *kubelab.Node) {
	admin.Patch("policy/v1/poddisruptionbudgets/web", "spec: {minAvailable: 3}")
	awaitBudget(t, admin, 0)
	const cause = "the disruption budget web needs 3 healthy pods and has 3 currently"
	o, pods, row := newOperator(t, c, "*"), podsOn(admin, node, "web"), "it "+node.Name
	plan := o.nodePlan("k8s.drain", node.Name, "ignore_daemonsets: true")
	assert.Contains(t, o.muster("run", "--check", plan).rows[row].Message, cause)

	end := o.begin("run", "--id", "blocked", plan)
	assert.Contains(t, o.awaitWhy("blocked", cause), admin.Name+"/"+pods[0])
	o.Run("muster", "cancel", "blocked")
	cancelled := end().expect(row, api.ReasonRunStopped, cause)
	assert.Equal(t, map[string]any{"cordoned": true}, cancelled.Changes)
	assert.Equal(t, pods, podsOn(admin, node, "web"))

	o.muster("run", o.nodePlan("k8s.uncordon", node.Name, "")).expect(row, "", "Ready, and schedulable")
	assert.False(t, o.cordoned(node.Name), "a later run knows the cordon as muster's")
}

// bootID gives the actions a boot id, as ssh.reboot would. The test takes the coordinator's place to do so.
func bootID(t *testing.T, c *kubelab.Cluster, node *kubelab.Node) {
	bus, tenant := bustest.Start(t), c.Tenant(t, "*")
	bus.Clock = clockwork.NewRealClock()
	bus.Go(func(ctx context.Context) error {
		settings := spec.Settings{Kubeconfig: tenant.Kubeconfig}
		return kubewatcher.Run(ctx, kubewatcher.Config{Worker: bus.Worker(), Settings: settings})
	})
	open := func(a action.Action, bootID string) *bustest.Opened {
		return bus.Open(bustest.Try{
			Action: a, Target: "node/" + node.Name, With: map[string]any{"wait_sleep": "300ms"},
			Inputs: map[string]any{"boot_id": bootID},
		})
	}
	const otherBoot = "00000000-0000-4000-8000-000000000000"
	node.Stop()
	node.Start()
	right := []*bustest.Opened{open(spec.Uncordon.Action(), node.BootID), open(spec.Wait.Action(), node.BootID)}
	wrong := []*bustest.Opened{open(spec.Uncordon.Action(), otherBoot), open(spec.Wait.Action(), otherBoot)}
	for _, try := range right {
		assert.Equal(t, api.Succeeded, try.Result().Status)
		reported, _, _ := unstructured.NestedString(tenant.Get("/api/v1/nodes/"+node.Name).Object, "status", "nodeInfo", "bootID")
		assert.Equal(t, node.BootID, reported)
	}
	for _, try := range wrong {
		try.Progress("the kubelet reports the boot id \"" + node.BootID)
	}
}
