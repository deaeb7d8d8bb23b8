package bridge

import (
	"context"
	"sync"
	"time"

	"github.com/muster-fleet/muster/internal/salt"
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
			for pause := askAgain; ctx.Err() == nil && ask() != nil; pause = min(2*pause, askAgainMax) {
				b.sleep(ctx, pause)
			}
		})
	}
	opened := func() {
		for _, target := range b.w.Targets() {
			b.w.Wake(target)
		}
		errand(func() error { return b.survey(ctx) })
	}
	return b.client.Events(ctx, opened, func(e salt.Event) {
		switch e.Kind {
		case salt.KeyAccepted:
			b.fleet.accepted(e.Minion, b.fleet.now())
		case salt.KeyRemoved: // the event does not say which of the minion's keys
			errand(func() error { _, err := b.keys.Ask(ctx); return err })
		case salt.MinionStarted:
			b.fleet.started(e.Minion)
			errand(func() error { _, err := b.pings.Ask(ctx, e.Minion); return err })
		case salt.JobReturned:
			if !b.inbox.deliver(e) {
				return
			}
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

func (b *bridge) listKeys(ctx context.Context, _ []string) (map[string]salt.Key, error) {
	at := b.fleet.now()
	keys, err := b.client.Keys(ctx)
	if err == nil {
		b.fleet.listed(keys, at)
	}
	return keys, err
}

func (b *bridge) ping(ctx context.Context, ids []string) (map[string]bool, error) {
	at := b.fleet.now()
	answered, err := b.client.Ping(ctx, ids)
	if err == nil {
		b.fleet.pinged(ids, answered, at)
	}
	return answered, err
}

func (b *bridge) sleep(ctx context.Context, d time.Duration) {
	select {
	case <-b.w.Clock().After(d):
	case <-ctx.Done():
	}
}
