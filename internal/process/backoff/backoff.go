// Package backoff paces the retries of a call that keeps failing.
package backoff

import (
	"context"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/jonboulle/clockwork"
)

// Backoff gives delays that double up to a limit. They have no jitter, so two simulated runs with the same seed behave
// identically.
type Backoff struct{ delays backoff.ExponentialBackOff }

// New returns a Backoff whose delays start at first and grow to limit.
func New(first, limit time.Duration) *Backoff {
	return &Backoff{backoff.ExponentialBackOff{InitialInterval: first, MaxInterval: limit, Multiplier: 2}}
}

// Next returns the delay before the next attempt.
func (b *Backoff) Next() time.Duration { return b.delays.NextBackOff() }

// Reset starts again from the first delay. Call it after a success.
func (b *Backoff) Reset() { b.delays.Reset() }

// Wait sleeps for the next delay. If ctx ends first, Wait returns its error.
func (b *Backoff) Wait(ctx context.Context, clock clockwork.Clock) error {
	timer := clock.NewTimer(b.Next())
	defer timer.Stop()
	select {
	case <-timer.Chan():
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
