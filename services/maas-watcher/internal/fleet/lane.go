package fleet

import (
	"context"
	"slices"
	"sync"

	"github.com/muster-fleet/muster/internal/backend/maas"
	"github.com/muster-fleet/muster/internal/process/panics"
)

// lane gathers the host names that are asked for while its queries are under way, and has them read in batches.
type lane struct {
	asked chan struct{} // queue is not empty

	mu    sync.Mutex
	queue []*batch
}

// batch is one query, and those who wait for it.
type batch struct {
	hostnames []string
	done      chan struct{}
	err       error
}

func newLane() *lane { return &lane{asked: make(chan struct{}, 1)} }

// ask returns once a query that began after the call has read the machine.
func (l *lane) ask(ctx context.Context, hostname string) error {
	b := l.join(hostname)
	select {
	case <-b.done:
		return b.err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (l *lane) join(hostname string) *batch {
	l.mu.Lock()
	defer l.mu.Unlock()
	if i := slices.IndexFunc(l.queue, func(b *batch) bool { return slices.Contains(b.hostnames, hostname) }); i >= 0 {
		return l.queue[i]
	}
	if len(l.queue) == 0 || len(l.queue[len(l.queue)-1].hostnames) == maas.MaxPerQuery {
		l.queue = append(l.queue, &batch{done: make(chan struct{})})
	}
	b := l.queue[len(l.queue)-1]
	b.hostnames = append(b.hostnames, hostname)
	l.signal()
	return b
}

func (l *lane) signal() {
	select {
	case l.asked <- struct{}{}:
	default:
	}
}

// serve sends one query at a time until ctx ends. Several may serve a lane.
func (l *lane) serve(ctx context.Context, query func(ctx context.Context, hostnames []string) error) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-l.asked:
		}
		if b := l.take(); b != nil {
			b.err = panics.Catch(ctx, func() error { return query(ctx, b.hostnames) })
			close(b.done)
		}
	}
}

func (l *lane) take() (b *batch) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.queue) > 0 {
		b, l.queue = l.queue[0], l.queue[1:]
	}
	if len(l.queue) > 0 {
		l.signal()
	}
	return b
}
