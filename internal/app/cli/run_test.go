package cli_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/pkg/api"
)

func TestBadInputExitsWith2AndLeavesNothing(t *testing.T) {
	u := newUser(t)
	good := u.doorPlan(newDoor(t, true), "1m")
	typo := u.file("targets: {all: [a]}\nstages:\n  - {name: s, action: maas.wait, targets: all, timout: 1m}")
	for message, args := range map[string][]string{
		typo + `:3: unknown key "timout" in a stage; did you mean "timeout"?`: {"run", typo},
		"set MUSTER_MAAS_URL and MUSTER_MAAS_API_KEY":                         {"run", "../../../examples/site.yaml"},
		"no dots":              {"run", good, "--id", "a.b"},
		"picks no target":      {"run", good, "--limit", "c"},
		"--set door.retries":   {"run", good, "--set", "door.retries=many"},
		"--limit is empty":     {"run", good, "--limit", ""},
		"--id is empty":        {"run", good, "--id", " "},
		"needs a server":       {"run", good, "--detach"},
		"unknown flag":         {"run", good, "--force"},
		"name a plan":          {"run"},
		"there is no run":      {"status", "nope"},
		"is not running":       {"env"},
		`did you mean "door"?`: {"rehearse", good, "--fail", "a:dor"},
	} {
		assert.Empty(t, u.exits(2, args...).says(message).out.String())
	}
	left, err := os.ReadDir(u.env["MUSTER_DATA"])
	require.NoError(t, err)
	assert.Empty(t, left)

	refusal := decode[struct{ Error api.Error }](u.exits(2, "run", typo, "--json"))
	assert.Equal(t, api.CodeBadPlan, refusal.Error.Code)
}

func TestSettingsThatAWorkerRefusesStartNoRun(t *testing.T) {
	u := newUser(t)
	u.env["MUSTER_MAAS_URL"], u.env["MUSTER_MAAS_API_KEY"] = "http://127.0.0.1:1/MAAS", "not-three-parts"
	plan := u.file("targets: {all: [a]}\nstages: [{name: s, action: maas.wait, targets: all}]")
	c := u.exits(2, "run", plan).says("maas-watcher")
	assert.NotContains(t, c.err.String(), "not-three-parts")
	assert.Empty(t, decode[api.RunList](u.exits(0, "runs", "--json")).Runs)
}

func TestExitCodesFollowTheVerdict(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	plan := u.doorPlan(newDoor(t, false), "100ms")
	u.exits(0, "run", plan, "--limit", "@"+u.file("\uFEFFa\r\n\r\n"))
	u.exits(0, "run", plan, "--check")
	u.exits(0, "run", plan, "--allow-degraded")
	u.exits(1, "run", plan, "--set", "max_fail_percentage=49")
	assert.Contains(t, u.exits(3, "run", plan).out.String(), "b in door: timeout: 127.0.0.1:")
}

func TestAnInterruptedRunIsResumedByItsID(t *testing.T) {
	t.Parallel()
	u, b := newUser(t), newDoor(t, false)
	plan := u.doorPlan(b, "10m")
	first := u.begin("run", plan, "--id", "job").says("a succeeded")
	watcher := u.begin("watch", "job").says("a succeeded")
	assert.Equal(t, "running", u.exits(0, "status", "job", "--json").results()["door b"])
	first.interrupt()
	first.exits(130).says("muster resume job")
	assert.Contains(t, watcher.exits(130).out.String(), "muster resume job")
	assert.Contains(t, u.exits(0, "runs").out.String(), "interrupted")

	u.exits(2, "run", plan, "--id", "job", "--set", "timeout=1m").says("another plan")
	second := u.begin("run", plan, "--id", "job").says("a succeeded")
	joiner := u.begin("run", plan, "--id", "job", "--json").says("exists already")
	second.interrupt()
	second.exits(130)
	b.open.Store(true) // which the joiner, who has taken the run on, will see
	for _, target := range decode[api.Report](joiner.exits(0)).Stages[0].Targets {
		assert.Equal(t, 1, target.Attempts)
	}
	u.exits(0, "resume", "job")
}

func TestRetryAfterTheEndKeepsWhatSucceeded(t *testing.T) {
	t.Parallel()
	u, b := newUser(t), newDoor(t, false)
	first := decode[api.Report](u.exits(3, "run", u.doorPlan(b, "100ms"), "--id", "first", "--json"))
	u.exits(3, "retry", "first", "--id", "second")
	u.exits(3, "retry", "first", "--id", "second").says("exists already")
	u.exits(2, "retry", "first", "--id", "second", "--from", "door").says("choose another id")
	u.exits(2, "retry", "second", "--id", "first").says("choose another id")
	b.open.Store(true)
	third := decode[api.Report](u.exits(0, "retry", "second", "--id", "third", "--json"))
	assert.Equal(t, "second", third.RetryOf)
	assert.Equal(t, first.Stages[0].Targets[0], third.Stages[0].Targets[0])

	assert.Contains(t, u.exits(0, "retry", "third", "--id", "fourth").out.String(), "Nothing to retry")
	assert.NoDirExists(t, filepath.Join(u.env["MUSTER_DATA"], "runs", "fourth"))
	assert.Len(t, decode[api.RunList](u.exits(0, "runs", "--json")).Runs, 3)
}

func TestCancelStopsARunThatIsLiveOrInterrupted(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	plan := u.doorPlan(newDoor(t, false), "10m")
	live := u.begin("run", plan, "--id", "live").says("a succeeded")
	assert.Equal(t, "skipped run_stopped", u.exits(0, "cancel", "live", "--json").results()["door b"])
	live.exits(1)

	idle := u.begin("run", plan, "--id", "idle").says("a succeeded")
	idle.interrupt()
	idle.exits(130)
	assert.Equal(t, api.Cancelled, decode[api.Report](u.exits(0, "cancel", "idle", "--json")).Status)
	u.exits(1, "resume", "idle")
}

func TestUpServesClientsAndKeepsTheirRunsOverARestart(t *testing.T) {
	t.Parallel()
	u, b := newUser(t), newDoor(t, false)
	serve := func() *command {
		up := u.begin("up", "--listen", "127.0.0.1:0").says("muster is up")
		u.env["NATS_URL"] = u.address()
		return up
	}
	up := serve()
	u.exits(2, "up", "--listen", "127.0.0.1:0").says("running already")
	id := strings.TrimSpace(u.exits(0, "run", u.doorPlan(b, "10m"), "--detach").out.String())
	needy := u.file("targets: {all: [a]}\nstages: [{name: s, action: maas.wait, targets: all, via: east}]")
	follower := u.begin("run", needy).says("needs maas-watcher/east, which nobody runs")
	follower.interrupt()
	follower.exits(130).says("the run goes on")
	up.interrupt()
	up.exits(0)

	delete(u.env, "NATS_URL")
	u.exits(2, "resume", id).says("belongs to `muster up`")
	serve()
	b.open.Store(true)
	u.exits(0, "watch", id)
}

func TestARunThatGeneratedItsModelsFilesIsJoinedByTheSameLine(t *testing.T) {
	t.Parallel()
	u, model := newUser(t), filepath.Join(t.TempDir(), "model")
	require.NoError(t, os.CopyFS(model, os.DirFS(exampleModel)))
	line := []string{"run", "--model", model, "--id", "job", "--limit", "config_node"}
	u.exits(0, line...)
	require.DirExists(t, filepath.Join(model, "nodes", "_generated"))
	u.exits(0, line...).says("exists already")
}

func TestAModelsRunIsJoinedInOnePassAfterItsFilesWereGenerated(t *testing.T) {
	t.Parallel()
	u, _ := editor(t)
	model := u.env["MUSTER_MODEL"]
	u.env["MUSTER_ALLOW_MODEL"] = "*"
	u.begin("up", "--listen", "127.0.0.1:0", "--http", "off").says("muster is up")
	line := []string{"run", "--model", model, "--id", "job", "--detach"}
	u.exits(0, line...)
	u.exits(0, "model", "generate", "--model", model) // in case the run has not got that far
	require.NotContains(t, u.exits(0, "plan").out.String(), "reclass.generate")

	joined := u.exits(0, line...).says("exists already")
	assert.Equal(t, 1, strings.Count(joined.err.String(), "Using the `muster up`"))
	u.exits(2, append(line, "--set", "timeout=1m")...).says("another plan")
}

func TestAnOldVerdictIsCalledOldWhereverItIsShown(t *testing.T) {
	t.Parallel()
	const notice = `Nothing was run\. Run job ended .* ago`
	u := newUser(t)
	run := []string{"run", u.doorPlan(newDoor(t, true), "1m"), "--id", "job"}
	assert.NotRegexp(t, notice, u.exits(0, run...).out.String())
	assert.Regexp(t, notice, u.exits(0, run...).out.String())
	assert.Regexp(t, notice, u.exits(0, "resume", "job").out.String())

	junit, markdown := u.file(""), u.file("")
	again := u.exits(0, append(run, "--json", "--junit", junit, "--markdown", markdown)...)
	assert.True(t, decode[api.Report](again).Repeated)
	assert.Regexp(t, notice, again.err.String())
	for _, path := range []string{junit, markdown} {
		text, err := os.ReadFile(path)
		require.NoError(t, err)
		assert.Regexp(t, notice, string(text))
	}
}

func TestARefusedRunLeavesNoReportOfAnEarlierOneAndSparesOtherFiles(t *testing.T) {
	u := newUser(t)
	plan, junit, markdown := u.doorPlan(newDoor(t, true), "1m"), u.file(""), u.file("")
	size := func(path string) int64 {
		info, err := os.Stat(path)
		require.NoError(t, err)
		return info.Size()
	}
	run := []string{"run", "--junit", junit, "--markdown", markdown}
	for _, mistake := range []string{u.file("stages: []"), "--unknown"} {
		u.exits(0, append(run, plan)...)
		require.NotZero(t, size(junit)*size(markdown))
		u.exits(2, append(run, mistake)...)
		assert.Zero(t, size(junit)+size(markdown), mistake)
	}
	u.exits(2, "run", "--junit", plan)
	assert.NotZero(t, size(plan))
}
