package lease_test

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/natsserver/access"
	"github.com/muster-fleet/muster/internal/natsserver/broker"
	"github.com/muster-fleet/muster/internal/testkit/bustest"
	"github.com/muster-fleet/muster/internal/wire/lease"
	"github.com/muster-fleet/muster/internal/wire/store"
)

// term is one unbroken period of holding the lease.
type term struct {
	*lease.Lease
	ended <-chan struct{}
}

// bid competes for the lease until stop is called. Each time it gets the lease, it sends the term on won.
func bid(t *testing.T, js jetstream.JetStream, claim lease.Claim) (won <-chan term, stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	terms, done := make(chan term, 100), make(chan struct{})
	claim.Name = "job"
	go func() {
		defer close(done)
		lease.Hold(ctx, js, claim, func(ctx context.Context, l *lease.Lease) error {
			terms <- term{l, ctx.Done()}
			<-ctx.Done()
			return nil
		})
	}()
	stop = func() { cancel(); <-done }
	t.Cleanup(stop)
	return terms, stop
}

func TestHandOver(t *testing.T) {
	js := bustest.Start(t).JS
	require.NoError(t, store.Ensure(t.Context(), js, store.Layout{Memory: true, Lease: time.Hour}))
	first, stopFirst := bid(t, js, lease.Claim{})
	one := <-first
	second, stopSecond := bid(t, js, lease.Claim{})
	held, err := lease.Held(t.Context(), js, "job")
	require.NoError(t, err)
	assert.True(t, held && one.Valid())

	stopFirst()
	assert.True(t, (<-second).Valid(), "without waiting for the hour")
	assert.False(t, one.Valid())

	stopSecond()
	held, err = lease.Held(t.Context(), js, "job")
	require.NoError(t, err)
	assert.False(t, held)
}

func TestAHolderThatIsCutOffStopsBeforeTheNextBegins(t *testing.T) {
	const lifetime = 2 * time.Second
	server, err := broker.Start(broker.Config{Dir: t.TempDir()})
	require.NoError(t, err)
	t.Cleanup(server.Stop)
	connect := func() jetstream.JetStream {
		conn, err := server.Connect(access.Admin)
		require.NoError(t, err)
		t.Cleanup(conn.Close)
		js, err := jetstream.New(conn)
		require.NoError(t, err)
		return js
	}
	js, prepared := connect(), atomic.Int32{}
	first, _ := bid(t, js, lease.Claim{Prepare: func(ctx context.Context) error {
		prepared.Add(1)
		return store.Ensure(ctx, js, store.Layout{Memory: true, Lease: lifetime})
	}})
	one := <-first
	second, _ := bid(t, connect(), lease.Claim{})
	require.Never(t, func() bool { return len(second) > 0 || !one.Valid() }, lifetime*3/2, lifetime/10, "it is renewed")

	js.Conn().Close()
	<-second
	select {
	case <-one.ended:
	default:
		t.Error("there are two holders")
	}
	assert.EqualValues(t, 1, prepared.Load())
}

func TestWhoseKeyItIsDecides(t *testing.T) {
	const lifetime = 5 * time.Second
	js := bustest.Start(t).JS
	require.NoError(t, store.Ensure(t.Context(), js, store.Layout{Memory: true, Lease: lifetime}))
	kv, err := js.KeyValue(t.Context(), lease.Bucket)
	require.NoError(t, err)
	_, err = kv.PutString(t.Context(), "job", "me")
	require.NoError(t, err)
	began := time.Now()
	won, _ := bid(t, js, lease.Claim{Holder: "me"})
	mine := <-won

	_, err = kv.PutString(t.Context(), "job", "another")
	require.NoError(t, err)
	<-mine.ended
	assert.False(t, mine.Valid())
	assert.Less(t, time.Since(began), lifetime*4/5, "it neither waits for its own old key nor acts on under another's")
}
