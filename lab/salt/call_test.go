package salt_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/lab/musterlab"
	saltspec "github.com/muster-fleet/muster/services/salt-bridge/spec"
)

const callPlan = `
targets: {all: [app]}
stages:
  - name: typed
    action: salt.call
    targets: all
    with:
      function: test.arg
      args: ["007", "true", "{a: 1}", "a, b # c", "echo a=b", "a==b", "a=b\nc", 7, true, [1, "2"]]
      kwargs: {text: "a=b", yaml: "[1, 2]", tgt: "*", fun: cmd.run, given: {secret: db}}
      broadcast_secrets: true
      output: true
  - name: words
    action: salt.call
    targets: all
    ignore_errors: true
    with: {function: cmd.run_all, args: ["echo the-hosts-words; exit 7"], output: true}
  - {name: forbidden, action: salt.call, targets: all, with: {function: test.version}, ignore_errors: true}
`

func (s *site) calls(t *testing.T) {
	secrets := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(secrets, "db"), []byte("Zq7-db-password"), 0o600))
	sh := shell(t, s.URL, s.Password, "MUSTER_SECRETS="+secrets)
	report, _ := sh.Report("run", "--id", "calls", sh.File(callPlan))
	rows := musterlab.Rows(report)

	require.Equal(t, "succeeded", verdict(rows["typed app"]), rows["typed app"].Message)
	got := rows["typed app"].Outputs["value"].(map[string]any)
	assert.Equal(t, []any{"007", "true", "{a: 1}", "a, b # c", "echo a=b", "a==b", "a=b\nc", 7.0, true, []any{1.0, "2"}},
		got["args"])
	assert.Subset(t, got["kwargs"],
		map[string]any{"text": "a=b", "yaml": "[1, 2]", "tgt": "*", "fun": "cmd.run", "given": "***"})

	assert.Equal(t, "failed call_failed", verdict(rows["words app"]))
	assert.Contains(t, rows["words app"].Message, "cmd.run_all returned code 7 (job ")
	assert.Equal(t, "failed forbidden", verdict(rows["forbidden app"]))
	text, err := json.Marshal(report)
	require.NoError(t, err)
	assert.NotContains(t, string(text), "the-hosts-words")
	logs := sh.Run("muster", "logs", "calls", "app").Out
	assert.Contains(t, logs, "stdout: the-hosts-words")
	assert.NotContains(t, logs+string(text), "Zq7-db-password")

	t.Log("a retry follows the job while that is still running")
	b, app := startBridge(t, s.Master), s.minions["app"]
	held := try(saltspec.Call, "app", map[string]any{
		"function": "cmd.run_all", "kwargs": map[string]any{"cwd": app.Scratch, "timeout": 600},
		"args": []any{"echo ran >>runs; while [ -e runs ] && [ ! -e release ]; do sleep 0.2; done"},
	})
	first := b.Open(held)
	awaitFile(t, app, "runs")
	first.Close()
	held.Notes = first.Notes()
	retry := b.Open(held)
	retry.Progress("still running cmd.run_all")
	touch(t, app, "release")
	succeeded(t, retry.Result(), "returned code 0")
	assert.Equal(t, "ran\n", read(app, "runs"))
}

// appending is an SLS that appends its own name, its environment and a pillar value to the file `applied`.
const appending = `
{{ sls }}:
  cmd.run:
    - name: echo {{ sls }} {{ saltenv }} {{ pillar.tier }} >>{{ grains.scratch }}/applied
`

const highstatePlan = `
targets: {all: [app]}
stages:
  - name: high
    action: salt.highstate
    targets: all
    with: {saltenv: staging, pillarenv: base, exclude: ["db*"]}
  - name: named
    action: salt.state
    targets: all
    with: {states: [web, db], saltenv: staging, pillarenv: staging, exclude: web}
`

func (s *site) highstates(t *testing.T) {
	s.WritePillar("tier: live")
	s.WriteStaging("pillar/top.sls", "staging: {'*': [all]}")
	s.WriteStaging("pillar/all.sls", "tier: trial")
	s.WriteState("top", "base: {app: [web]}")
	s.WriteState("web", appending)
	s.WriteStaging("states/top.sls", "staging: {app: [web, db]}")
	s.WriteStaging("states/web.sls", appending)
	s.WriteStaging("states/db.sls", appending)
	sh := shell(t, s.URL, s.Password)
	report, _ := sh.Report("run", sh.File(highstatePlan))
	rows := musterlab.Rows(report)
	assert.Equal(t, "1 state succeeded, 1 changed", rows["high app"].Message)
	assert.Equal(t, "web staging live\ndb staging trial\n", read(s.minions["app"], "applied"))

	t.Log("a highstate with no match in the top file fails, even where one with no states may pass")
	s.WriteStaging("states/top.sls", "staging: {other: [web]}")
	s.WriteState("web", "")
	report, _ = sh.Report("run", sh.File(`
targets: {all: [app]}
stages:
  - {name: empty, action: salt.highstate, targets: all, with: {saltenv: base, allow_empty: true}}
  - {name: unmatched, action: salt.highstate, targets: all, with: {saltenv: staging, allow_empty: true}}
`))
	rows = musterlab.Rows(report)
	assert.Equal(t, "succeeded", verdict(rows["empty app"]), rows["empty app"].Message)
	assert.Equal(t, "failed state_error", verdict(rows["unmatched app"]))
	assert.Contains(t, rows["unmatched app"].Message, "no entry of the top file matches this minion")
}
