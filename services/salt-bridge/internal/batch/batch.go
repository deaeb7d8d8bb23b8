// Package batch lets any number of callers share one query to a backend.
package batch

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/jonboulle/clockwork"
)

// Fetch asks the backend about some names. It leaves out those of which the backend has nothing to say.
type Fetch[V any] func(ctx context.Context, names []string) (map[string]V, error)

// Query gathers questions and sends them together. There is no cache: every answer comes from a fetch that began
// after the question was put. Fetches may overlap, so a slow one holds up only those who are in it.
type Query[V any] struct {
	clock   clockwork.Clock
	spacing time.Duration
	fetch   Fetch[V]
	asked   chan struct{}

	mu   sync.Mutex
	next *round[V]
}

type round[V any] struct {
	names   map[string]bool
	done    chan struct{}
	answers map[string]V
	err     error
}

// New returns a query that starts at most one fetch in each span of spacing, while Run runs.
func New[V any](clock clockwork.Clock, spacing time.Duration, fetch Fetch[V]) *Query[V] {
	return &Query[V]{clock: clock, spacing: spacing, fetch: fetch, asked: make(chan struct{}, 1)}
}

// Ask waits for the next fetch. The answer is shared with the others who asked, and must not be changed.
func (q *Query[V]) Ask(ctx context.Context, names ...string) (map[string]V, error) {
	r := q.join(names)
	select {
	case <-r.done:
		return r.answers, r.err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (q *Query[V]) join(names []string) *round[V] {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.next == nil {
		q.next = &round[V]{names: map[string]bool{}, done: make(chan struct{})}
		q.asked <- struct{}{} // there is room: Run takes the signal before it takes the round
	}
	for _, name := range names {
		q.next.names[name] = true
	}
	return q.next
}

// Run sends the questions until ctx ends. It may then be called again.
func (q *Query[V]) Run(ctx context.Context) error {
	var fetching sync.WaitGroup
	defer fetching.Wait()
	for {
		select {
		case <-q.asked:
		case <-ctx.Done():
			return ctx.Err()
		}
		q.mu.Lock()
		r := q.next
		q.next = nil
		q.mu.Unlock()
		fetching.Go(func() {
			defer close(r.done)
			r.answers, r.err = q.fetch(ctx, slices.Sorted(maps.Keys(r.names)))
		})
		select {
		case <-q.clock.After(q.spacing):
		case <-ctx.Done():
		}
	}
}
