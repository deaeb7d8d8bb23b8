package batch_test

import (
	"context"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/jonboulle/clockwork"
	"github.com/stretchr/testify/assert"

	"github.com/muster-fleet/muster/internal/process/batch"
	"github.com/muster-fleet/muster/internal/process/panics"
)

// echo returns a batcher that answers each request with "key:names", and a channel that receives the same text. A request
// for the key "slow" hangs until it is cancelled.
func echo(t *testing.T) (*batch.Keyed[string, string], chan string) {
	sent := make(chan string, 10)
	b := batch.NewKeyed(clockwork.NewRealClock(), func(ctx context.Context, key string, names []string) (string, error) {
		request := key + ":" + strings.Join(names, ",")
		sent <- request
		if key == "slow" {
			<-ctx.Done()
		}
		return request, ctx.Err()
	})
	go func() { assert.ErrorIs(t, b.Run(t.Context()), context.Canceled) }()
	return b, sent
}

func TestLaterCallersShareTheNextRequestsAndOvertakeASlowOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, sent := echo(t)
		go func() {
			_, err := b.Ask(t.Context(), "slow", "a")
			assert.ErrorIs(t, err, context.Canceled)
		}()
		assert.Equal(t, "slow:a", <-sent)

		began := time.Now()
		var callers sync.WaitGroup
		for _, c := range [][3]string{{"x", "b", "x:a,b"}, {"x", "a", "x:a,b"}, {"y", "c", "y:c"}, {"x", "b", "x:a,b"}} {
			callers.Go(func() {
				answer, err := b.Ask(t.Context(), c[0], c[1])
				assert.NoError(t, err)
				assert.Equal(t, c[2], answer)
			})
		}
		callers.Wait()
		assert.Len(t, sent, 2)
		assert.Equal(t, time.Second, time.Since(began))
	})
}

func TestACallerThatGivesUpIsLeftOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, sent := echo(t)
		gone, cancel := context.WithCancel(t.Context())
		cancel()
		go func() {
			_, err := b.Ask(t.Context(), "x", "stays")
			assert.NoError(t, err)
		}()
		synctest.Wait()
		for _, c := range [][2]string{{"x", "goes"}, {"x", "stays"}, {"y", "goes"}} {
			_, err := b.Ask(gone, c[0], c[1])
			assert.ErrorIs(t, err, context.Canceled)
		}
		time.Sleep(time.Minute)
		assert.Equal(t, "x:stays", <-sent)
		assert.Empty(t, sent)
	})
}

func TestNoEmptyRoundDelaysALaterCaller(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, _ := echo(t)
		ask := func(key string) {
			began := time.Now()
			_, err := b.Ask(t.Context(), key)
			assert.NoError(t, err)
			assert.LessOrEqual(t, time.Since(began), 50*time.Millisecond)
		}
		go ask("x")
		synctest.Wait()
		ask("y")
		time.Sleep(1100 * time.Millisecond)
		ask("z")
	})
}

// slowEcho returns a batcher that answers each request after a second, with the request's names. A request for the name
// "panic" panics.
func slowEcho(opts ...batch.Option) batch.Query[string] {
	return batch.New(clockwork.NewRealClock(), func(ctx context.Context, names ...string) (string, error) {
		if slices.Contains(names, "panic") {
			panic("in a request")
		}
		time.Sleep(time.Second)
		return strings.Join(names, ","), ctx.Err()
	}, opts...)
}

func TestCallersCollectWhileRequestsAreInFlight(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := slowEcho(batch.NoDelay(), batch.MaxNames(2), batch.MaxInFlight(2))
		go func() { assert.ErrorIs(t, q.Run(t.Context()), context.Canceled) }()
		began := time.Now()
		var callers sync.WaitGroup
		for _, c := range []struct {
			names, request string
			seconds        time.Duration
		}{
			{"a", "a", 1}, {"b", "b", 1}, // sent at once
			{"a", "a,c", 2}, // the request for a is already in flight, so this caller waits for the next
			{"c", "a,c", 2}, {"d", "d,e", 2}, {"e", "d,e", 2},
			{"c", "a,c", 2}, // the request is full, but it already has c, so this caller can join
			{"x y z", "x,y,z", 3}, {"f", "f", 3},
		} {
			callers.Go(func() {
				answer, err := q.Ask(t.Context(), strings.Fields(c.names)...)
				assert.NoError(t, err)
				assert.Equal(t, c.request, answer)
				assert.Equal(t, c.seconds*time.Second, time.Since(began), c.request)
			})
			synctest.Wait()
		}
		callers.Wait()
	})
}

func TestNeitherAPanicNorARestartUsesUpASlot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := slowEcho(batch.NoDelay(), batch.MaxInFlight(1))
		first, stop := context.WithCancel(t.Context())
		go func() {
			assert.ErrorIs(t, q.Run(first), context.Canceled)
			assert.ErrorIs(t, q.Run(t.Context()), context.Canceled)
		}()
		_, err := q.Ask(t.Context(), "panic")
		assert.True(t, panics.Is(err))

		go func() {
			_, err := q.Ask(t.Context(), "interrupted")
			assert.ErrorIs(t, err, context.Canceled)
		}()
		synctest.Wait()
		time.AfterFunc(time.Millisecond, stop)
		answer, err := q.Ask(t.Context(), "queued")
		assert.NoError(t, err)
		assert.Equal(t, "queued", answer)
	})
}
