package cli_test

import (
	"archive/zip"
	"os"
	"regexp"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/backend/salt/saltsim"
	"github.com/muster-fleet/muster/pkg/api"
)

const textPlan = `
targets: {all: [db01.dc1.example, web01.dc1.example, web01.dc2.example]}
stages:
  - {name: ping, action: salt.reachable, targets: all}
  - name: roll
    targets: all
    stages:
      - {name: apply, action: salt.state, with: {states: db}, retries: 1, retry_delay: 1ms}
      - {name: quiet, action: salt.state, with: {states: keys}, no_log: true}
`

// withSalt gives the user a simulated Salt master, on which the states of db01 fail twice.
func (u *user) withSalt() {
	master, err := saltsim.New(saltsim.Config{State: time.Millisecond})
	require.NoError(u.t, err)
	u.t.Cleanup(master.Close)
	for _, id := range []string{"db01.dc1.example", "web01.dc1.example", "web01.dc2.example"} {
		master.Add(id)
	}
	master.Inject("db01.dc1.example", saltsim.StateFails, 2)
	u.env["MUSTER_SALT_URL"], u.env["MUSTER_SALT_EAUTH"] = master.URL, master.EAuth
	u.env["MUSTER_SALT_USERNAME"], u.env["MUSTER_SALT_PASSWORD"] = master.Username, master.Password
}

// headings returns the headings that `muster logs` has printed, without their times.
func headings(c *command) (found []string) {
	for _, m := range regexp.MustCompile(`(?m)^==> (.*), [\d-]+ [\d:]+(: .*) <==$`).FindAllStringSubmatch(c.out.String(), -1) {
		found = append(found, m[1]+m[2])
	}
	return found
}

func TestLogsPrintsEachTryOfARunAndOfTheRunsItRetries(t *testing.T) {
	t.Parallel()
	for name, prepare := range map[string]func(*user){"up": func(u *user) { u.up() }, "embedded": func(*user) {}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			u := newUser(t)
			u.withSalt()
			prepare(u)
			const hint = "muster logs first db01.dc1.example"
			assert.Contains(t, u.exits(3, "run", u.file(textPlan), "--id", "first").out.String(), hint)
			assert.Contains(t, u.exits(0, "why", "first").out.String(), hint)
			logs := u.exits(0, "logs", "first", "db01")
			assert.Equal(t, []string{
				"db01.dc1.example in apply, try 1, from salt-bridge: failed (state_failed)",
				"db01.dc1.example in apply, try 2, from salt-bridge: failed (state_failed)",
			}, headings(logs))
			assert.Contains(t, logs.out.String(), "comment: simulated failure: the package could not be installed\n")

			u.exits(0, "retry", "first", "--id", "second")
			u.exits(0, "logs", "first", "db01").says("muster logs second db01.dc1.example")
			assert.Equal(t, []string{
				"db01.dc1.example in apply of run first, try 1, from salt-bridge: failed (state_failed)",
				"db01.dc1.example in apply of run first, try 2, from salt-bridge: failed (state_failed)",
				"db01.dc1.example in apply of run second, try 1, from salt-bridge: succeeded",
			}, headings(u.exits(0, "logs", "second", "DB01.dc1", "--stage", "roll")))

			texts := decode[struct{ Texts []api.Text }](u.exits(0, "logs", "second", "web01.dc2", "--json")).Texts
			require.Len(t, texts, 1, "the stage with no_log has none")
			assert.Equal(t, []string{"first", "apply", "web01.dc2.example"}, []string{texts[0].Run, texts[0].Stage, texts[0].Target})
			assert.Contains(t, texts[0].Content, "[changed] db (pkg.installed)")

			u.exits(0, "logs", "second", "db01", "--stage", "quiet").says("no output text in stage quiet. It has text in apply")
			u.exits(2, "logs", "second", "bd01").says(`did you mean "db01"?`)
			u.exits(2, "logs", "second", "web01").says("web01.dc1.example, web01.dc2.example")
			u.exits(2, "logs", "second", "db01", "--stage", "aply").says(`did you mean "apply"?`)
			u.exits(2, "logs", "second").says("the name of a target")
			u.exits(2, "logs", "third", "db01").says("there is no run")
		})
	}
}

func TestLogsPointsToTheNewestRetry(t *testing.T) {
	t.Parallel()
	for name, prepare := range map[string]func(*user){"up": func(u *user) { u.up() }, "embedded": func(*user) {}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			u := newUser(t)
			u.withSalt()
			prepare(u)
			u.exits(1, "run", "--id", "r", u.file(`
targets: {all: [db01.dc1.example]}
stages: [{name: apply, action: salt.state, targets: all, with: {states: db}}]`))
			u.exits(1, "retry", "r", "--id", "r2")
			u.exits(0, "retry", "r2", "--id", "r3")
			u.exits(0, "logs", "r", "db01").says("muster logs r3 db01")
			u.exits(0, "logs", "r2", "db01").says("muster logs r3 db01")
			assert.NotContains(t, u.exits(0, "logs", "r3", "db01").err.String(), "was retried")
		})
	}
}

func TestAViewerIsToldThatItMayNotReadText(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.withSalt()
	u.up()
	u.exits(3, "run", u.file(textPlan), "--id", "job")
	assert.Len(t, headings(u.as("ci").exits(0, "logs", "job", "db01")), 2)
	for _, role := range []string{"viewer", "dashboard"} {
		refused := u.as(role).exits(2, "logs", "job", "db01", "--json").says("may not read output text")
		assert.Equal(t, api.CodeNotAllowed, decode[struct{ Error api.Error }](refused).Error.Code)
	}
}

func TestLogsWorksOnALiveAndOnAnInterruptedRun(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.withSalt()
	run := u.begin("run", "--id", "job", u.file(`
targets: {all: [web01.dc1.example]}
stages:
  - {name: apply, action: salt.state, targets: all, with: {states: db}}
  - {name: held, action: event.wait, targets: all, with: {event: go}}`)).says("web01.dc1.example succeeded")
	assert.Len(t, headings(u.exits(0, "logs", "job", "web01")), 1)
	run.interrupt()
	run.exits(130)
	assert.Len(t, headings(u.exits(0, "logs", "job", "web01")), 1)
}

func TestLogsOpensAStoreFromBeforeOutputText(t *testing.T) {
	t.Parallel()
	archive, err := zip.OpenReader("testdata/store-v1.zip")
	require.NoError(t, err)
	defer archive.Close()
	u := newUser(t)
	require.NoError(t, os.CopyFS(u.env["MUSTER_DATA"], archive))
	for _, id := range []string{"sequel", "interrupted"} {
		logs := u.exits(0, "logs", id, "b").says("b has no output text in run " + id)
		assert.NotContains(t, logs.err.String(), "MUSTER_TEXT")
	}
}
