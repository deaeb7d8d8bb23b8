package descriptors

import (
	"context"
	"sync"
)

// Observer is told when a wait for descriptors begins. It returns the function to call when the wait ends.
// Waits may overlap. Neither function may block.
type Observer func() (ended func())

type observerKey struct{}

// Observe returns a context under which waits for descriptors are reported to observer. It replaces any Observer that
// ctx already has.
func Observe(ctx context.Context, observer Observer) context.Context {
	return context.WithValue(ctx, observerKey{}, observer)
}

// Waiting tells the context's Observer, if there is one, that a wait begins. Call ended when the wait is over.
func Waiting(ctx context.Context) (ended func()) {
	if observer, ok := ctx.Value(observerKey{}).(Observer); ok {
		return observer()
	}
	return func() {}
}

// Relay is for work that several callers share, such as one download for many VMs. When that work waits for descriptors,
// the Relay tells each caller's Observer. The zero value is ready for use.
type Relay struct {
	mu      sync.Mutex
	waits   int
	members map[*member]bool
}

type member struct {
	begin func() (ended func())
	ended func() // set while the shared work waits
}

// Context returns the context in which to do the shared work.
func (r *Relay) Context(ctx context.Context) context.Context {
	return Observe(ctx, func() func() {
		r.count(1)
		return func() { r.count(-1) }
	})
}

// Join reports the shared work's waits to the Observer of ctx, until leave is called.
func (r *Relay) Join(ctx context.Context) (leave func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.members == nil {
		r.members = map[*member]bool{}
	}
	m := &member{begin: func() func() { return Waiting(ctx) }}
	r.members[m] = true
	m.tell(r.waits > 0)
	return func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.members, m)
		m.tell(false)
	}
}

// count adds change to the number of waits. It tells the members when the first wait begins and when the last wait ends.
func (r *Relay) count(change int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	before := r.waits
	r.waits += change
	if before == 0 || r.waits == 0 {
		for m := range r.members {
			m.tell(r.waits > 0)
		}
	}
}

func (m *member) tell(waiting bool) {
	switch {
	case waiting && m.ended == nil:
		m.ended = m.begin()
	case !waiting && m.ended != nil:
		m.ended()
		m.ended = nil
	}
}
