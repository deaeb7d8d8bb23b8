package kubernetes_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/lab/kubelab"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/services/kube-watcher/spec"
)

// The scenarios in this file take a node that has no kubelet through a whole block. The test plays the kubelet, and an
// event.wait stands for the reboot.

// blockPlan writes a rollout over the operator's node, and then over the targets in more.
func (o *operator) blockPlan(more string) string {
	return o.save("block.yaml", `
targets: {nodes: [%s, %s]}
stages:
  - name: roll
    targets: nodes
    max_unavailable: 1
    max_fail_percentage: 100
    stages:
      - {name: drain, action: k8s.drain, with: {wait_sleep: 200ms}}
      - {name: reboot, action: event.wait, with: {event: rebooted}}
      - {name: uncordon, action: k8s.uncordon, with: {wait_sleep: 200ms}}`, o.Name, more)
}

// rebooted waits until the run's node has been drained, calls meanwhile, and ends the stage "reboot" with a boot id.
func (o *operator) rebooted(run, bootID string, meanwhile func()) {
	o.awaitStage(run, "reboot", 0)
	meanwhile()
	url := strings.Split(o.Run("muster", "env", run).Out, "'")[1]
	published := o.With("NATS_URL="+url).Run("nats", "pub", "-J", "--no-templates",
		"muster.event.custom.rebooted."+o.Name, fmt.Sprintf(`{"outputs": {"boot_id": %q}}`, bootID))
	require.Zero(o.t, published.Code, published.Out)
}

// postStatus posts a Ready status with a new heartbeat, as a kubelet does.
func (o *operator) postStatus(bootID string) {
	o.Patch("/api/v1/nodes/"+o.Name+"/status",
		`status: {nodeInfo: {bootID: %s}, conditions: [{type: Ready, status: "True", lastHeartbeatTime: %q}]}`,
		bootID, time.Now().UTC().Format(time.RFC3339))
}

// postUntilEnd posts statuses until a run has ended.
func (o *operator) postUntilEnd(bootID string, end func() outcome) outcome {
	result := make(chan outcome, 1)
	go func() {
		defer close(result)
		result <- end()
	}()
	for {
		o.postStatus(bootID)
		select {
		case ended := <-result:
			return ended
		case <-time.After(500 * time.Millisecond):
		}
	}
}

// killedDrain kills muster when it has evicted one pod, and a budget holds back the other.
func killedDrain(t *testing.T, c *kubelab.Cluster) {
	o := newNodeOperator(t, c, "*")
	o.postStatus("first")
	o.place("slow", replicated, "")
	o.Patch("pods/slow", "metadata: {labels: {app: other}}")
	o.place("web", replicated, goesAtOnce)
	o.Create("policy/v1/poddisruptionbudgets", budget, "web", 1)
	process := o.Start("muster", "run", "--id", "killed", o.blockPlan(""))
	o.awaitTerminating("slow")
	process.Kill()

	end := o.begin("resume", "killed")
	assert.Nil(t, o.Get("pods/web").GetDeletionTimestamp())
	o.Delete("policy/v1/poddisruptionbudgets/web")
	o.awaitWhy("killed", "pod "+o.Name+"/slow still terminating")
	o.Delete("pods/slow?gracePeriodSeconds=0")
	o.rebooted("killed", "second", func() { assert.Empty(t, o.podNames()) })
	o.postUntilEnd("second", end).expect("uncordon "+o.Name, "", "Ready, and schedulable")
	assert.False(t, o.cordoned(o.Name))
}

// rebootedAgain has a node that does not come back from its reboot, until a person reboots it once more.
func rebootedAgain(t *testing.T, c *kubelab.Cluster) {
	o := newNodeOperator(t, c, "*")
	o.postStatus("first")
	end := o.begin("run", "--id", "again", o.blockPlan(""))
	o.rebooted("again", "second", func() {})
	o.awaitOutput(func(out string) bool {
		o.postStatus("first")
		return strings.Contains(out, `the kubelet reports the boot id "first", not "second"`)
	}, "why", "again")
	o.Run("muster", "cancel", "again", "--now")
	end()
	assert.True(t, o.cordoned(o.Name))

	o.postUntilEnd("third", o.begin("retry", "again")).expect("uncordon "+o.Name, "", "Ready, and schedulable")
	assert.False(t, o.cordoned(o.Name))
}

// lostCordon has a program that clears the managedFields of a drained node. If the rollout went on, it could leave every
// node cordoned.
func lostCordon(t *testing.T, c *kubelab.Cluster) {
	o := newNodeOperator(t, c, "*")
	end := o.begin("run", "--id", "lost", o.blockPlan("next"))
	o.rebooted("lost", "second", func() { o.Patch("/api/v1/nodes/"+o.Name, "metadata: {managedFields: [{}]}") })
	ended := o.postUntilEnd("second", end)
	assert.Equal(t, api.Failed, ended.expect("uncordon "+o.Name, spec.ReasonLeftCordoned, "someone else").Status)
	ended.expect("roll next", api.ReasonNoSlot, o.Name)
	assert.True(t, o.cordoned(o.Name))
}

// returningPods has replacements that tolerate the cordon. A reboot would stop them without asking their budget.
func returningPods(t *testing.T, c *kubelab.Cluster) {
	o := newNodeOperator(t, c, "*")
	o.place("slow", replicated, "")
	end := o.begin("run", "--id", "back", o.nodePlan("k8s.drain", o.Name, ""))
	o.awaitTerminating("slow")
	o.Create("policy/v1/poddisruptionbudgets", budget, "web", 1)
	o.Patch("policy/v1/poddisruptionbudgets/web/status", "status: {observedGeneration: 1, disruptionsAllowed: 1}")
	for _, name := range []string{"a", "b"} {
		o.place(name, replicated, goesAtOnce+", tolerations: [{operator: Exists}]")
	}
	o.Delete("pods/slow?gracePeriodSeconds=0")
	o.awaitWhy("back", "the disruption budget web can spare only 1")
	o.Patch("policy/v1/poddisruptionbudgets/web/status", "status: {disruptionsAllowed: 2}")
	end().expect("it "+o.Name, "", fmt.Sprintf("drained; left pods %[1]s/a, %[1]s/b", o.Name))
}
