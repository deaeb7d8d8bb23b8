package store_test

import (
	"context"
	"fmt"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/muster-fleet/muster/services"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/rs/zerolog"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/natsserver/access"
	"github.com/muster-fleet/muster/internal/natsserver/broker"
	"github.com/muster-fleet/muster/internal/wire/lease"
	"github.com/muster-fleet/muster/internal/wire/servers"
	"github.com/muster-fleet/muster/internal/wire/store"
	"github.com/muster-fleet/muster/pkg/api"
)

// everyUser starts a server, and returns a JetStream client for each NATS user.
func everyUser(t *testing.T) map[string]jetstream.JetStream {
	server, err := broker.Start(broker.Config{Workers: services.Catalog(), Dir: t.TempDir()})
	require.NoError(t, err)
	t.Cleanup(server.Stop)
	users := map[string]jetstream.JetStream{}
	for _, user := range access.Names(services.Catalog()) {
		conn, err := server.Connect(user)
		require.NoError(t, err)
		t.Cleanup(conn.Close)
		users[user], _ = jetstream.New(conn)
	}
	return users
}

// allFind asserts that every user's health check returns an error containing want, or no error if want is empty. The
// coordinator checks first, because the other users learn of some problems only from its check.
func allFind(t *testing.T, users map[string]jetstream.JetStream, want string) {
	t.Helper()
	for _, user := range append([]string{access.Coordinator}, access.Names(services.Catalog())...) {
		if err := store.CheckHealth(t.Context(), users[user]); want == "" {
			assert.NoError(t, err, user)
		} else {
			assert.ErrorContains(t, err, want, user)
		}
		assert.NoError(t, users[user].Conn().LastError(), user)
	}
}

func TestEveryUserCanCheckTheHealthOfTheBus(t *testing.T) {
	users := everyUser(t)
	js := users[access.Coordinator]
	allFind(t, users, "not set up")
	require.NoError(t, store.Ensure(t.Context(), js, store.Layout{}))
	write(t, js, "a1")
	allFind(t, users, "")
	assert.Equal(t, "a1", read(t, js, store.Query{}), "a check neither stores nor removes anything")

	require.NoError(t, store.ReportDamage(t.Context(), js, store.ShortLog(1, 2)))
	allFind(t, users, "the store is damaged")
	assert.ErrorIs(t, store.CheckHealth(t.Context(), js), &api.Error{Code: api.CodeStoreDamaged})

	js.Conn().Close()
	assert.ErrorContains(t, store.CheckHealth(t.Context(), js), "not connected")
}

func TestAWrongSettingIsNamedUntilItIsPutRight(t *testing.T) {
	users := everyUser(t)
	js := users[access.Coordinator]
	require.NoError(t, store.Ensure(t.Context(), js, store.Layout{Memory: true}))
	for _, c := range []struct {
		stream, want string
		change       func(*jetstream.StreamConfig)
	}{
		{api.StreamLog, "has atomic publish off", func(c *jetstream.StreamConfig) { c.AllowAtomicPublish = false }},
		{api.StreamLog, "has an age limit", func(c *jetstream.StreamConfig) { c.MaxAge = time.Hour }},
		{api.StreamLog, "discards old messages", func(c *jetstream.StreamConfig) { c.Discard = jetstream.DiscardOld }},
		{api.StreamLog, "discards old messages", func(c *jetstream.StreamConfig) { c.MaxMsgsPerSubject = 5 }},
		{api.StreamEvents, "has atomic publish off", func(c *jetstream.StreamConfig) { c.AllowAtomicPublish = false }},
		{api.StreamCommands, "acknowledges no writes", func(c *jetstream.StreamConfig) { c.NoAck = true }},
		{"KV_" + lease.Bucket, "has no age limit", func(c *jetstream.StreamConfig) { c.MaxAge = 0 }},
	} {
		stream, err := js.Stream(t.Context(), c.stream)
		require.NoError(t, err)
		cfg := stream.CachedInfo().Config
		c.change(&cfg)
		_, err = js.UpdateStream(t.Context(), cfg)
		require.NoError(t, err)
		allFind(t, users, c.stream+" "+c.want)
		require.NoError(t, store.Ensure(t.Context(), js, store.Layout{Memory: true}))
		allFind(t, users, "")
	}
}

func TestACoordinatorTrustsNoNoteOfAFault(t *testing.T) {
	users := everyUser(t)
	require.NoError(t, store.Ensure(t.Context(), users[access.Coordinator], store.Layout{Memory: true}))
	_, err := users[access.Viewer].CreateConsumer(t.Context(), api.StreamLog,
		jetstream.ConsumerConfig{Name: "muster-fault", Description: "stale"})
	require.NoError(t, err)
	require.ErrorContains(t, store.CheckHealth(t.Context(), users[access.CI]), "stale")
	allFind(t, users, "")
}

// greeter returns a connection to a fake NATS server that announces the given version and maximum payload. The server only
// sends its INFO line and answers the first ping.
func greeter(t *testing.T, version string, payload int) *nats.Conn {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer listener.Close()
	go func() {
		if client, err := listener.Accept(); err == nil {
			defer client.Close()
			_, _ = fmt.Fprintf(client, "INFO {\"version\": %q, \"max_payload\": %d}\r\nPONG\r\n", version, payload)
			<-t.Context().Done()
		}
	}()
	conn, err := nats.Connect(listener.Addr().String())
	require.NoError(t, err)
	t.Cleanup(conn.Close)
	return conn
}

func TestAServerThatMusterCannotUseIsRefused(t *testing.T) {
	for _, version := range []string{"2.12.0", "2.15.3-RC.1", "3.0.0"} {
		assert.NoError(t, servers.Check(greeter(t, version, 1<<20)))
	}
	for want, conn := range map[string]*nats.Conn{
		"NATS 2.11.9 is too old":       greeter(t, "2.11.9", 1<<20),
		"NATS 2.9.25 is too old":       greeter(t, "2.9.25", 1<<20),
		"max_payload is 1048575 bytes": greeter(t, "2.15.3", 1<<20-1),
	} {
		js, _ := jetstream.New(conn)
		assert.ErrorContains(t, store.CheckHealth(t.Context(), js), want)

		// A service logs the same problem and waits, without creating any stream or bucket.
		var said strings.Builder
		ctx, stop := context.WithCancel(t.Context())
		log := zerolog.New(&said).Hook(zerolog.HookFunc(func(*zerolog.Event, zerolog.Level, string) { stop() }))
		lease.Hold(ctx, js, lease.Claim{Name: "coordinator", Log: log}, nil)
		assert.Contains(t, said.String(), want)
	}
}

func TestALostRequestIsGivenUpLongBeforeTheCallersDeadline(t *testing.T) {
	t.Parallel()
	conn := everyUser(t)[access.Admin].Conn()
	_, err := conn.SubscribeSync("lost.>")
	require.NoError(t, err)
	js, _ := jetstream.NewWithAPIPrefix(conn, "lost")
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	var all sync.WaitGroup
	for _, ask := range []func() error{
		func() error { return store.CheckIntact(ctx, js) },
		func() error { return store.Read(ctx, js, store.Query{Stream: api.StreamLog}, nil) },
		func() error { return store.Follow(ctx, js, store.Query{Stream: api.StreamLog}, nil) },
	} {
		all.Go(func() { assert.ErrorIs(t, ask(), context.DeadlineExceeded) })
	}
	all.Wait()
	assert.NoError(t, ctx.Err())
}
