package salt_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/lab/labtest"
	"github.com/muster-fleet/muster/lab/musterlab"
	"github.com/muster-fleet/muster/lab/saltlab"
)

const migrateState = `
config:
  file.managed:
    - name: {{ grains.scratch }}/config
    - contents: "version: 2"
migrate:
  cmd.run:
    - name: {{ grains.scratch }}/migrate.sh
    - env: {DB_PASSWORD: {{ pillar.db_password }}}
`

const migrateScript = `#!/bin/sh
printf '\033[32mconnecting\033[0m with %s\n' "$DB_PASSWORD"
echo "relation users does not exist" >&2
exit 7
`

const migratePlan = `
targets: {all: [db01.lab]}
stages:
  - {name: key, action: salt.registered, targets: all, with: {accept: true}}
  - {name: up, action: salt.reachable, targets: all}
  - name: render
    action: salt.state
    targets: all
    ignore_errors: true
    with: {states: unreadable}
  - name: quiet
    action: salt.state
    targets: all
    ignore_errors: true
    no_log: true
    with: {states: [failing, command]}
  - name: migrate
    action: salt.state
    targets: all
    with: {states: migrate, broadcast_secrets: true, pillar: {db_password: {secret: db}}}
`

func TestAFailedScriptsWordsOutlastARestartAndAreHiddenFromViewers(t *testing.T) {
	t.Parallel()
	master, secrets := saltlab.Start(t), t.TempDir()
	minion := master.StartMinion("db01.lab")
	master.WriteState("migrate", migrateState)
	master.WriteState("failing", failingState)
	master.WriteState("command", strings.Replace(commandState, "migrate", "command", 1))
	master.WriteState("unreadable", "# the excerpt\na: {{ no.such.thing }}\n")
	require.NoError(t, os.WriteFile(filepath.Join(minion.Scratch, "migrate.sh"), []byte(migrateScript), 0o700))
	require.NoError(t, os.WriteFile(filepath.Join(minion.Scratch, "config"), []byte("version: 1\n"), 0o600))
	require.NoError(t, os.WriteFile(filepath.Join(secrets, "db"), []byte("Zq7-db-password"), 0o600))
	sh := shell(t, master.URL, master.Password, "MUSTER_SECRETS="+secrets, "MUSTER_ALLOW_SECRETS=db")
	startUp := func() *labtest.Process {
		up := sh.Start("muster", "up", "--listen", "127.0.0.1:0", "--http", "off")
		up.Await(t, "muster is up")
		return up
	}
	as := func(user string) *musterlab.Shell {
		return musterlab.NewShell(t, "NATS_URL="+strings.Split(sh.Run("muster", "env", "--user", user).Out, "'")[1])
	}
	up := startUp()
	ready, _, _ := strings.Cut(migratePlan, "  - name: render")
	require.Zero(t, sh.Run("muster", "run", sh.File(ready)).Code)

	t.Log("a check shows the diff")
	sh.Run("muster", "run", sh.File(migratePlan), "--check", "--id", "preview")
	preview := sh.Run("muster", "logs", "preview", "db01", "--stage", "migrate").Out
	assert.Contains(t, preview, "[would change] config (file.managed)")
	assert.Contains(t, preview, "\n-version: 1\n+version: 2\n")

	t.Log("the message has the exit code, and the text has the script's words")
	report, _ := sh.Report("run", sh.File(migratePlan), "--id", "job")
	rows := musterlab.Rows(report)
	assert.Contains(t, rows["migrate db01.lab"].Message, "migrate (cmd.run): exit code 7")
	assert.Contains(t, rows["quiet db01.lab"].Message, "failed: state 2; state 3; state 4")
	assert.Equal(t, map[string]any{"states": []any{"state 1"}}, rows["quiet db01.lab"].Changes,
		"an id may hold a pillar value")
	assert.Contains(t, rows["quiet db01.lab"].Message, "exit code 17")
	up.Kill()
	startUp()
	logs := as("ci").Run("muster", "logs", "job", "db01")
	require.Zero(t, logs.Code, logs.Err)
	t.Log(logs.Out)
	assert.Contains(t, logs.Out, "exit code: 7\nstdout: connecting with ***\nstderr: relation users does not exist\n")
	assert.Contains(t, logs.Out, "\n-version: 1\n+version: 2\n")
	assert.Contains(t, logs.Out, "# the excerpt")
	assert.NotContains(t, logs.Out, "the disk is full")

	t.Log("the nats CLI reads the text too")
	last := []string{"stream", "get", "MUSTER_TEXT", "--last-for", "muster.text.*.job.migrate.*.db01.lab"}
	assert.Contains(t, as("operator").Run("nats", last...).Out, "relation users does not exist")
	all := []string{"sub", "--stream", "MUSTER_TEXT", "muster.text.*.job.*.*.db01.lab", "--all", "--raw", "--wait", "2s"}
	assert.Regexp(t, `(?s)the excerpt.*relation users`, as("ci").Run("nats", all...).Out)

	t.Log("a viewer gets the words in no way")
	viewer := as("viewer")
	refused := viewer.Run("muster", "logs", "job", "db01")
	assert.Equal(t, 2, refused.Code)
	assert.Contains(t, refused.Err, "may not read output text")
	for _, ended := range []musterlab.Ended{
		refused, viewer.Run("nats", last...), viewer.Run("nats", all...),
		viewer.Run("muster", "status", "job", "--json"), viewer.Run("muster", "why", "job"),
	} {
		assert.NotEmpty(t, ended.Out+ended.Err)
		assert.NotContains(t, ended.Out+ended.Err, "relation users")
	}
}
