package bridge

import (
	"context"
	"sync"
	"time"

	"github.com/muster-fleet/muster/internal/backend/salt"
	"github.com/muster-fleet/muster/internal/process/panics"
)

// The pause after Salt could not be asked doubles from the first of these to the second.
const (
	askAgain    = time.Second
	askAgainMax = 30 * time.Second
)

// watch follows the master's events until ctx ends, and opens the stream again whenever it breaks.
func (b *bridge) watch(ctx context.Context) error {
	b.fleet.reset()
	for pause := askAgain; ; pause = min(2*pause, askAgainMax) {
		began := b.w.Clock().Now()
		err := b.follow(ctx)
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if b.w.Clock().Since(began) > askAgainMax {
			pause = askAgain
		}
		b.w.Log().Warn().Err(err).Msg("no events from Salt; connecting again")
		b.sleep(ctx, pause)
	}
}

// follow serves one connection to the event stream.
func (b *bridge) follow(ctx context.Context) error {
	var errands sync.WaitGroup
	defer errands.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	// An errand is a question that an event raises. Its answer reaches the fleet on the way.
	errand := func(ask func() error) {
		errands.Go(func() {
			for pause := askAgain; ctx.Err() == nil && panics.Catch(ctx, ask) != nil; pause = min(2*pause, askAgainMax) {
				b.sleep(ctx, pause)
			}
		})
	}
	opened := func() {
		b.wakeAll()
		errand(func() error { return b.survey(ctx) })
		errands.Go(func() { b.heartbeat(ctx) })
	}
	return b.client.Events(ctx, opened, func(e salt.Event) {
		switch e.Kind {
		case salt.KeyAccepted:
			b.fleet.accepted(e.Minion, b.fleet.now())
		case salt.KeyPending, salt.KeyDenied: // a minion repeats these until it gets in
			if key := b.fleet.lastListed(e.Minion); key.Denied || (key.Pending && e.Kind == salt.KeyPending) {
				return
			}
		case salt.KeyRemoved: // the event does not say which of the minion's keys
			errand(func() error { _, err := b.keys.Ask(ctx); return err })
		case salt.MinionStarted:
			b.fleet.started(e.Minion)
			errand(func() error { _, err := b.pings.Ask(ctx, e.Minion); return err })
		case salt.JobReturned:
			if !b.inbox.deliver(e) {
				return
			}
		case salt.MinionSpoke:
			b.relay(e)
			return
		}
		b.w.Wake(e.Minion)
	})
}

// survey catches up on what happened while there was no stream.
func (b *bridge) survey(ctx context.Context) error {
	keys, err := b.keys.Ask(ctx)
	if ids := acceptedIDs(keys); len(ids) > 0 {
		_, err = b.pings.Ask(ctx, ids...)
	}
	if err != nil && ctx.Err() == nil {
		b.w.Log().Warn().Err(err).Msg("cannot survey the minions; asking again")
	}
	return err
}

// heartbeat gives the stream something to carry, by which it is known to work. It also finds the keys that were put
// in place or taken away by hand, which cause no event.
func (b *bridge) heartbeat(ctx context.Context) {
	for {
		select {
		case <-time.After(b.client.Patience()):
			_, _ = b.keys.Ask(ctx) // if the master stays away, the stream falls silent and is opened again
		case <-ctx.Done():
			return
		}
	}
}

func (b *bridge) listKeys(ctx context.Context, _ ...string) (map[string]salt.Key, error) {
	at := b.fleet.now()
	keys, err := b.client.Keys(ctx)
	if err == nil {
		b.fleet.listed(keys, at)
	}
	return keys, err
}

func (b *bridge) ping(ctx context.Context, ids ...string) (salt.Answers[bool], error) {
	at := b.fleet.now()
	answered, err := b.client.Ping(ctx, ids...)
	if err == nil {
		b.fleet.pinged(ids, answered.Values, at)
	}
	return answered, err
}
