package cli_test

import (
	"os"
	"testing"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/app/embedded"
	"github.com/muster-fleet/muster/internal/natsserver/access"
	"github.com/muster-fleet/muster/pkg/bus"
)

// appendToLog writes to the log of an embedded run that nothing drives, as its coordinator would.
func (u *user) appendToLog(id, subject, body string) {
	lock, _, err := embedded.Store(u.store(id)).LockOrConnect(u.t.Context())
	require.NoError(u.t, err)
	defer lock.Release()
	host, err := lock.Open(embedded.HostConfig{Listen: "127.0.0.1:0"})
	require.NoError(u.t, err)
	defer host.Close()
	address, err := lock.URL(access.Coordinator)
	require.NoError(u.t, err)
	conn, err := bus.Connect(address, "test")
	require.NoError(u.t, err)
	defer conn.Close()
	js, err := jetstream.New(conn)
	require.NoError(u.t, err)
	_, err = js.Publish(u.t.Context(), subject, []byte(body))
	require.NoError(u.t, err)
}

func TestARunThatWasSetAsideFailsEverywhereWithNoAdviceToRetry(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.begin("run", u.doorPlan(newDoor(t, false), "10m"), "--id", "job").says("a succeeded").stop(130)
	u.appendToLog("job", "muster.run.job.ended.nowhere.a",
		`{"v": 2, "kind": "ended", "run": "job", "stage": "nowhere", "target": "a"}`)

	junit, markdown := u.file(""), u.file("")
	texts := []string{
		u.exits(1, "resume", "job", "--junit", junit, "--markdown", markdown, "--allow-degraded").out.String(),
		u.exits(1, "watch", "job").out.String(), u.exits(0, "why", "job").out.String(), u.exits(0, "runs").out.String(),
	}
	for _, path := range []string{markdown, junit} {
		text, err := os.ReadFile(path)
		require.NoError(t, err)
		texts = append(texts, string(text))
	}
	for _, text := range texts {
		assert.Contains(t, text, "set_aside")
		assert.NotRegexp(t, "muster retry|repeats its verdict", text)
	}
	assert.Contains(t, texts[len(texts)-1], "<failure")
	u.exits(2, "retry", "job").says("cannot be retried")
	assert.Len(t, u.runs(), 1)
}
