package fleet

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/muster-fleet/muster/internal/backend/maas"
	"github.com/muster-fleet/muster/internal/process/panics"
)

const (
	// queriesAtOnce is how many of a region's four processes one kind of reading may occupy.
	queriesAtOnce = 2
	// trustedRounds is for how many reconciles a record serves a waiting try without being read again.
	trustedRounds = 10
	// firstPause follows a failure, and doubles with each further one up to maxPause.
	firstPause = 5 * time.Second
	maxPause   = 30 * time.Second
)

// Pace says how often MAAS is asked. Zero stands for the default.
type Pace struct {
	// Events paces the query for events, which costs MAAS about 20 ms.
	Events time.Duration
	// Reconcile paces the search, among the machines that runs wait for, for a change that left no event.
	Reconcile time.Duration
	// List paces the list of the whole fleet, which alone shows a machine that was deleted, or added as New.
	List time.Duration
}

func (p Pace) orDefaults() Pace {
	return Pace{cmp.Or(p.Events, 3*time.Second), cmp.Or(p.Reconcile, 30*time.Second), cmp.Or(p.List, 15*time.Minute)}
}

// Watch follows MAAS until ctx ends. It starts by publishing the status of every machine.
func (f *Fleet) Watch(ctx context.Context) error {
	f.mu.Lock()
	clear(f.told) // events that were still queued were dropped with the last lease
	f.mu.Unlock()
	var running sync.WaitGroup
	defer running.Wait()
	running.Go(func() { f.urgent.serve(ctx, f.readNamed) })
	running.Go(func() { f.domainReads.serve(ctx, f.readDomains) })
	for range queriesAtOnce {
		running.Go(func() { f.looks.serve(ctx, f.readNamed) })
	}

	// The feed is opened before the fleet is listed, so that no change falls between the two.
	feed := &feed{client: f.client, clock: f.worker.Clock()}
	events := func(ctx context.Context) error { return feed.poll(ctx, f.followHints) }
	_ = panics.Catch(ctx, func() error { return events(ctx) }) // the loop below tries again, and says what is wrong
	running.Go(func() { f.repeat(ctx, "follow MAAS's events", f.pace.Events, events) })
	running.Go(func() { f.repeat(ctx, "check on the awaited machines", f.pace.Reconcile, f.reconcile) })
	f.repeat(ctx, "list the machines", f.pace.List, f.list)
	return nil
}

func (f *Fleet) readNamed(ctx context.Context, hostnames []string) error {
	return f.learn(hostnames, func() ([]maas.Machine, error) { return f.client.MachinesNamed(ctx, hostnames...) })
}

// followHints reads the machines of which an event says anything else than what is known.
func (f *Fleet) followHints(ctx context.Context, events []maas.Event) error {
	changed := map[string]bool{}
	f.mu.Lock()
	for _, e := range events {
		known := f.entries[f.hostnames[e.SystemID]]
		if status, ok := named(e); !ok || !known.exists || status != known.machine.Status {
			changed[e.SystemID] = true
		}
	}
	f.mu.Unlock()
	var queries errgroup.Group
	queries.SetLimit(queriesAtOnce)
	for ids := range slices.Chunk(slices.Sorted(maps.Keys(changed)), maas.MaxPerQuery) {
		queries.Go(func() error {
			read := func() ([]maas.Machine, error) { return f.client.MachinesByID(ctx, ids...) }
			return panics.Catch(ctx, func() error { return f.learn(nil, read) })
		})
	}
	return queries.Wait()
}

// reconcile asks which of the awaited machines no longer have the status that is known.
func (f *Fleet) reconcile(ctx context.Context) error {
	byStatus := map[maas.Status][]string{}
	for _, target := range f.worker.Targets() {
		if e := f.entry(target); e.exists && e.machine.Status.Known() {
			byStatus[e.machine.Status] = append(byStatus[e.machine.Status], e.machine.SystemID)
		}
	}
	for status, all := range byStatus {
		for ids := range slices.Chunk(all, maas.MaxPerQuery) {
			err := f.learn(nil, func() ([]maas.Machine, error) { return f.client.MachinesNotInStatus(ctx, status, ids...) })
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// list reads the whole fleet. While MAAS is down that is an error, and so is soon tried again. A list that fails though
// MAAS answers may be too much for it: that waits for its next turn, and holds nobody up.
func (f *Fleet) list(ctx context.Context) error {
	f.mu.Lock()
	f.forgetAbsent(f.worker.Targets())
	expected := slices.Collect(maps.Keys(f.entries))
	f.mu.Unlock()
	all := func() ([]maas.Machine, error) { return f.client.Machines(ctx, maas.Selection{}) }
	if _, err := f.client.WhoAmI(ctx); err != nil {
		return err
	}
	if err := f.learn(expected, all); err != nil {
		if _, down := f.client.WhoAmI(ctx); down != nil {
			return err
		}
		f.worker.Log().Warn().Err(err).Msg("cannot list the whole fleet")
	}
	select {
	case <-f.listed:
	default:
		close(f.listed)
	}
	return nil
}

// repeat runs a step every so often, and after a failure with pauses that grow. It leaves MAAS in peace for at least
// half of each interval, and logs the start and the end of a series of failures.
func (f *Fleet) repeat(ctx context.Context, what string, every time.Duration, step func(context.Context) error) {
	clock := f.worker.Clock()
	var backoff time.Duration
	for {
		began := clock.Now()
		err := panics.Catch(ctx, func() error { return step(ctx) })
		pause := max(every-clock.Since(began), every/2)
		switch {
		case ctx.Err() != nil:
			return
		case err != nil:
			if backoff == 0 {
				f.worker.Log().Warn().Err(err).Msgf("cannot %s; trying again", what)
			}
			backoff = min(max(2*backoff, firstPause), maxPause)
			pause = backoff
		case backoff > 0:
			backoff = 0
			f.worker.Log().Info().Msgf("can %s again", what)
		}
		timer := clock.NewTimer(pause)
		select {
		case <-timer.Chan():
		case <-ctx.Done():
			timer.Stop()
			return
		}
	}
}
