package backoff_test

import (
	"context"
	"testing"
	"time"

	"github.com/jonboulle/clockwork"
	"github.com/stretchr/testify/assert"

	"github.com/muster-fleet/muster/internal/process/backoff"
)

func TestDelaysDoubleUpToTheLimit(t *testing.T) {
	b := backoff.New(time.Second, 5*time.Second)
	for _, seconds := range []time.Duration{1, 2, 4, 5, 5} {
		assert.Equal(t, seconds*time.Second, b.Next())
	}
	b.Reset()
	assert.Equal(t, time.Second, b.Next())
}

func TestAWaitEndsWithItsContext(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	assert.ErrorIs(t, backoff.New(time.Hour, time.Hour).Wait(ctx, clockwork.NewFakeClock()), context.Canceled)
}
