package salt_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/muster-fleet/muster/internal/bustest"
	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/api"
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

const classifyState = `
reclass/minion/classify:
  event.send:
    - data: {id: m1, node_os: noble}
`

func (s *site) states(t *testing.T) {
	b, m3 := startBridge(t, s.Master), s.minions["m3"]
	b.Fact(api.NounMinion, api.WhatRegistered, "m3")

	t.Log("a refresh syncs modules")
	s.WriteModule("site", "def name() -> str:\n    return 'dc1'\n")
	result := succeeded(t, b.Do(try(action.SaltRefresh, "m3", nil)), "fresh")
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
		"2 of 3 states failed: broken (test.fail_without_changes): the disk is full; dependent (test.nop): One or more requisite")
	result = failed(t, b.Do(apply("m3", "unreadable")), "state_error", "'no' is undefined")
	assert.NotContains(t, result.Message, "hunter2")

	t.Log("a minion asks to be classified, for itself")
	s.WriteState("classify", classifyState)
	succeeded(t, b.Do(apply("m3", "classify")), "1 state succeeded")
	asked, _ := bustest.Await(b.Bus, "muster.event.minion.classify.m3", 0, func(api.Classification) bool { return true })
	assert.Equal(t, map[string]any{"id": "m1", "node_os": "noble"}, asked.NodeData)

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
}
