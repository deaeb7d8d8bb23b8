package saltbridge_test

import (
	"strings"
	"testing"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/backend/salt/saltsim"
	"github.com/muster-fleet/muster/internal/testkit/bustest"
	"github.com/muster-fleet/muster/pkg/api"
)

// requests counts the classify and declassify events that the bridge has published, by subject. It first waits until the
// bridge has handled every Salt event that was sent so far.
func (s *site) requests(t *testing.T) map[string]uint64 {
	s.master.Add("last")
	s.Fact(api.NounMinion, api.WhatRegistered, "last")
	stream, err := s.JS.Stream(t.Context(), api.StreamEvents)
	require.NoError(t, err)
	info, err := stream.Info(t.Context(), jetstream.WithSubjectFilter("muster.event.minion.>"))
	require.NoError(t, err)
	counts := map[string]uint64{}
	for subject, n := range info.State.Subjects {
		if strings.Contains(subject, "classify") {
			counts[strings.TrimPrefix(subject, "muster.event.minion.")] = n
		}
	}
	return counts
}

func TestAMinionAsksToBeClassifiedForItselfAlone(t *testing.T) {
	s := prepare(t, saltsim.Config{})
	s.classify = true
	s.startBridge()
	s.Fact(api.NounMinion, api.WhatReachable, "web1") // shows that the bridge is reading Salt's event stream

	s.master.Send("web1", "reclass/minion/classify", map[string]any{"id": "db1", "cpus": 8, "__pub_fun": "event.send"})
	s.master.Send("web1", "reclass/minion/classify", map[string]any{"notes": strings.Repeat("x", 1<<20)})
	s.master.Send("web1", "reclass/minion/classify", "text")
	s.master.Send("web1", "reclass/minion/declassify", map[string]any{"name": "db1"})
	s.master.Send("web2", "reclass/minion/declassify", map[string]any{})
	s.master.Send("web1", "reclass/minion/classify/db1", map[string]any{})

	asked, _ := bustest.Await(s.Bus, "muster.event.minion.classify.web1", 0, func(api.Classification) bool { return true })
	assert.Equal(t, map[string]any{"id": "db1", "cpus": 8.0}, asked.NodeData)
	bustest.Await(s.Bus, "muster.event.minion.declassify.web2", 0, func(api.Classification) bool { return true })
	assert.Equal(t, map[string]uint64{"classify.web1": 1, "declassify.web2": 1}, s.requests(t))
}

func TestClassificationIsOffUnlessAskedFor(t *testing.T) {
	s := start(t, saltsim.Config{})
	s.Fact(api.NounMinion, api.WhatReachable, "web1")
	s.master.Send("web1", "reclass/minion/classify", map[string]any{})
	assert.Empty(t, s.requests(t))
}
