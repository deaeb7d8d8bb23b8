package plan_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestTogetherRefusesWhatWouldSplitTheTargets(t *testing.T) {
	const join = "name: join, action: ansible.playbook, with: {playbook: a.yml, together: true"
	text := func(targets, stage string) string {
		return "targets: {g: [" + targets + "]}\nstages:\n- {name: first, action: salt.refresh, targets: g}\n" +
			"- {targets: g, " + stage + "}"
	}
	allowed := join + `, vars: {run: "${{ run.id }}"}}, when: "${{ stages.first.changed }}"`
	assert.True(t, parse(t, text("a.dc1, a.dc2", allowed)).Stages[1].Together)
	assert.False(t, parse(t, text("a", join+"}, serial: 1"), "join.with.together=false").Stages[1].Together)

	for want, plan := range map[string]string{
		"serial would split":          text("a", join+"}, serial: 1"),
		"concurrency would split":     text("a", join+"}, concurrency: 1"),
		"max_unavailable would split": text("a", join+"}, max_unavailable: 1"),
		"retries would split":         text("a", join+"}, retries: 1"),
		"cannot be used in a block":   text("a", "name: roll, stages: [{"+join+"}}]"),
		"cannot use target.name":      text("a", join+`, vars: {me: "${{ target.name }}"}}`),
		"a cannot have its own":       text("{name: a, with: {join: {tags: [x]}}}", join+"}"),
		"set it in the stage's":       text("{name: a, with: {join: {together: false}}}", join+"}"),
		"a.dc1 and A may be one host": text("a.dc1, A", join+"}"),
		"must be known before the run": text("a",
			`name: join, action: ansible.playbook, with: {playbook: a.yml, together: "${{ stages.first.changed }}"}`),
	} {
		assert.Contains(t, refusal(t, plan), want)
	}
}
