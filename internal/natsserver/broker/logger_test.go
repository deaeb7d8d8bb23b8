package broker_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/natsserver/access"
	"github.com/muster-fleet/muster/internal/natsserver/broker"
)

func TestAFailedWriteIsPassedOnAndNoClientCanFakeOne(t *testing.T) {
	dir, failed := t.TempDir(), make(chan error, 10)
	tell := func(err error) { failed <- err }
	server, err := broker.Start(broker.Config{Dir: dir, Listen: "127.0.0.1:0", OnWriteError: tell})
	require.NoError(t, err)
	defer server.Stop()
	_, err = nats.Connect(server.Address(), nats.UserInfo("Filestore [S] Critical write error: a name", "wrong"))
	require.ErrorIs(t, err, nats.ErrAuthorization)

	conn, err := server.Connect(access.Admin)
	require.NoError(t, err)
	defer conn.Close()
	js, _ := jetstream.New(conn)
	_, err = js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "S", MaxBytes: 100_000})
	require.NoError(t, err)
	// Put a directory where NATS will create its next block file, so that the write fails.
	require.NoError(t, os.Mkdir(filepath.Join(broker.StreamDir(dir, "S"), "msgs", "2.blk"), 0o700))
	for range 3 {
		require.NoError(t, conn.Publish("S", make([]byte, 20_000)))
	}
	assert.Contains(t, (<-failed).Error(), "2.blk: is a directory")
}
