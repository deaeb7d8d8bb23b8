package salt_test

import (
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/testkit/bustest"
	"github.com/muster-fleet/muster/pkg/api"
	saltspec "github.com/muster-fleet/muster/services/salt-bridge/spec"
)

const greetingState = `
greeting:
  file.managed:
    - name: {{ grains.scratch }}/greeting
    - contents_pillar: greeting
`

const failingState = `
fine: test.succeed_with_changes
broken:
  test.fail_without_changes:
    - comment: the disk is full
dependent:
  test.nop:
    - require: [broken]
`

const commandState = `
migrate:
  cmd.run:
    - name: true --password hunter2; exit 17
`

// leakyState makes Salt print a value from the minion's own pillar in a state id, a command's output and an exception.
const leakyState = `
{% set password = pillar.password %}
"true {{ password }}": cmd.run
"false {{ password }}":
  cmd.run:
    - retry: {attempts: 2, interval: 0}
checked:
  file.managed:
    - name: {{ grains.scratch }}/checked
    - contents: {{ password }}
    - check_cmd: sh -c 'cat $0; false'
raised:
  module.run:
    - test.exception: [message: {{ password }}]
`

const emptyState = `
{% if pillar.get("wants_motd") %}
motd: test.nop
{% endif %}
`

func (s *site) states(t *testing.T) {
	b, m3 := startBridge(t, s.Master), s.minions["m3"]
	b.Fact(api.NounMinion, api.WhatRegistered, "m3")

	t.Log("a refresh syncs modules")
	s.WriteModule("site", "def name() -> str:\n    return 'dc1'\n")
	result := succeeded(t, b.Do(try(saltspec.Refresh, "m3", nil)), "fresh")
	assert.Equal(t, map[string]any{"synced": []any{"modules.site"}}, result.Changes)

	t.Log("a state is checked, and applied with a pillar of the plan's")
	s.WriteState("site.greeting", greetingState)
	greet := apply("m3", "site.greeting")
	greet.Check = true
	succeeded(t, b.Do(greet), "1 of 1 state would change")
	assert.Empty(t, read(m3, "greeting"))
	greet.Check, greet.With["pillar"] = false, map[string]any{"greeting": "a=b, {c}"}
	assert.Equal(t, map[string]any{"states": []any{"greeting (file.managed)"}}, b.Do(greet).Changes)
	assert.Equal(t, "a=b, {c}\n", read(m3, "greeting"))

	t.Log("each way of failing explains itself")
	s.WriteState("failing", failingState)
	s.WriteState("unreadable", "# hunter2\na: {{ no.such.thing }}\n")
	failed(t, b.Do(apply("m3", "failing")), "state_failed",
		"2 of 3 states failed: broken (test.fail_without_changes); dependent (test.nop): One or more requisite")
	result = failed(t, b.Do(apply("m3", "unreadable")), "state_error", "a Jinja variable is undefined, line 2")
	assert.NotContains(t, result.Message, "hunter2")

	t.Run("a failed command has an exit code and a job id", func(t *testing.T) {
		s.WriteState("command", commandState)
		message := failed(t, b.Do(apply("m3", "command")), "state_failed", "migrate (cmd.run): exit code 17").Message
		assert.NotContains(t, message, "hunter2")
		id := regexp.MustCompile(`\(job (\d{20})\)$`).FindStringSubmatch(message)
		require.NotNil(t, id, "no id that fits Salt's PostgreSQL job cache in %q", message)
		job, err := s.Client.Job(t.Context(), id[1])
		require.NoError(t, err)
		assert.Contains(t, string(job.Returns["m3"].Value), "exit 17")
	})
	t.Run("the minion's own pillar stays out of the report", func(t *testing.T) {
		s.WriteState("leaky", leakyState)
		result := failed(t, b.Do(apply("m3", "leaky")), "state_failed", "3 of 4 states failed: false … (cmd.run): exit code 1; "+
			"checked (file.managed): check_cmd execution failed; raised (module.run)")
		assert.NotContains(t, result.Message, "own-password")
		assert.Equal(t, map[string]any{"states": []any{"true … (cmd.run)"}}, result.Changes)
	})
	t.Run("an SLS that renders to nothing", func(t *testing.T) {
		s.WriteState("optional", emptyState)
		optional := apply("m3", "optional")
		failed(t, b.Do(optional), "state_error",
			"optional rendered to no states on this minion; if that is expected, set allow_empty")
		optional.With["allow_empty"] = true
		assert.False(t, succeeded(t, b.Do(optional), "rendered to no states").Changed)
	})
	t.Run("classification", func(t *testing.T) { s.classification(t, b) })

	t.Log("a bridge that has restarted finds its job, and the next try waits its turn")
	s.WriteState("again", "again:\n  cmd.run:\n    - cwd: {{ grains.scratch }}\n"+
		"    - name: echo ran >> again; while [ -e again ] && [ ! -e go ]; do sleep 0.2; done\n")
	first := b.Open(apply("m3", "again"))
	awaitFile(t, m3, "again")
	b.stop()
	b.start()
	second := b.Open(apply("m3", "site.greeting"))
	second.Progress("busy with state.sls")
	touch(t, m3, "go")
	succeeded(t, first.Result(), "1 state succeeded, 1 changed")
	succeeded(t, second.Result(), "1 state succeeded, 1 changed")
	assert.Equal(t, "ran\n", read(m3, "again"))

	t.Run("a minion's error is not silence", func(t *testing.T) {
		touch(t, m3, "blackout")
		failed(t, b.Do(try(saltspec.Refresh, "m3", nil)), "refresh_failed", "blackout")
		for _, try := range []bustest.Try{try(saltspec.Reachable, "m3", nil), apply("m3", "site.greeting")} {
			opened := b.Open(try)
			opened.Progress("Minion in blackout mode")
			opened.Close()
		}
	})
}
