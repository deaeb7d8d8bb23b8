// Package overview gives `muster dashboard` the runs of all the stores in a data directory. It holds no store's lock.
//
// A store that a process serves is read through that process. Any other store is read from a copy, once, and its list of
// runs is remembered until the store changes. A copy stays open only while a browser looks at one of its runs.
package overview

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/muster-fleet/muster/internal/app/embedded"
	"github.com/muster-fleet/muster/internal/app/session"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/services/dashboard"
)

const (
	scanInterval = time.Second
	// copyIdleTime is how long a copy stays open after the last request for it. The limit is busyCopyIdleTime while more
	// than maxIdleCopies are open.
	copyIdleTime     = 90 * time.Second
	busyCopyIdleTime = 5 * time.Second
	maxIdleCopies    = 4
)

// Overview reads the stores of one data directory. It is safe for concurrent use.
type Overview struct {
	opener  *session.Opener
	dataDir string

	mu      sync.Mutex
	readers map[embedded.Store]*reader
}

// New returns the overview of the opener's data directory. Call Run to keep it up to date.
func New(opener *session.Opener) *Overview {
	return &Overview{opener: opener, dataDir: opener.Settings.Data, readers: map[embedded.Store]*reader{}}
}

// Run keeps the list of runs up to date until ctx ends. It then closes all stores, and deletes their copies.
func (o *Overview) Run(ctx context.Context) {
	var asking sync.WaitGroup
	for ctx.Err() == nil {
		next := time.Now().Add(scanInterval)
		for _, r := range o.existing() {
			if r.isUpToDate() {
				continue
			}
			if r.store.IsServed() {
				asking.Go(func() { r.refresh(ctx) }) // a frozen process must not hold up the other stores
			} else if time.Now().Before(next) { // after that, look for new runs before reading more old ones
				r.refresh(ctx)
			}
		}
		o.closeUnused()
		select {
		case <-ctx.Done():
		case <-time.After(time.Until(next)):
		}
	}
	asking.Wait()
	for _, r := range o.known() {
		r.closeForGood()
	}
}

// existing returns a reader for each store: that of `muster up` first, and then those of the runs, newest first.
func (o *Overview) existing() (readers []*reader) {
	if embedded.ServerStore(o.dataDir).Exists() {
		readers = append(readers, o.reader(""))
	}
	for _, id := range embedded.RunIDs(o.dataDir) {
		readers = append(readers, o.reader(id))
	}
	return readers
}

func (o *Overview) known() []*reader {
	o.mu.Lock()
	defer o.mu.Unlock()
	return slices.Collect(maps.Values(o.readers))
}

// reader returns the reader of a run's own store. An empty id means the store of `muster up`.
func (o *Overview) reader(id string) *reader {
	store := embedded.ServerStore(o.dataDir)
	if id != "" {
		store = embedded.RunStore(o.dataDir, id)
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.readers[store] == nil {
		o.readers[store] = &reader{opener: o.opener, store: store, id: id}
	}
	return o.readers[store]
}

func (o *Overview) closeUnused() {
	copies := slices.DeleteFunc(o.known(), func(r *reader) bool { return !r.hasCopy() })
	idleTime := copyIdleTime
	if len(copies) > maxIdleCopies {
		idleTime = busyCopyIdleTime
	}
	for _, r := range copies {
		r.closeCopyIfIdle(idleTime)
	}
}

// Runs lists the runs of all stores, newest first. A store that cannot be read has a row that says why.
func (o *Overview) Runs() []api.Report {
	all, chains := []api.Report{}, o.retryChains(time.Time{})
	for _, r := range o.existing() {
		for _, run := range r.rows() {
			if retries := chains.RetriesOf(&run); r.id != "" && len(retries) > 0 {
				run.RetriedBy = retries[0]
			}
			all = append(all, run)
		}
	}
	slices.SortStableFunc(all, func(a, b api.Report) int { return b.Started.Compare(a.Started) })
	return all
}

func (o *Overview) retryChains(since time.Time) embedded.RetryChains {
	chains, unsaved := embedded.ReadRetryChains(o.dataDir, since)
	for _, id := range unsaved {
		chains[id] = embedded.RetryChainOf(id, o.reader(id).lastListing().runs)
	}
	return chains
}

// Open returns the store in which to read a run. For an empty id, it returns the most recent store.
func (o *Overview) Open(ctx context.Context, id string) (dashboard.Store, error) {
	if id == "" {
		return o.openLatest(ctx)
	}
	if !embedded.RunStore(o.dataDir, id).Exists() {
		if up := o.reader(""); up.store.Exists() {
			return up.open(ctx)
		}
		return dashboard.Store{}, api.Errorf(api.CodeNotFound, "there is no run %q under %s", id, o.dataDir)
	}
	own := o.reader(id)
	if own.lastListing().runs == nil && !own.isUpToDate() {
		if _, err := own.open(ctx); err != nil {
			return dashboard.Store{}, err
		}
	}
	// A retry's store begins as a copy of the store before it. So the newest retry's store has the whole line of retries,
	// just as a server would.
	if run := own.lastListing().find(id); run != nil && run.Status.Final() {
		for _, retry := range slices.Backward(o.retryChains(run.Started).RetriesOf(run)) {
			r := o.reader(retry)
			store, err := r.open(ctx)
			listed := r.lastListing()
			wasPurged := listed.runs != nil && listed.find(id) == nil
			if !errors.Is(err, errUnreadable) && !wasPurged {
				return store, err
			}
		}
	}
	return own.open(ctx)
}

// openLatest opens the store of `muster up` if that is running, and otherwise the readable store that was written last.
func (o *Overview) openLatest(ctx context.Context) (dashboard.Store, error) {
	readers := o.existing()
	if len(readers) > 0 && readers[0].id == "" && readers[0].store.IsServed() {
		return readers[0].open(ctx)
	}
	written := map[*reader]time.Time{}
	for _, r := range readers {
		written[r] = r.store.Version().Written
	}
	slices.SortStableFunc(readers, func(a, b *reader) int { return written[b].Compare(written[a]) })
	for _, r := range readers {
		if store, err := r.open(ctx); !errors.Is(err, errUnreadable) {
			return store, err
		}
	}
	return dashboard.Store{}, api.Errorf(api.CodeNotFound, "there is no readable store under %s", o.dataDir)
}
