// Package batch lets any number of callers share one request to a backend.
package batch

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/jonboulle/clockwork"

	"github.com/muster-fleet/muster/internal/process/panics"
)

const (
	// gather is how long the first caller waits for company. Callers that one answer woke come close together.
	gather = 50 * time.Millisecond
	// spacing is the least time between two rounds of requests.
	spacing = time.Second
)

// Keyed gathers callers by a key, and makes one request for each key with all their names. There is no cache: every
// answer comes from a request that began after the caller asked. Requests may overlap, so a slow one holds up only
// those who are in it.
type Keyed[K comparable, V any] struct {
	clock clockwork.Clock
	send  func(ctx context.Context, key K, names []string) (V, error)
	asked chan struct{}

	mu   sync.Mutex
	next map[K]*request[V]
}

type request[V any] struct {
	callers int
	names   map[string]int // how many of the callers gave each
	done    chan struct{}
	answer  V
	err     error
}

// NewKeyed returns a batch that sends for as long as Run runs.
func NewKeyed[K comparable, V any](clock clockwork.Clock, send func(context.Context, K, []string) (V, error)) *Keyed[K, V] {
	return &Keyed[K, V]{clock: clock, send: send, asked: make(chan struct{}, 1)}
}

// Ask waits for the key's next request. The answer is shared with the other callers, and must not be changed.
// If ctx ends before the request is sent, the names are withdrawn from it.
func (b *Keyed[K, V]) Ask(ctx context.Context, key K, names ...string) (V, error) {
	r := b.join(key, names)
	select {
	case <-r.done:
		return r.answer, r.err
	case <-ctx.Done():
		b.leave(key, r, names)
		var none V
		return none, ctx.Err()
	}
}

func (b *Keyed[K, V]) join(key K, names []string) *request[V] {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.next == nil {
		b.next = map[K]*request[V]{}
		b.asked <- struct{}{} // there is room: Run takes the signal before it takes the requests
	}
	r := b.next[key]
	if r == nil {
		r = &request[V]{names: map[string]int{}, done: make(chan struct{})}
		b.next[key] = r
	}
	r.callers++
	for _, name := range names {
		r.names[name]++
	}
	return r
}

func (b *Keyed[K, V]) leave(key K, r *request[V], names []string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.next[key] != r {
		return
	}
	for _, name := range names {
		if r.names[name]--; r.names[name] == 0 {
			delete(r.names, name)
		}
	}
	if r.callers--; r.callers == 0 {
		delete(b.next, key)
	}
}

// Run sends the requests until ctx ends. It may then be called again.
func (b *Keyed[K, V]) Run(ctx context.Context) error {
	var sending sync.WaitGroup
	defer sending.Wait()
	var sent time.Time
	for {
		select {
		case <-b.asked:
		case <-ctx.Done():
			return ctx.Err()
		}
		select {
		case <-b.clock.After(max(gather, b.clock.Until(sent.Add(spacing)))):
		case <-ctx.Done(): // the requests then fail at once
		}
		sent = b.clock.Now()
		b.mu.Lock()
		requests := b.next
		b.next = nil
		b.mu.Unlock()
		for key, r := range requests {
			sending.Go(func() {
				defer close(r.done)
				names := slices.Sorted(maps.Keys(r.names))
				r.answer, r.err = panics.CatchValue(ctx, func() (V, error) { return b.send(ctx, key, names) })
			})
		}
	}
}

// Query is a Keyed in which all callers share the same request.
type Query[V any] struct{ *Keyed[struct{}, V] }

// New returns a query that sends for as long as Run runs.
func New[V any](clock clockwork.Clock, send func(ctx context.Context, names ...string) (V, error)) Query[V] {
	return Query[V]{NewKeyed(clock, func(ctx context.Context, _ struct{}, names []string) (V, error) {
		return send(ctx, names...)
	})}
}

// Ask is Keyed's.
func (q Query[V]) Ask(ctx context.Context, names ...string) (V, error) {
	return q.Keyed.Ask(ctx, struct{}{}, names...)
}
