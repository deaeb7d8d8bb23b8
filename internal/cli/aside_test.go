package cli_test

import (
	"github.com/nats-io/nats.go/jetstream"
	"github.com/rs/zerolog"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/access"
	"github.com/muster-fleet/muster/internal/local"
	"github.com/muster-fleet/muster/pkg/bus"
)

// appendToLog writes to the log of an embedded run that nothing drives, as its coordinator would.
func (u *user) appendToLog(id, subject, body string) {
	lock, _, err := local.Store(u.store(id)).Reach(u.t.Context())
	require.NoError(u.t, err)
	defer lock.Release()
	host, err := lock.Open("127.0.0.1:0", nil, zerolog.Nop())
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
