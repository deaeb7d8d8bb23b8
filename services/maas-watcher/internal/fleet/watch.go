package fleet

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"
)

const (
	// eventsEvery paces the query for events, which costs MAAS about 20 ms.
	eventsEvery = 3 * time.Second
	// reconcileEvery paces the reading of the machines that runs wait for, in case a change left no event.
	reconcileEvery = 2 * time.Minute
	// listEvery paces the list of the whole fleet, which alone shows a machine that was deleted, or added as New.
	listEvery = 15 * time.Minute
	// firstPause follows a failure, and doubles with each further one up to maxPause.
	firstPause = 5 * time.Second
	maxPause   = 30 * time.Second
)

// Watch follows MAAS until ctx ends. It starts by publishing the status of every machine.
func (f *Fleet) Watch(ctx context.Context) error {
	f.begin(f.worker.Clock().Now())
	defer f.begin(time.Time{})
	var running sync.WaitGroup
	defer running.Wait()
	running.Go(func() { f.serve(ctx) })

	// The feed is opened before the fleet is listed, so that no change falls between the two.
	feed := &feed{client: f.client, clock: f.worker.Clock()}
	events := func(ctx context.Context) error { return feed.poll(ctx, f.refresh) }
	_ = events(ctx) // the loop below tries again, and says what is wrong
	running.Go(func() { f.repeat(ctx, "follow MAAS's events", eventsEvery, maxPause, events) })
	running.Go(func() { f.repeat(ctx, "read the awaited machines", reconcileEvery, maxPause, f.reconcile) })
	f.repeat(ctx, "list the machines", listEvery, listEvery, f.list)
	return nil
}

// begin forgets what was published, since events that were still queued are dropped with the lease.
func (f *Fleet) begin(at time.Time) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.since = at
	clear(f.told)
}

// serve sends the batched queries, one at a time.
func (f *Fleet) serve(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-f.asked:
		}
		f.mu.Lock()
		b := f.next
		f.next = newBatch()
		f.reads++
		read := f.reads
		f.mu.Unlock()
		hostnames := slices.Sorted(maps.Keys(b.hostnames))
		machines, err := f.client.MachinesNamed(ctx, hostnames...)
		if b.err = err; err == nil {
			f.note(read, hostnames, machines)
		}
		close(b.done)
	}
}

func (f *Fleet) reconcile(ctx context.Context) error {
	var hostnames []string
	for _, target := range f.worker.Targets() {
		hostnames = append(hostnames, f.spell(target))
	}
	return f.refresh(ctx, hostnames...)
}

func (f *Fleet) list(ctx context.Context) error {
	f.mu.Lock()
	f.reads++
	read, expected, first := f.reads, slices.Collect(maps.Keys(f.entries)), !isClosed(f.listed)
	f.mu.Unlock()
	machines, err := f.client.AllMachines(ctx)
	if err == nil {
		f.note(read, expected, machines)
	}
	if first && ctx.Err() == nil {
		close(f.listed)
	}
	return err
}

func isClosed(c chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// repeat runs a step every so often, and after a failure with pauses that grow up to a limit.
// It logs the start and the end of a series of failures.
func (f *Fleet) repeat(ctx context.Context, what string, every, limit time.Duration, step func(context.Context) error) {
	var backoff time.Duration
	for {
		err, pause := step(ctx), every
		switch {
		case ctx.Err() != nil:
			return
		case err != nil:
			if backoff == 0 {
				f.worker.Log().Warn().Err(err).Msgf("cannot %s; trying again", what)
			}
			backoff = min(max(2*backoff, firstPause), limit)
			pause = backoff
		case backoff > 0:
			backoff = 0
			f.worker.Log().Info().Msgf("can %s again", what)
		}
		timer := f.worker.Clock().NewTimer(pause)
		select {
		case <-timer.Chan():
		case <-ctx.Done():
			timer.Stop()
			return
		}
	}
}
