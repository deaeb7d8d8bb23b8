// Package batch lets many callers share one request to a backend. For example, 500 callers that each want to ping one
// host cause a single request with 500 names.
//
// Nothing is cached: every answer comes from a request that began after the caller asked.
//
// By default a batcher collects callers by time, and sends its requests in rounds. A round starts 50 ms after the first
// caller arrives, and at least a second after the previous round. Requests may overlap, so a slow request delays only
// its own callers. With NoDelay and MaxInFlight, a batcher instead collects callers while earlier requests are running.
package batch

import (
	"context"
	"maps"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/jonboulle/clockwork"

	"github.com/muster-fleet/muster/internal/process/panics"
)

const (
	// collectDelay is how long the first caller waits for others. It can be short, because the callers that shared one
	// answer tend to ask again at about the same time.
	collectDelay = 50 * time.Millisecond
	// roundInterval is the minimum time between two rounds of requests.
	roundInterval = time.Second
)

// Option changes when a batcher sends requests, or how large the requests are.
type Option func(*options)

type options struct {
	noDelay               bool
	maxNames, maxInFlight int
}

// NoDelay sends each request as soon as MaxInFlight allows, without waiting for more callers.
func NoDelay() Option { return func(o *options) { o.noDelay = true } }

// MaxNames limits the number of names in a request. The names of one call to Ask are never split, so a call that gives
// more than n names gets a larger request of its own.
func MaxNames(n int) Option { return func(o *options) { o.maxNames = n } }

// MaxInFlight limits how many requests run at once. Further requests wait in a queue, where more callers can join them.
// The requests for one key are sent oldest first.
func MaxInFlight(n int) Option { return func(o *options) { o.maxInFlight = n } }

// Keyed is a batcher in which only callers with the same key share a request.
type Keyed[K comparable, V any] struct {
	options
	clock clockwork.Clock
	send  func(ctx context.Context, key K, names []string) (V, error)
	wake  chan struct{} // tells Run that there may be a request to send

	mu       sync.Mutex
	queues   map[K][]*request[K, V] // the requests that have not been sent, oldest first
	inFlight int
}

type request[K comparable, V any] struct {
	key     K
	callers int
	names   map[string]int // the number of callers that asked for each name
	done    chan struct{}  // closed once answer and err are set
	answer  V
	err     error
}

// NewKeyed returns a batcher that calls send for each request, with the names sorted. Nothing is sent until Run is called.
func NewKeyed[K comparable, V any](
	clock clockwork.Clock, send func(context.Context, K, []string) (V, error), opts ...Option,
) *Keyed[K, V] {
	b := &Keyed[K, V]{
		options: options{maxNames: math.MaxInt, maxInFlight: math.MaxInt},
		clock:   clock, send: send, wake: make(chan struct{}, 1), queues: map[K][]*request[K, V]{},
	}
	for _, apply := range opts {
		apply(&b.options)
	}
	return b
}

// Ask adds the names to a request for the key, and waits for the answer. The answer is shared with the request's other
// callers, so do not modify it. If ctx ends before the request is sent, the names are withdrawn from the request.
func (b *Keyed[K, V]) Ask(ctx context.Context, key K, names ...string) (V, error) {
	r := b.join(key, names)
	select {
	case <-r.done:
		return r.answer, r.err
	case <-ctx.Done():
		b.leave(r, names)
		var none V
		return none, ctx.Err()
	}
}

// Run sends requests until ctx ends, and then waits for the requests in flight. After it returns, it may be called again.
func (b *Keyed[K, V]) Run(ctx context.Context) error {
	var sending sync.WaitGroup
	defer sending.Wait()
	var lastRound time.Time
	for {
		select {
		case <-b.wake:
		case <-ctx.Done():
			return ctx.Err()
		}
		if !b.noDelay {
			select {
			case <-b.clock.After(max(collectDelay, b.clock.Until(lastRound.Add(roundInterval)))):
			case <-ctx.Done(): // send the requests anyway: they fail at once, which releases their callers
			}
			lastRound = b.clock.Now()
		}
		for _, r := range b.dequeue() {
			sending.Go(func() {
				defer b.finish(r)
				names := slices.Sorted(maps.Keys(r.names))
				r.answer, r.err = panics.CatchValue(ctx, func() (V, error) { return b.send(ctx, r.key, names) })
			})
		}
	}
}

// join adds a caller to the oldest queued request that has room for the names, or else to a new request.
func (b *Keyed[K, V]) join(key K, names []string) *request[K, V] {
	b.mu.Lock()
	defer b.mu.Unlock()
	i := slices.IndexFunc(b.queues[key], func(r *request[K, V]) bool { return r.sizeWith(names) <= b.maxNames })
	if i < 0 {
		i = len(b.queues[key])
		b.queues[key] = append(b.queues[key], &request[K, V]{key: key, names: map[string]int{}, done: make(chan struct{})})
		b.wakeRun()
	}
	r := b.queues[key][i]
	r.callers++
	for _, name := range names {
		r.names[name]++
	}
	return r
}

// sizeWith returns the number of names that the request would have if these were added.
func (r *request[K, V]) sizeWith(names []string) int {
	size := len(r.names)
	for _, name := range names {
		if r.names[name] == 0 {
			size++
		}
	}
	return size
}

// leave undoes join, unless the request has been sent. A request that has no callers left is dropped.
func (b *Keyed[K, V]) leave(r *request[K, V], names []string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	i := slices.Index(b.queues[r.key], r)
	if i < 0 {
		return
	}
	for _, name := range names {
		r.names[name]--
		if r.names[name] == 0 {
			delete(r.names, name)
		}
	}
	r.callers--
	if r.callers == 0 {
		b.queues[r.key] = slices.Delete(b.queues[r.key], i, i+1)
	}
}

// dequeue takes as many requests from the queues as MaxInFlight allows, and counts them as in flight.
func (b *Keyed[K, V]) dequeue() (taken []*request[K, V]) {
	b.mu.Lock()
	defer b.mu.Unlock()
	// Discard any pending wake-up signal, because the requests that it announces are handled below. Otherwise Run would wake
	// again with nothing to send, and the next caller would have to wait for another roundInterval.
	select {
	case <-b.wake:
	default:
	}
	for key, queue := range b.queues {
		n := min(len(queue), b.maxInFlight-b.inFlight)
		b.inFlight += n
		taken = append(taken, queue[:n]...)
		b.queues[key] = queue[n:]
		if n == len(queue) {
			delete(b.queues, key)
		}
	}
	return taken
}

// finish releases a request's callers, and lets a queued request take its place.
func (b *Keyed[K, V]) finish(r *request[K, V]) {
	b.mu.Lock()
	defer b.mu.Unlock()
	close(r.done)
	b.inFlight--
	if len(b.queues) > 0 {
		b.wakeRun()
	}
}

func (b *Keyed[K, V]) wakeRun() {
	select {
	case b.wake <- struct{}{}:
	default:
	}
}

// Query is a batcher without keys: any callers can share a request.
type Query[V any] struct{ *Keyed[struct{}, V] }

// New is NewKeyed for a batcher without keys.
func New[V any](clock clockwork.Clock, send func(context.Context, ...string) (V, error), opts ...Option) Query[V] {
	ignoreKey := func(ctx context.Context, _ struct{}, names []string) (V, error) { return send(ctx, names...) }
	return Query[V]{NewKeyed(clock, ignoreKey, opts...)}
}

// Ask is Keyed.Ask without a key.
func (q Query[V]) Ask(ctx context.Context, names ...string) (V, error) {
	return q.Keyed.Ask(ctx, struct{}{}, names...)
}
