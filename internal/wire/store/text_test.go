package store_test

import (
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/wire/store"
	"github.com/muster-fleet/muster/pkg/api"
)

func TestAServerWithNoRoomForOutputTextIsStillUsed(t *testing.T) {
	const logSize = 64 << 20
	small, err := server.NewServer(&server.Options{
		JetStream: true, StoreDir: t.TempDir(), JetStreamMaxStore: logSize * 16 / 10, DontListen: true, NoSigs: true,
	})
	require.NoError(t, err)
	small.Start()
	t.Cleanup(small.Shutdown)
	require.True(t, small.ReadyForConnections(time.Minute))
	conn, err := nats.Connect("", nats.InProcessServer(small))
	require.NoError(t, err)
	t.Cleanup(conn.Close)
	js, err := jetstream.New(conn)
	require.NoError(t, err)

	require.NoError(t, store.Ensure(t.Context(), js, store.Layout{LogSize: logSize}))
	assert.NoError(t, store.CheckHealth(t.Context(), js))
	_, err = js.Stream(t.Context(), api.StreamText)
	assert.ErrorIs(t, err, jetstream.ErrStreamNotFound)
}
