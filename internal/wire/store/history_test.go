package store_test

import (
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/testkit/bustest"
	"github.com/muster-fleet/muster/internal/wire/store"
	"github.com/muster-fleet/muster/pkg/api"
)

func TestDefaultSettingsDeleteNoHistory(t *testing.T) {
	b := bustest.Start(t)
	after := func(layout store.Layout) jetstream.StreamConfig {
		layout.Memory = true
		require.NoError(t, store.Ensure(t.Context(), b.JS, layout))
		info, err := store.Info(t.Context(), b.JS, api.StreamHistory, "")
		require.NoError(t, err)
		return info.Config
	}
	assert.Equal(t, 365*24*time.Hour, after(store.Layout{}).MaxAge)
	larger := after(store.Layout{History: 20000 * time.Hour, LogSize: 4 << 30})
	assert.Equal(t, 20000*time.Hour, larger.MaxAge)
	assert.Equal(t, larger, after(store.Layout{}))
	assert.Equal(t, time.Second, after(store.Layout{History: time.Second}).MaxAge)
}

func TestAServerWithNoRoomToReserveStillKeepsAHistory(t *testing.T) {
	const size = 64 << 20
	s, err := server.NewServer(&server.Options{
		DontListen: true, JetStream: true, StoreDir: t.TempDir(), JetStreamMaxStore: size*3/2 + 2<<20,
	})
	require.NoError(t, err)
	s.Start()
	t.Cleanup(s.Shutdown)
	require.True(t, s.ReadyForConnections(time.Minute))
	conn, err := nats.Connect("", nats.InProcessServer(s))
	require.NoError(t, err)
	t.Cleanup(conn.Close)
	js, _ := jetstream.New(conn)
	for range 2 {
		require.NoError(t, store.Ensure(t.Context(), js, store.Layout{LogSize: size}))
		_, err = js.Publish(t.Context(), "muster.history.done.job.1", []byte("{}"))
		require.NoError(t, err)
	}
}
