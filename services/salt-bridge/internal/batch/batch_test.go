package batch_test

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/jonboulle/clockwork"
	"github.com/stretchr/testify/assert"

	"github.com/muster-fleet/muster/services/salt-bridge/internal/batch"
)

func TestLaterQuestionsShareTheNextFetchAndOvertakeASlowOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began, fetched := time.Now(), make(chan []string, 3)
		q := batch.New(clockwork.NewRealClock(), time.Second, func(ctx context.Context, names []string) (map[string]int, error) {
			if fetched <- names; names[0] == "slow" {
				<-ctx.Done()
			}
			return map[string]int{"a": len(names)}, ctx.Err()
		})
		ctx, cancel := context.WithCancel(t.Context())
		var background, askers sync.WaitGroup
		background.Go(func() { assert.ErrorIs(t, q.Run(ctx), context.Canceled) })
		background.Go(func() {
			_, err := q.Ask(ctx, "slow")
			assert.ErrorIs(t, err, context.Canceled)
		})
		assert.Equal(t, []string{"slow"}, <-fetched)

		for _, name := range []string{"b", "a", "b"} {
			askers.Go(func() {
				answers, err := q.Ask(ctx, name)
				assert.NoError(t, err)
				assert.Equal(t, map[string]int{"a": 2}, answers)
			})
		}
		askers.Wait()
		assert.Equal(t, []string{"a", "b"}, <-fetched)
		assert.Empty(t, fetched)
		assert.Equal(t, time.Second, time.Since(began))
		cancel()
		background.Wait()
	})
}
