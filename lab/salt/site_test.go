// Package salt_test runs the Salt bridge and the Salt extension against a real master, salt-api and minions.
package salt_test

import (
	"context"
	"flag"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/jonboulle/clockwork"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/backend/salt"
	"github.com/muster-fleet/muster/internal/testkit/bustest"
	"github.com/muster-fleet/muster/lab/musterlab"
	"github.com/muster-fleet/muster/lab/saltlab"
	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/api"
	saltbridge "github.com/muster-fleet/muster/services/salt-bridge"
	saltspec "github.com/muster-fleet/muster/services/salt-bridge/spec"
)

const waitTimeout = 6 * time.Minute

// TestMain runs all tests in parallel, unless -parallel is given. Most of them only wait, and would otherwise delay the
// tests that start a real master.
func TestMain(m *testing.M) {
	if err := flag.Set("test.parallel", "20"); err != nil {
		panic(err)
	}
	m.Run()
}

// heldState adds a line to the file `runs`, and then blocks until the file `release` exists or the test has cleaned up.
const heldState = `
held:
  cmd.run:
    - name: echo ran >> runs; while [ -e runs ] && [ ! -e release ]; do sleep 0.2; done
    - cwd: {{ grains.scratch }}
`

// bridge is a salt-bridge with its own NATS server. The test acts as the coordinator.
type bridge struct {
	*bustest.Bus
	master *saltlab.Master
	stop   func()
	// classify is the bridge's Classify setting. A change takes effect at the next call of start.
	classify bool
}

func startBridge(t testing.TB, master *saltlab.Master) *bridge {
	b := &bridge{master: master, Bus: bustest.Start(t)}
	b.Clock = clockwork.NewRealClock()
	b.start()
	return b
}

func (b *bridge) start() {
	m, cfg, classify := b.master, b.Worker(), b.classify
	cfg.Holder = "only"
	b.stop = b.Go(func(ctx context.Context) error {
		return saltbridge.Run(ctx, saltbridge.Config{
			Worker:   cfg,
			Settings: saltspec.Settings{URL: m.URL, Username: m.Username, Password: m.Password, EAuth: m.EAuth, Classify: classify},
		})
	})
}

// shell returns a shell in which muster uses the salt-api at url.
func shell(t *testing.T, url, password string, env ...string) *musterlab.Shell {
	return musterlab.NewShell(t, append(env, "MUSTER_SALT_URL="+url,
		"MUSTER_SALT_USERNAME=muster", "MUSTER_SALT_PASSWORD="+password, "MUSTER_SALT_EAUTH=sharedsecret")...)
}

func try[P any](spec action.Spec[P], target string, with map[string]any) bustest.Try {
	return bustest.Try{Action: spec.Action(), Target: target, With: with}
}

func apply(target string, states ...string) bustest.Try {
	return try(saltspec.State, target, map[string]any{"states": states})
}

// lastLook runs a try whose deadline has already passed, so the worker checks once and reports what it is waiting for.
// The try is repeated if the master was too busy to answer that one check.
func (b *bridge) lastLook(try bustest.Try) api.Result {
	try.Timeout = -time.Minute
	for began := time.Now(); ; {
		if result := b.Do(try); result.Reason != api.ReasonUnreachable || time.Since(began) > waitTimeout {
			return result
		}
	}
}

func succeeded(t *testing.T, result api.Result, message string) api.Result {
	t.Helper()
	require.Equal(t, api.Succeeded, result.Status, result.Message)
	assert.Contains(t, result.Message, message)
	return result
}

func failed(t *testing.T, result api.Result, reason, message string) api.Result {
	t.Helper()
	require.Equal(t, api.Failed, result.Status, result.Message)
	assert.Equal(t, reason, result.Reason)
	assert.Contains(t, result.Message, message)
	return result
}

// verdict returns a row's status and reason, such as "failed timeout".
func verdict(row api.Target) string {
	if row.Reason == "" {
		return string(row.Status)
	}
	return string(row.Status) + " " + row.Reason
}

func read(m *saltlab.Minion, name string) string {
	data, _ := os.ReadFile(filepath.Join(m.Scratch, name))
	return string(data)
}

func touch(t *testing.T, m *saltlab.Minion, name string) {
	t.Helper()
	require.NoError(t, os.WriteFile(filepath.Join(m.Scratch, name), nil, 0o600))
}

func awaitFile(t *testing.T, m *saltlab.Minion, name string) {
	t.Helper()
	require.Eventually(t, func() bool { return read(m, name) != "" }, waitTimeout, 50*time.Millisecond, "waiting for %s", name)
}

func awaitKey(t *testing.T, master *saltlab.Master, id string, want salt.Key) {
	t.Helper()
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		keys, err := master.Client.Keys(t.Context())
		require.NoError(c, err)
		assert.Equal(c, want, keys[id])
	}, waitTimeout, time.Second)
}
