package machines

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/muster-fleet/muster/internal/backend/maas"
	"github.com/muster-fleet/muster/internal/process/backoff"
	"github.com/muster-fleet/muster/internal/process/batch"
	"github.com/muster-fleet/muster/internal/process/panics"
)

const (
	// maxConcurrentQueries limits the concurrent queries of one kind. A MAAS region has only four server processes.
	maxConcurrentQueries = 2
	// cacheTTLIntervals is how long ReadCached uses a record, as a multiple of Intervals.Reconcile.
	cacheTTLIntervals = 10
	// After a failed poll, the delay starts at firstRetryDelay and doubles up to maxRetryDelay.
	firstRetryDelay = 5 * time.Second
	maxRetryDelay   = 30 * time.Second
)

// Intervals says how often the Tracker polls MAAS. A field that is zero gets its default.
type Intervals struct {
	// Events is the time between queries for new events. Each query takes MAAS about 20 ms.
	Events time.Duration
	// Reconcile is the time between checks of the machines that runs are waiting for. The check finds changes of status
	// that left no event.
	Reconcile time.Duration
	// List is the time between listings of all machines. Only a listing shows that a machine was deleted, or was added
	// with status New.
	List time.Duration
}

func (i Intervals) orDefaults() Intervals {
	return Intervals{
		Events:    cmp.Or(i.Events, 3*time.Second),
		Reconcile: cmp.Or(i.Reconcile, 30*time.Second),
		List:      cmp.Or(i.List, 15*time.Minute),
	}
}

// Watch polls MAAS and serves reads until ctx ends. It starts by publishing the status of every machine.
func (t *Tracker) Watch(ctx context.Context) error {
	recalled := t.worker.Recall(ctx)
	t.mu.Lock()
	t.contact = contact{outages: 1, recalled: recalled[""]}
	clear(t.published) // publish everything again: unsent events were dropped when the worker lost its lease
	t.mu.Unlock()
	var running sync.WaitGroup
	defer running.Wait()
	for _, reads := range []batch.Query[struct{}]{t.normalReads, t.urgentReads, t.domainReads} {
		running.Go(func() { _ = reads.Run(ctx) }) // Run returns only ctx's error
	}

	// Start the event feed before listing the machines, so that no change can fall between the two.
	feed := &eventFeed{client: t.client, clock: t.worker.Clock()}
	events := func(ctx context.Context) error {
		err := feed.poll(ctx, t.readChanged)
		if ctx.Err() == nil {
			t.polled(err)
		}
		return err
	}
	_ = panics.Catch(ctx, func() error { return events(ctx) }) // if this fails, t.repeat retries and logs the error
	running.Go(func() { t.repeat(ctx, "follow MAAS's events", t.intervals.Events, nil, events) })
	running.Go(func() {
		t.repeat(ctx, "check the machines that runs wait for", t.intervals.Reconcile, nil, t.reconcile)
	})
	t.repeat(ctx, "list the machines", t.intervals.List, t.listNow, t.list)
	return nil
}

func (t *Tracker) readNamed(ctx context.Context, hostnames []string) error {
	return t.refresh(hostnames, func() ([]maas.Machine, error) { return t.client.MachinesNamed(ctx, hostnames...) })
}

// readChanged reads the records of the machines that the events refer to. It skips an event that only reports the
// status that is already cached.
func (t *Tracker) readChanged(ctx context.Context, events []maas.Event) error {
	changed := map[string]bool{}
	t.mu.Lock()
	for _, e := range events {
		known := t.entries[t.hostnames[e.SystemID]]
		if status, ok := statusIn(e); !ok || !known.exists || status != known.machine.Status {
			changed[e.SystemID] = true
		}
	}
	t.mu.Unlock()
	var queries errgroup.Group
	queries.SetLimit(maxConcurrentQueries)
	for ids := range slices.Chunk(slices.Sorted(maps.Keys(changed)), maas.MaxPerQuery) {
		queries.Go(func() error {
			read := func() ([]maas.Machine, error) { return t.client.MachinesByID(ctx, ids...) }
			return panics.Catch(ctx, func() error { return t.refresh(nil, read) })
		})
	}
	return queries.Wait()
}

// reconcile finds changes of status that left no event. It checks the machines that tries are waiting for, and fetches
// only the records whose status differs from the cached status.
func (t *Tracker) reconcile(ctx context.Context) error {
	byStatus := map[maas.Status][]string{}
	for _, target := range t.worker.Targets() {
		if e := t.entry(target); e.exists && e.machine.Status.Known() {
			byStatus[e.machine.Status] = append(byStatus[e.machine.Status], e.machine.SystemID)
		}
	}
	for status, all := range byStatus {
		for ids := range slices.Chunk(all, maas.MaxPerQuery) {
			err := t.refresh(nil, func() ([]maas.Machine, error) { return t.client.MachinesNotInStatus(ctx, status, ids...) })
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// list reads all machines. If MAAS is down, list returns an error, so that it is retried soon. If MAAS is up but the
// listing fails, the listing may be too large for MAAS. Then list only logs a warning and waits for its next interval.
// Reads that are waiting for the first listing go ahead without it.
func (t *Tracker) list(ctx context.Context) error {
	t.mu.Lock()
	t.pruneAbsent(t.worker.Targets())
	expected, outages := slices.Collect(maps.Keys(t.entries)), t.contact.outages
	t.mu.Unlock()
	all := func() ([]maas.Machine, error) { return t.client.Machines(ctx, maas.Selection{}) }
	if _, err := t.client.WhoAmI(ctx); err != nil {
		t.finishListing(outages, err)
		return err
	}
	err := t.refresh(expected, all)
	t.finishListing(outages, err)
	if err != nil {
		if _, pingErr := t.client.WhoAmI(ctx); pingErr != nil {
			return err
		}
		t.worker.Log().Warn().Err(err).Msg("cannot list all machines, although MAAS is up; trying again after maas.list_interval")
	}
	select {
	case <-t.listed:
	default:
		close(t.listed)
	}
	return nil
}

// repeat calls step at the given interval until ctx ends. After a slow step it still pauses for half the interval, to
// limit the load on MAAS. After a failure it retries with backoff. It logs the first failure of a series, and the
// recovery. A signal on now ends a pause.
func (t *Tracker) repeat(
	ctx context.Context, what string, every time.Duration, now <-chan struct{}, step func(context.Context) error,
) {
	clock := t.worker.Clock()
	retryDelay := backoff.New(firstRetryDelay, maxRetryDelay)
	failing := false
	for {
		began := clock.Now()
		err := panics.Catch(ctx, func() error { return step(ctx) })
		pause := max(every-clock.Since(began), every/2)
		switch {
		case ctx.Err() != nil:
			return
		case err != nil:
			if !failing {
				t.worker.Log().Warn().Err(err).Msgf("cannot %s; trying again", what)
			}
			failing = true
			pause = retryDelay.Next()
		case failing:
			failing = false
			retryDelay.Reset()
			t.worker.Log().Info().Msgf("can %s again", what)
		}
		timer := clock.NewTimer(pause)
		select {
		case <-timer.Chan():
		case <-now:
			timer.Stop()
		case <-ctx.Done():
			timer.Stop()
			return
		}
	}
}
