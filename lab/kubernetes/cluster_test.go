// Package kubernetes_test runs the built muster against a real control plane.
//
// To test maintenance, two real kubelets run a Deployment while muster drains them in turn, and a watch of the pods
// checks the disruption budget. kubelab/node.sh keeps the kubelets from changing the machine's sysctls. The other tests
// write the statuses of pods and nodes themselves.
package kubernetes_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/lab/kubelab"
	"github.com/muster-fleet/muster/lab/labtest"
	"github.com/muster-fleet/muster/lab/musterlab"
	"github.com/muster-fleet/muster/pkg/api"
)

type scenario func(*testing.T, *kubelab.Cluster)

// together runs scenarios in parallel regardless of -parallel, because they mostly wait.
func together(t *testing.T, c *kubelab.Cluster, scenarios map[string]scenario) {
	var running sync.WaitGroup
	for name, run := range scenarios {
		running.Go(func() { t.Run(name, func(t *testing.T) { run(t, c) }) })
	}
	running.Wait()
}

// TestCluster runs all scenarios on one control plane. No result depends on the machine's speed: a wait that should
// succeed has a ten-minute timeout, and a wait that should time out is for an object that never changes.
func TestCluster(t *testing.T) {
	c := kubelab.Start(t)
	together(t, c, map[string]scenario{
		"misleading answers": misleadingAnswers, "conditions": conditions, "failure limits": failureLimits,
		"credentials": credentials, "polling": polling, "absent": absent, "nodes to come": nodesToCome,
	})
	together(t, c, map[string]scenario{
		"apply": applyAndDelete, "refusals": refusals, "custom resources": customResources, "secrets": secrets,
		"like kubectl": readsLikeKubectl, "killed": killed, "prerequisites": prerequisites,
	})
	together(t, c, map[string]scenario{
		"custom statuses": customStatuses, "late claims": lateClaims, "status never written": statusNeverWritten,
		"dropped keys": droppedKeys, "shared keys": sharedKeys, "after kubectl": afterKubectl, "others' keys": othersKeys,
	})
	together(t, c, map[string]scenario{
		"successor": successor, "retried deletion": retriedDeletion, "usurper": usurper, "overwritten": overwritten,
		"vanishing job": vanishingJob, "unseen jobs": unseenJobs, "retried job": retriedJob, "refused job": refusedJob,
		"blind deletion": blindDeletion, "upgraded jobs": upgradedJobs,
	})
	t.Run("restart", func(t *testing.T) { restart(t, c) })
	t.Run("controllers", func(t *testing.T) {
		admin := c.Tenant(t)
		admin.Create("/api/v1/nodes", "metadata: {name: one}")
		admin.Create("/api/v1/nodes", "metadata: {name: two}")
		c.StartControllers(t)
		together(t, c, map[string]scenario{
			"rollouts": rollouts, "crash loops": crashLoops, "failed job": failedJob,
			"old pods": oldPods, "replaced pods": replacedPods,
		})
	})
}

const (
	podSpec    = "spec: {containers: [{name: app, image: app}]}"
	podReady   = `status: {phase: Running, conditions: [{type: Ready, status: "True"}]}`
	podCrashes = `status: {phase: Running, conditions: [{type: Ready, status: "False"}], containerStatuses: [{name: app,
		state: {waiting: {reason: CrashLoopBackOff}},
		lastState: {terminated: {reason: Error, exitCode: 3, message: "starting\nno database"}}}]}`
	nodeReady = `status: {conditions: [{type: Ready, status: "True"}]}`
)

// operator runs muster as a tenant's user.
type operator struct {
	*kubelab.Tenant
	*musterlab.Shell
	t   testing.TB
	dir string
}

func newOperator(t testing.TB, c *kubelab.Cluster, verbs ...string) *operator {
	tenant, dir := c.Tenant(t, verbs...), t.TempDir()
	return &operator{tenant, musterlab.NewShell(t, "KUBECONFIG="+tenant.Kubeconfig, "MUSTER_DATA="+dir+"/data"), t, dir}
}

// save writes a file in the operator's directory, and returns its path.
func (o *operator) save(name, format string, args ...any) string {
	path := filepath.Join(o.dir, name)
	require.NoError(o.t, os.MkdirAll(filepath.Dir(path), 0o700))
	require.NoError(o.t, os.WriteFile(path, fmt.Appendf(nil, format, args...), 0o600))
	return path
}

// pod creates a pod with the label app=web. It also sets the pod's status, unless status is empty.
func (o *operator) pod(name, status string) {
	o.Create("pods", "{metadata: {name: %s, labels: {app: web}}, %s}", name, podSpec)
	if status != "" {
		o.Patch("pods/"+name+"/status", "%s", status)
	}
}

// outcome is how a run ended. The keys of rows are "STAGE TARGET", with the tenant's namespace removed from the target.
type outcome struct {
	api.Report
	code int
	rows map[string]api.Target
	log  string
	t    testing.TB
}

// begin starts muster, and returns a function that waits for muster to exit.
func (o *operator) begin(args ...string) (end func() outcome) {
	var stdout bytes.Buffer
	cmd := o.Command("muster", append(args, "--json")...)
	cmd.Stdout = &stdout
	process := labtest.Start(o.t, cmd)
	return func() outcome {
		o.t.Helper()
		ended := outcome{code: process.Wait(), log: process.Output(), rows: map[string]api.Target{}, t: o.t}
		require.NoError(o.t, json.Unmarshal(stdout.Bytes(), &ended.Report), ended.log)
		for key, row := range musterlab.Rows(ended.Report) {
			ended.rows[strings.Replace(key, "/"+o.Name+"/", "/", 1)] = row
		}
		return ended
	}
}

func (o *operator) muster(args ...string) outcome {
	o.t.Helper()
	return o.begin(args...)()
}

// wait starts `muster wait k8s` with a ten-minute timeout.
func (o *operator) wait(args ...string) (end func() outcome) {
	return o.begin(append([]string{"wait", "k8s", "--timeout", "10m"}, args...)...)
}

// expect checks that a row has the given reason, and that its message contains message. An empty reason means success.
func (e outcome) expect(row, reason, message string) api.Target {
	e.t.Helper()
	target, ok := e.rows[row]
	require.True(e.t, ok, "no row %q in %v\n%s", row, e.rows, e.log)
	assert.Equal(e.t, reason == "", target.Status == api.Succeeded, "%s: %s: %s", row, target.Status, target.Message)
	assert.Equal(e.t, reason, target.Reason, "%s: %s", row, target.Message)
	assert.Contains(e.t, target.Message, message, row)
	return target
}

// changes returns the changes that each row reports, leaving out rows that changed nothing.
func (e outcome) changes() map[string]map[string]any {
	changes := map[string]map[string]any{}
	for key, row := range e.rows {
		if row.Changed {
			changes[key] = row.Changes
		}
	}
	return changes
}

// template returns the selector and the pod template of a workload's spec.
func template(app, image string) string {
	return fmt.Sprintf(`selector: {matchLabels: {app: %[1]s}},
		template: {metadata: {labels: {app: %[1]s}}, spec: {containers: [{name: app, image: %[2]s}]}}`, app, image)
}

const jobTemplate = "template: {spec: {restartPolicy: Never, containers: [{name: app, image: app}]}}"
