package servers_test

import (
	"fmt"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/wire/servers"
	"github.com/muster-fleet/muster/internal/wire/store"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/bus"
)

func start(t *testing.T, name string, change func(*server.Options)) *server.Server {
	options := &server.Options{
		ServerName: name, Host: "127.0.0.1", Port: server.RANDOM_PORT, NoSigs: true,
		JetStream: true, StoreDir: t.TempDir(), JetStreamMaxStore: 1 << 40,
	}
	change(options)
	s, err := server.NewServer(options)
	require.NoError(t, err)
	s.Start()
	t.Cleanup(func() {
		s.Shutdown()
		s.WaitForShutdown()
	})
	require.True(t, s.ReadyForConnections(time.Minute))
	return s
}

// working starts a standalone server, which stands in for the healthy majority of a cluster. The lab's chaos suite tests
// real partitions.
func working(t *testing.T) *server.Server { return start(t, "working", func(*server.Options) {}) }

// cutOff starts a cluster member whose only peer never answers.
func cutOff(t *testing.T, name string, jetStream bool) *server.Server {
	peer, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = peer.Close() })
	return start(t, name, func(o *server.Options) {
		o.JetStream, o.Cluster = jetStream, server.ClusterOpts{Name: "muster", Host: "127.0.0.1", Port: server.RANDOM_PORT}
		o.Routes = server.RoutesFromStr(fmt.Sprint("nats://", peer.Addr()))
	})
}

func urls(all ...*server.Server) string {
	var list []string
	for _, s := range all {
		list = append(list, s.ClientURL())
	}
	return strings.Join(list, ",")
}

func TestAConnectionLeavesServersThatCannotServe(t *testing.T) {
	t.Parallel()
	conn, err := bus.Connect(urls(cutOff(t, "cut", true), cutOff(t, "full", false), working(t)), "test", nats.DontRandomize())
	require.NoError(t, err)
	defer conn.Close()
	require.Eventually(t, func() bool { return conn.ConnectedServerName() == "working" }, 30*time.Second, 10*time.Millisecond)
	servers.Move(t.Context(), conn)
	assert.EqualValues(t, 2, conn.Stats().Reconnects)
}

func TestAConnectionStaysWhileNoServerIsBetter(t *testing.T) {
	t.Parallel()
	conn, err := bus.Connect(urls(cutOff(t, "a", true), cutOff(t, "b", true)), "test")
	require.NoError(t, err)
	defer conn.Close()
	servers.Move(t.Context(), conn)
	assert.Zero(t, conn.Stats().Reconnects)
}

func TestTheHealthCheckNamesTheFaultOfACluster(t *testing.T) {
	t.Parallel()
	cut, other, full, good, down := cutOff(t, "a", true), cutOff(t, "b", true), cutOff(t, "c", false), working(t), working(t)
	downURL := down.ClientURL()
	down.Shutdown()
	for want, list := range map[string]string{
		"^NATS server a is cut off from its peers":                   urls(cut, good),
		"^JetStream has stopped on NATS server c, .* disk is full":   urls(full, good),
		"no quorum: the servers that run are cut off":                urls(cut, other),
		"no quorum: NATS server 127.0.0.1:.* is down, .* server c, ": urls(cut, full) + "," + downURL,
	} {
		// A plain NATS connection stays on the first server in the list, even if that server is unhealthy.
		conn, err := nats.Connect(list, nats.DontRandomize())
		require.NoError(t, err)
		js, _ := jetstream.New(conn)
		err = store.CheckHealth(t.Context(), js)
		require.ErrorIs(t, err, &api.Error{Code: api.CodeUnavailable})
		assert.Regexp(t, want, err.Error())
		conn.Close()
	}
}
