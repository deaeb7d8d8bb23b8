package broker_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/natsserver/access"
	"github.com/muster-fleet/muster/internal/natsserver/broker"
	"github.com/muster-fleet/muster/internal/wire/store"
	"github.com/muster-fleet/muster/pkg/api"
)

func startWith(t *testing.T, named ...access.Named) (_ *broker.Broker, connect func(user string) *nats.Conn) {
	server, err := broker.Start(broker.Config{Dir: t.TempDir(), Listen: "127.0.0.1:0", Named: named})
	require.NoError(t, err)
	t.Cleanup(server.Stop)
	return server, func(user string) *nats.Conn {
		conn, err := nats.Connect(server.URL(user), nats.NoReconnect(), nats.Timeout(time.Minute))
		require.NoError(t, err)
		t.Cleanup(conn.Close)
		return conn
	}
}

func TestARemovedUserIsLockedOutForGood(t *testing.T) {
	t.Parallel()
	server, connect := startWith(t, access.Named{Name: "alice", Role: access.Operator, ID: "first"})
	old, conns := server.URL("alice"), []*nats.Conn{connect("alice"), connect("alice")}
	require.NoError(t, server.SetNamed([]access.Named{{Name: "alice", Role: access.Viewer, ID: "second"}}))
	for _, conn := range conns {
		assert.Error(t, conn.FlushTimeout(time.Minute))
	}
	for _, url := range []string{old, "nats://" + server.Address(), "nats://nobody:@" + server.Address()} {
		_, err := nats.Connect(url, nats.Timeout(time.Minute))
		assert.ErrorIs(t, err, nats.ErrAuthorization)
	}

	viewer := connect("alice")
	viewer.SetErrorHandler(func(*nats.Conn, *nats.Subscription, error) {})
	require.NoError(t, viewer.Publish(api.CommandCancel, nil))
	require.NoError(t, viewer.FlushTimeout(time.Minute))
	assert.ErrorIs(t, viewer.LastError(), nats.ErrPermissionViolation)

	require.Error(t, server.SetNamed([]access.Named{{Name: "admin", Role: access.Viewer}}))
	assert.NoError(t, viewer.FlushTimeout(time.Minute), "a list that is refused changes nothing")
}

func TestOtherUsersLoseNothingWhileUsersChange(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	alice := access.Named{Name: "alice", Role: access.Operator}
	server, connect := startWith(t, alice)
	coordinator, user := connect(access.Coordinator), connect("alice")
	js, _ := jetstream.New(coordinator)
	require.NoError(t, store.Ensure(ctx, js, store.Layout{Memory: true}))
	waits, err := coordinator.SubscribeSync(api.SubjectRunWait)
	require.NoError(t, err)
	require.NoError(t, coordinator.FlushWithContext(ctx))
	answers, err := user.SubscribeSync(user.NewInbox())
	require.NoError(t, err)
	require.NoError(t, user.PublishRequest(api.SubjectRunWait, answers.Subject, nil))
	wait, err := waits.NextMsgWithContext(ctx)
	require.NoError(t, err)
	events, err := user.SubscribeSync("muster.event.>")
	require.NoError(t, err)

	changed := make(chan error, 1)
	go func() {
		var err error
		for i := 0; i < 20 && err == nil; i++ {
			err = server.SetNamed([]access.Named{alice, {Name: "bob", Role: access.CI, ID: fmt.Sprint(i)}})
		}
		changed <- err
	}()
	for len(changed) == 0 {
		// A plain request is not repeated if it finds no responder.
		_, err := user.RequestWithContext(ctx, "muster.event.custom.go.a", nil)
		require.NoError(t, err)
		_, err = events.NextMsgWithContext(ctx)
		require.NoError(t, err)
	}
	require.NoError(t, <-changed)
	require.NoError(t, wait.Respond(nil))
	_, err = answers.NextMsgWithContext(ctx)
	assert.NoError(t, err, "a request that was open all the time is answered")
}
