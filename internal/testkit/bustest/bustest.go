// Package bustest gives a test a real bus, and stands in for the coordinator so that a worker can be tested alone.
package bustest

import (
	"context"
	"encoding/json"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/jonboulle/clockwork"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/rs/zerolog"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/natsserver/access"
	"github.com/muster-fleet/muster/internal/natsserver/broker"
	"github.com/muster-fleet/muster/internal/process/simclock"
	"github.com/muster-fleet/muster/internal/wire/store"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/worker"
)

// waitTimeout limits every wait, in real time.
const waitTimeout = 3 * time.Minute

// Bus is an embedded NATS server with muster's streams. It stops when its test ends.
type Bus struct {
	Conn *nats.Conn
	JS   jetstream.JetStream
	// Clock is a simulated clock, on which long timeouts pass quickly. A test against a real backend must replace it with
	// the real clock before first use.
	Clock clockwork.Clock
	// Log prints warnings with the test's output, and everything if MUSTER_TEST_LOG is set.
	Log zerolog.Logger

	t      testing.TB
	server *broker.Broker
	read   map[string]uint64 // by subject: the sequence of the last event that Fact returned
}

// Start starts a bus, which has the fixed users and the given named users.
func Start(t testing.TB, named ...access.Named) *Bus {
	t.Helper()
	level := zerolog.WarnLevel
	if os.Getenv("MUSTER_TEST_LOG") != "" {
		level = zerolog.DebugLevel
	}
	b := &Bus{t: t, Clock: simclock.Start(t.Context()), read: map[string]uint64{}}
	b.Log = zerolog.New(zerolog.NewTestWriter(t)).Level(level)
	server, err := broker.Start(broker.Config{Dir: t.TempDir(), Named: named})
	require.NoError(t, err)
	t.Cleanup(server.Stop)
	b.server = server
	b.Conn = b.As(access.Admin)
	b.JS, err = jetstream.New(b.Conn)
	require.NoError(t, err)
	require.NoError(t, store.Ensure(t.Context(), b.JS, store.Layout{Memory: true}))
	return b
}

// As connects as one of the fixed users, such as access.CI, or as a named user that was given to Start.
func (b *Bus) As(user string) *nats.Conn {
	b.t.Helper()
	conn, err := b.server.Connect(user)
	require.NoError(b.t, err)
	b.t.Cleanup(conn.Close)
	return conn
}

// Worker returns the configuration of a worker on this bus.
func (b *Bus) Worker() worker.Config { return worker.Config{Conn: b.Conn, Clock: b.Clock, Log: b.Log} }

// Go runs a service until the test ends, or until stop is called. The service must return nil.
func (b *Bus) Go(run func(context.Context) error) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { assert.NoError(b.t, run(ctx)) })
	stop = func() {
		cancel()
		running.Wait()
	}
	b.t.Cleanup(stop)
	return stop
}

// Fact returns the next event on muster.event.<noun>.<what>.<name>, and waits for it if needed. Each call returns a
// later event than the call before.
func (b *Bus) Fact(noun, what, name string) api.Fact {
	b.t.Helper()
	subject := api.EventSubject(noun, what, name)
	var fact api.Fact
	fact, b.read[subject] = Await(b, subject, b.read[subject], func(api.Fact) bool { return true })
	return fact
}

// Await waits for an event on subject whose data matches, and returns its data and sequence. Only events with a sequence
// greater than after are considered.
func Await[Data any](b *Bus, subject string, after uint64, matches func(Data) bool) (data Data, sequence uint64) {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.t.Context(), waitTimeout)
	defer cancel()
	query := store.Query{Stream: api.StreamEvents, Subjects: subject, After: after}
	require.NoError(b.t, store.Follow(ctx, b.JS, query, func(m store.Message) error {
		var event api.Event[Data]
		if err := json.Unmarshal(m.Data, &event); err != nil || !matches(event.Data) {
			return err
		}
		data, sequence = event.Data, m.Sequence
		return store.ErrEnough
	}), "waiting for %s", subject)
	return data, sequence
}
