// Package salt_test runs the Salt bridge against a real master, salt-api and minions.
package salt_test

import (
	"context"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/jonboulle/clockwork"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/bustest"
	"github.com/muster-fleet/muster/internal/salt"
	"github.com/muster-fleet/muster/lab/saltlab"
	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/api"
	saltbridge "github.com/muster-fleet/muster/services/salt-bridge"
)

// heldState adds a line to the file `runs`, and then lasts until the file `release` exists or the test has cleaned up.
const heldState = `
held:
  cmd.run:
    - name: echo ran >> runs; while [ -e runs ] && [ ! -e release ]; do sleep 0.1; done
    - cwd: {{ grains.scratch }}
`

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

type site struct {
	*bustest.Bus
	master *saltlab.Master
	stop   func()
}

func start(t *testing.T) *site {
	t.Parallel()
	s := &site{master: saltlab.Start(t), Bus: bustest.Start(t)}
	s.Clock = clockwork.NewRealClock()
	s.master.WriteState("held", heldState)
	s.startBridge()
	return s
}

func (s *site) startBridge() {
	m, cfg := s.master, s.Worker()
	cfg.Holder = "only"
	s.stop = s.Go(func(ctx context.Context) error {
		return saltbridge.Run(ctx, saltbridge.Config{
			Worker: cfg, URL: m.URL, Username: m.Username, Password: m.Password, EAuth: m.EAuth,
		})
	})
}

// join has the bridge accept a minion's key, and waits until the minion answers.
func (s *site) join(t *testing.T, id string) {
	t.Helper()
	result := s.Do(bustest.Try{Action: action.SaltRegistered.Action(), Target: id, With: map[string]any{"accept": true}})
	expect(t, result, api.Succeeded, "", "its key is accepted")
	assert.Equal(t, map[string]any{"key": "accepted"}, result.Changes)
	expect(t, s.Do(bustest.Try{Action: action.SaltReachable.Action(), Target: id}), api.Succeeded, "", "answers a ping")
}

func apply(target string, states ...string) bustest.Try {
	return bustest.Try{Action: action.SaltState.Action(), Target: target, With: map[string]any{"states": states}}
}

// lastLook is a try whose time has run out, and which therefore says at once what stands in its way.
func lastLook(a action.Action, target string) bustest.Try {
	return bustest.Try{Action: a, Target: target, Timeout: -time.Minute}
}

func expect(t *testing.T, result api.Result, status api.Status, reason, message string) {
	t.Helper()
	require.Equal(t, status, result.Status, result.Message)
	assert.Equal(t, reason, result.Reason)
	assert.Contains(t, result.Message, message)
}

func read(m *saltlab.Minion, name string) string {
	data, _ := os.ReadFile(filepath.Join(m.Scratch, name))
	return string(data)
}

func awaitHeld(t *testing.T, m *saltlab.Minion) {
	t.Helper()
	require.Eventually(t, func() bool { return read(m, "runs") != "" }, 2*time.Minute, 50*time.Millisecond)
}

func release(t *testing.T, m *saltlab.Minion) {
	t.Helper()
	require.NoError(t, os.WriteFile(filepath.Join(m.Scratch, "release"), nil, 0o600))
}

// Starting Salt is slow, so each step of a minion's life builds on the one before.
func TestAMinionsLife(t *testing.T) {
	s := start(t)
	web1 := s.master.StartMinion("web1")
	s.master.StartMinion("web10")
	s.join(t, "web1")

	t.Log("a longer name is another minion, and its events need no run")
	require.Eventually(t, func() bool {
		keys, err := s.master.Client.Keys(t.Context())
		return err == nil && keys["web10"].Pending
	}, 2*time.Minute, time.Second)
	expect(t, s.Do(lastLook(action.SaltRegistered.Action(), "web10")), api.Failed, "timeout", "waiting to be accepted")
	expect(t, s.Do(lastLook(action.SaltReachable.Action(), "web")), api.Failed, "timeout", "has no key for it")
	require.NoError(t, s.master.Client.Accept(t.Context(), "web10"))
	assert.Equal(t, "registered", s.Fact(api.NounMinion, api.WhatRegistered, "web10").State)
	assert.Equal(t, "reachable", s.Fact(api.NounMinion, api.WhatReachable, "web10").State)

	t.Log("a refresh syncs modules, and notices a pillar that does not render")
	refresh := bustest.Try{Action: action.SaltRefresh.Action(), Target: "web1"}
	s.master.WritePillar("greeting: {{ no.such.thing }}")
	expect(t, s.Do(refresh), api.Failed, "refresh_failed", "pillar does not render")
	s.master.WritePillar("greeting: hello")
	s.master.WriteModule("site", "def name() -> str:\n    return 'dc1'\n")
	result := s.Do(refresh)
	expect(t, result, api.Succeeded, "", "fresh")
	assert.Equal(t, map[string]any{"synced": []any{"modules.site"}}, result.Changes)

	t.Log("a state is checked, applied, found done, and given a pillar of the plan's")
	s.master.WriteState("site.greeting", greetingState)
	try := apply("web1", "site.greeting")
	try.Check = true
	expect(t, s.Do(try), api.Succeeded, "", "1 of 1 state would change")
	assert.Empty(t, read(web1, "greeting"))
	try.Check = false
	assert.Equal(t, map[string]any{"states": []any{"greeting (file.managed)"}}, s.Do(try).Changes)
	assert.Equal(t, "hello\n", read(web1, "greeting"))
	expect(t, s.Do(try), api.Succeeded, "", "1 state succeeded, 0 changed")
	try.With["pillar"] = map[string]any{"greeting": "a=b, {c}"}
	assert.True(t, s.Do(try).Changed)
	assert.Equal(t, "a=b, {c}\n", read(web1, "greeting"))

	t.Log("each way of failing explains itself")
	s.master.WriteState("failing", failingState)
	s.master.WriteState("unreadable", "# hunter2\na: {{ no.such.thing }}\n")
	expect(t, s.Do(apply("web1", "failing")), api.Failed, "state_failed",
		"2 of 3 states failed: broken (test.fail_without_changes): the disk is full; dependent (test.nop): One or more requisite")
	expect(t, s.Do(apply("web1", "absent")), api.Failed, "state_error", "No matching sls found for 'absent'")
	result = s.Do(apply("web1", "unreadable"))
	expect(t, result, api.Failed, "state_error", "'no' is undefined")
	assert.NotContains(t, result.Message, "hunter2")

	t.Log("a try applies its state once, through restarts of the bridge and of salt-api, and the next waits its turn")
	first := s.Open(apply("web1", "held"))
	awaitHeld(t, web1)
	s.stop()
	s.master.RestartAPI()
	s.startBridge()
	second := s.Open(apply("web1", "site.greeting"))
	second.Progress("busy with state.sls")
	s.master.RestartAPI()
	release(t, web1)
	expect(t, first.Result(), api.Succeeded, "", "1 state succeeded, 1 changed")
	expect(t, second.Result(), api.Succeeded, "", "1 state succeeded, 1 changed")
	assert.Equal(t, "ran\n", read(web1, "runs"))

	t.Log("a rebuilt host is not taken for the old one")
	web1.Kill()
	s.master.ForgetKey("web1")
	s.master.StartMinion("web1")
	require.Eventually(t, func() bool {
		keys, err := s.master.Client.Keys(t.Context())
		return err == nil && keys["web1"] == salt.Key{Accepted: true, Denied: true}
	}, 2*time.Minute, time.Second)
	expect(t, s.Do(lastLook(action.SaltRegistered.Action(), "web1")), api.Failed, "timeout", "denied a second key")
}

func TestAJobThatDiesWithItsMinionIsLostNotRepeated(t *testing.T) {
	s := start(t)
	db := s.master.StartMinion("db")
	s.join(t, "db")

	try := s.Open(apply("db", "held"))
	awaitHeld(t, db)
	db.Kill()
	s.master.StartMinion("db")

	expect(t, try.Result(), api.Failed, "job_lost", "no longer applying held")
	assert.Equal(t, "ran\n", read(db, "runs"))
}
