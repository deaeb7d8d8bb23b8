package outside_test

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/app/embedded"
	"github.com/muster-fleet/muster/internal/natsserver/access"
	"github.com/muster-fleet/muster/lab/labtest"
	"github.com/muster-fleet/muster/lab/musterlab"
	"github.com/muster-fleet/muster/pkg/api"
)

const (
	soon, often = 30 * time.Second, 20 * time.Millisecond

	// waitPlan waits until the test writes greetings/db1.txt.
	waitPlan = "{targets: {db: [db1]}, stages: [{name: wait, action: example.wait, targets: db}]}"
)

func TestTheCopysOwnTestPasses(t *testing.T) {
	newAuthor(t)
	out, err := goInCopy("test", "-count", "1", "-timeout", "2m", ".")
	assert.NoError(t, err, "%s", out)
}

func TestValidateNamesTheFileAndLineOfABadParameter(t *testing.T) {
	a := newAuthor(t)
	assert.Contains(t, a.exits(0, "validate", "plan.yaml").Out, "example.greet")
	plan := a.read("plan.yaml")
	for bad, want := range map[string]string{
		"greting: Hello":    `plan.yaml:9: unknown key "greting" in the parameters of example.greet; did you mean "greeting"?`,
		"greeting: [Hello]": "plan.yaml:9: greeting must be a single value",
		`greeting: "a\nb"`:  "plan.yaml:9: stage greet, for web1: greeting: must be one line of text", // from Validate
	} {
		a.write("plan.yaml", strings.Replace(plan, "greeting: Hello", bad, 1))
		assert.Contains(t, a.exits(2, "validate", "plan.yaml").Err, want)
	}
	require.NoError(t, os.Remove("muster.yaml"))
	assert.Contains(t, a.exits(2, "validate", "plan.yaml").Err, "under `workers`")
}

func TestARehearsalRunsNoneOfTheWorkersActions(t *testing.T) {
	a := newAuthor(t)
	assert.Contains(t, a.exits(0, "rehearse", "plan.yaml").Err, "does not run the worker example")
	report, code := a.Report("rehearse", "plan.yaml", "--fail", "web1,web2:greeted")
	rows := musterlab.Rows(report)
	assert.Equal(t, []any{3, api.ReasonTimeout, "simulated", api.Succeeded},
		[]any{code, rows["greet web1"].Reason, rows["greeted web2"].Reason, rows["greeted web3"].Status})
	assert.NoDirExists(t, "greetings")
}

func TestAnEmbeddedRun(t *testing.T) {
	a := newAuthor(t)
	assert.Contains(t, a.exits(0, "doctor").Out, "example")
	report, _ := a.Report("run", "plan.yaml", "--check")
	assert.True(t, musterlab.Rows(report)["greet web1"].Changed)
	assert.NoDirExists(t, "greetings")

	for _, changes := range []bool{true, false} {
		report, code := a.Report("run", "plan.yaml")
		row := musterlab.Rows(report)["greet web2"]
		assert.Equal(t, []any{0, changes, "greetings/web2.txt"}, []any{code, row.Changed, row.Outputs["path"]})
	}
	assert.Equal(t, "Hello, web2\n", a.read("greetings/web2.txt"))

	report, _ = a.With("MUSTER_ALLOW_ACTIONS=example.wait").Report("run", "plan.yaml")
	assert.Contains(t, musterlab.Rows(report)["greet web1"].Message, "not in allow.actions")

	a.edit("muster.yaml", "  dir: greetings\n", "")
	assert.Contains(t, a.exits(2, "run", "plan.yaml").Err, "example is not configured: set MUSTER_EXAMPLE_DIR")
}

func TestAKilledWorkerIsRestartedAndAKilledMusterLeavesNoneBehind(t *testing.T) {
	a := newAuthor(t)
	run := a.Start("muster", "run", a.File(waitPlan), "--id", "job")
	a.awaitWhy("job", "no greeting yet")
	first := children(run)
	require.Len(t, first, 1)
	environment := a.read(fmt.Sprintf("/proc/%d/environ", first[0]))
	assert.NotRegexp(t, "MUSTER_|NATS_", environment)

	require.NoError(t, syscall.Kill(first[0], syscall.SIGKILL))
	var second []int
	require.Eventually(t, func() bool {
		second = children(run)
		return len(second) == 1 && second[0] != first[0]
	}, soon, often)
	run.Kill()
	require.Eventually(t, func() bool { return !isServing(second[0]) }, soon, often)

	settings := a.read("muster.yaml")
	a.write("muster.yaml", "")
	assert.Contains(t, a.Run("muster", "status", "job").Out, "example.wait", "the run is read without its worker")
	assert.Contains(t, a.exits(2, "resume", "job").Err, "`workers`")
	a.write("muster.yaml", settings)
	require.NoError(t, os.Mkdir("greetings", 0o700))
	a.write("greetings/db1.txt", "")
	a.exits(0, "resume", "job")
}

func TestARunCanBeReadAndCancelledWhileTheProgramIsMissing(t *testing.T) {
	a := newAuthor(t)
	live := a.Start("muster", "run", a.File(waitPlan), "--id", "live")
	killed := a.Start("muster", "run", a.File(waitPlan), "--id", "killed")
	a.awaitWhy("live", "no greeting yet")
	a.awaitWhy("killed", "no greeting yet")
	orphaned := a.Start("muster", "run", a.File(waitPlan), "--id", "orphaned")
	a.awaitWhy("orphaned", "no greeting yet")
	orphaned.Kill()
	killed.Kill()
	report, _ := a.Report("cancel", "killed")
	assert.Equal(t, api.Cancelled, report.Status, "cancel starts the worker of an interrupted run")

	require.NoError(t, os.Remove("muster-example"))
	assert.Contains(t, a.exits(2, "validate", "plan.yaml").Err, "build the worker first")
	assert.Contains(t, a.exits(0, "runs").Out, "live")
	assert.Contains(t, a.exits(0, "cancel", "orphaned").Out, "cancelled")
	a.exits(0, "cancel", "live")
	assert.Equal(t, 1, live.Wait())
}

func TestOnMusterUpItSpeaksForNoOtherService(t *testing.T) {
	a := newAuthor(t)
	up := a.up()
	assert.Contains(t, up.Output(), "example")
	_, code := a.With("NATS_URL="+a.url("ci")).Report("run", "plan.yaml")
	assert.Zero(t, code)
	assert.Equal(t, "Hello, web3\n", a.read("greetings/web3.txt"))
	assert.Equal(t, []string{"example"}, usersOfConnections(t, a, "example"))

	refusals := make(chan error, 1)
	conn, err := nats.Connect(a.url("example"), nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) {
		refusals <- err
	}))
	require.NoError(t, err)
	defer conn.Close()
	answer, err := conn.Request(api.EventSubject("example", "seen", "web1"), []byte("{}"), soon)
	require.NoError(t, err)
	assert.Contains(t, string(answer.Data), api.StreamEvents, "its own events are stored")
	for _, subject := range []string{
		api.EventSubject(api.NounPort, api.WhatResult, "web1"), api.EventSubject(api.NounMachine, api.WhatStatus, "web1"),
		api.EventSubject(api.NounCustom, "approved", "web1"), api.CommandCancel, api.SubjectRunStart,
		"muster.run.job.finished", "muster.task.port-prober.default.job.wait.web1",
		"$KV.MUSTER_LEASES.port-prober", "$KV.MUSTER_LEASES.coordinator", api.SubjectModelValue,
	} {
		require.NoError(t, conn.Publish(subject, []byte("{}")))
		select {
		case err := <-refusals:
			assert.ErrorIs(t, err, nats.ErrPermissionViolation, subject)
		case <-time.After(soon):
			t.Errorf("the worker may publish on %s", subject)
		}
	}

	worker := children(up)
	require.Len(t, worker, 1)
	up.Signal(syscall.SIGINT)
	assert.Zero(t, up.Wait())
	assert.False(t, isServing(worker[0]))
}

// usersOfConnections asks the server as which users the clients of that name have logged in.
func usersOfConnections(t *testing.T, a *author, name string) (users []string) {
	url, err := embedded.ServerStore(a.data).URL(access.System)
	require.NoError(t, err)
	conn, err := nats.Connect(url)
	require.NoError(t, err)
	defer conn.Close()
	answer, err := conn.Request("$SYS.REQ.SERVER.PING.CONNZ", []byte(`{"auth": true}`), soon)
	require.NoError(t, err)
	var page struct {
		Data struct {
			Connections []struct {
				Name string
				User string `json:"authorized_user"`
			}
		}
	}
	require.NoError(t, json.Unmarshal(answer.Data, &page))
	for _, c := range page.Data.Connections {
		if c.Name == name {
			users = append(users, c.User)
		}
	}
	return users
}

func TestWithAClustersCertificateItGetsAUserAndConnectsOverTLS(t *testing.T) {
	a, cluster := newAuthor(t), t.TempDir()
	a.exits(0, "cluster", cluster, "127.0.0.1", "127.0.0.2", "127.0.0.3")
	assert.FileExists(t, filepath.Join(cluster, "users", "example.env"))
	a.Shell = a.With("MUSTER_TLS_CERT_FILE="+cluster+"/nats/server.pem", "MUSTER_TLS_KEY_FILE="+cluster+"/nats/server-key.pem")
	a.up()
	assert.Contains(t, a.exits(0, "run", "plan.yaml").Err, "Using the `muster up`")
}

func TestGivenOnlyAManifestMusterWaitsForTheWorkerToConnect(t *testing.T) {
	a := newAuthor(t)
	manifest, err := exec.Command("./muster-example", "manifest").Output()
	require.NoError(t, err)
	a.write("example.json", string(manifest))
	a.edit("muster.yaml", "[./muster-example]", "[example.json]\nlibvirt: {pool: ~}") // the worker must ignore libvirt
	up := a.up()
	assert.Empty(t, children(up))

	operator := a.With("NATS_URL=" + a.url("operator"))
	run := operator.Start("muster", "run", "plan.yaml", "--id", "job")
	a.awaitWhy("job", "muster-example")
	assert.Contains(t, a.exits(1, "doctor").Out, "not connected")
	elsewhere := exec.Command("./muster-example")
	elsewhere.Env = a.With("NATS_URL=" + a.url("example")).Env
	labtest.Start(t, elsewhere)
	assert.Zero(t, run.Wait(), run.Output())
	assert.Contains(t, a.exits(0, "doctor").Out, "example: running")
	assert.Equal(t, "Hello, web1\n", a.read("greetings/web1.txt"))
}
