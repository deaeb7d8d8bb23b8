package salt_test

import (
	"context"
	"os"
	"path/filepath"
	"testing"

	modelspec "github.com/muster-fleet/muster/services/reclass/spec"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/testkit/bustest"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/services/reclass"
)

const classifyState = `
reclass/minion/classify:
  event.send:
    - data: {id: m1, when: {{ pillar.when }}}
`

const classifyRules = `
parameters:
  reclass:
    storage:
      class_mapping:
        all: {node_class: {value: [base]}, node_param: {when: {value_template: <<when>>}}}
`

// classification enables classification in salt-bridge, and then in the reclass service. The minion m3 asks to be
// classified before, between and after those steps.
func (s *site) classification(t *testing.T, b *bridge) {
	s.WriteState("classify", classifyState)
	ask := func(when string) {
		try := apply("m3", "classify")
		try.With["pillar"] = object{"when": when}
		succeeded(t, b.Do(try), "1 state succeeded")
	}
	ask("by-default")

	b.stop()
	b.classify = true
	b.start()
	b.Fact(api.NounMinion, api.WhatRegistered, "m3") // published once the bridge has opened Salt's event stream
	ask("last-week")
	first, sequence := bustest.Await(b.Bus, "muster.event.minion.classify.m3", 0, anyEvent[api.Classification])
	assert.Equal(t, object{"id": "m1", "when": "last-week"}, first.NodeData, "by default, no request leaves Salt's bus")

	model := t.TempDir()
	for name, text := range map[string]string{"nodes/cfg.yml": classifyRules, "classes/base.yml": ""} {
		require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(model, name)), 0o700))
		require.NoError(t, os.WriteFile(filepath.Join(model, name), []byte(text), 0o600))
	}
	b.Go(func(ctx context.Context) error {
		return reclass.Run(ctx, reclass.Config{
			Worker:   b.Worker(),
			Settings: modelspec.Settings{Model: model, Classify: true},
		})
	})
	bustest.Await(b.Bus, "muster.event.model.classification.minions", 0, anyEvent[object])
	ask("today")
	answer, _ := bustest.Await(b.Bus, "muster.event.model.classified.m3", 0, anyEvent[api.Classified])
	assert.Greater(t, answer.Sequence, sequence, "a request from before classification was on is not carried out")
	node, err := os.ReadFile(filepath.Join(model, "nodes", "_generated", "m3.yml"))
	require.NoError(t, err)
	assert.Contains(t, string(node), "when: today")
}

func anyEvent[Data any](Data) bool { return true }
