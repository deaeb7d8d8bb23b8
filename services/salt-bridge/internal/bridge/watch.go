package bridge

import (
	"context"
	"sync"
	"time"

	"github.com/muster-fleet/muster/internal/backend/salt"
	"github.com/muster-fleet/muster/internal/process/backoff"
	"github.com/muster-fleet/muster/internal/process/panics"
)

// After a failed request to Salt, the bridge retries with a backoff that grows from retryDelay to maxRetryDelay.
const (
	retryDelay    = time.Second
	maxRetryDelay = 30 * time.Second
)

// watch reads the master's event stream until ctx ends, and reconnects whenever the stream breaks.
func (b *bridge) watch(ctx context.Context) error {
	b.tracker.reset(ctx, b.w.Recall)
	delays := backoff.New(retryDelay, maxRetryDelay)
	for {
		began := b.w.Clock().Now()
		err := b.readEvents(ctx)
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if b.w.Clock().Since(began) > maxRetryDelay {
			delays.Reset()
		}
		b.w.ReportContact("", err)
		b.w.Log().Warn().Err(err).Msg("cannot read Salt's event stream; reconnecting")
		b.sleep(ctx, delays.Next())
	}
}

// readEvents opens the event stream, and handles its events until it breaks.
func (b *bridge) readEvents(ctx context.Context) error {
	var background sync.WaitGroup
	defer background.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	// The event handlers must not block, so they query the master in the background, with retries. They can discard the
	// results, because listKeys and ping update the tracker.
	queryInBackground := func(query func() error) {
		background.Go(func() {
			delays := backoff.New(retryDelay, maxRetryDelay)
			for ctx.Err() == nil {
				if err := panics.Catch(ctx, query); err == nil {
					return
				}
				b.sleep(ctx, delays.Next())
			}
		})
	}
	opened := func() {
		b.wakeAll()
		queryInBackground(func() error { return b.resync(ctx) })
		background.Go(func() { b.heartbeat(ctx) })
	}
	return b.client.Events(ctx, opened, func(e salt.Event) {
		switch e.Kind {
		case salt.KeyAccepted:
			b.tracker.accepted(e.Minion, b.tracker.now())
		case salt.KeyPending, salt.KeyDenied:
			// Salt repeats these events until the key is accepted, so ignore an event that tells us nothing new.
			if key := b.tracker.lastListed(e.Minion); key.Denied || (key.Pending && e.Kind == salt.KeyPending) {
				return
			}
		case salt.KeyRemoved:
			// The event does not say which of the minion's keys was removed, so list the keys again.
			queryInBackground(func() error { _, err := b.keys.Ask(ctx); return err })
		case salt.MinionStarted:
			b.tracker.started(e.Minion)
			queryInBackground(func() error { _, err := b.pings.Ask(ctx, e.Minion); return err })
		case salt.JobReturned:
			awaited := b.inbox.deliver(e)
			if !awaited {
				return
			}
		case salt.CustomEvent:
			b.relayClassification(e)
			return
		}
		b.w.Wake(e.Minion)
	})
}

// resync lists the keys and pings the accepted minions, to catch up on the events that were missed while the stream was
// down.
func (b *bridge) resync(ctx context.Context) error {
	keys, err := b.keys.Ask(ctx)
	if ids := acceptedIDs(keys); len(ids) > 0 {
		_, err = b.pings.Ask(ctx, ids...)
	}
	if err != nil && ctx.Err() == nil {
		b.w.Log().Warn().Err(err).Msg("cannot list the keys and ping the minions; retrying")
	}
	if ctx.Err() == nil {
		b.w.ReportContact("", err)
	}
	return err
}

// heartbeat lists the keys periodically. Each request makes the master send an event, which keeps Client.Events from
// treating a quiet stream as broken. The listing also detects key files that were added or removed by hand, for which
// Salt sends no event.
func (b *bridge) heartbeat(ctx context.Context) {
	failing := false
	for {
		select {
		case <-time.After(b.client.Timeout()):
			// If the master stays down, the stream times out and watch reconnects.
			if failing {
				failing = b.resync(ctx) != nil
			} else if _, err := b.keys.Ask(ctx); err != nil && ctx.Err() == nil {
				failing = true
				b.w.ReportContact("", err)
			}
		case <-ctx.Done():
			return
		}
	}
}

// listKeys lists the master's keys and updates the tracker.
func (b *bridge) listKeys(ctx context.Context, _ ...string) (map[string]salt.Key, error) {
	at := b.tracker.now()
	keys, err := b.client.Keys(ctx)
	if err == nil {
		b.tracker.listed(keys, at)
	}
	return keys, err
}

// ping pings the minions and updates the tracker.
func (b *bridge) ping(ctx context.Context, ids ...string) (salt.Answers[bool], error) {
	at := b.tracker.now()
	answered, err := b.client.Ping(ctx, ids...)
	if err == nil {
		b.tracker.pinged(ids, answered.Values, at)
	}
	return answered, err
}
