package batch_test

import (
	"context"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/jonboulle/clockwork"
	"github.com/stretchr/testify/assert"

	"github.com/muster-fleet/muster/internal/process/batch"
)

// echo answers with the request, which it also reports. It never answers the key "slow".
func echo(t *testing.T) (*batch.Keyed[string, string], chan string) {
	sent := make(chan string, 10)
	b := batch.NewKeyed(clockwork.NewRealClock(), func(ctx context.Context, key string, names []string) (string, error) {
		request := key + ":" + strings.Join(names, ",")
		if sent <- request; key == "slow" {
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
