// Package descriptors keeps the workers of a process within its limit on open files.
//
// There is one budget for the process. It leaves a quarter of the limit, and at least 64 descriptors if there are 128,
// to the bus, an embedded store and files that are open for a moment. Whoever finds the budget spent waits in a queue.
package descriptors

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"syscall"

	"golang.org/x/sync/semaphore"
)

// Use says what descriptors are for. Each use has a limit of its own, so that none can starve another.
type Use int

const (
	// Hosts is for one connection to each of many hosts: probes, and the connections to hypervisors. It may take half.
	Hosts Use = iota
	// Transfers is for what a try needs besides such a connection, as to fetch an image. It may take a quarter.
	Transfers
	// Backends is for the connections to MAAS, Salt and Kubernetes, whose clients bound their own requests.
	Backends
)

// PerDial is what it takes to connect to a name. Its IPv4 and IPv6 addresses are looked up, and tried, side by side.
const PerDial = 2

// budget is the descriptors that workers may have open.
type budget struct {
	limit uint64
	all   *semaphore.Weighted
	uses  [Backends + 1]struct {
		free    *semaphore.Weighted
		waiting atomic.Int64
	}
}

var current atomic.Pointer[budget]

func newBudget(limit uint64) *budget {
	const least = 16 // so that a quarter of it serves the largest request
	size := int64(min(limit, 1<<30))
	size = max(size-max(size/4, min(size/2, 64)), least)
	b := &budget{limit: limit, all: semaphore.NewWeighted(size)}
	for use, share := range []int64{Hosts: size / 2, Transfers: size / 4, Backends: size} {
		b.uses[use].free = semaphore.NewWeighted(share)
	}
	return b
}

func theBudget() *budget {
	if current.Load() == nil {
		limit := syscall.Rlimit{Cur: 1024}
		_ = syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit) // Go has raised it as far as it may
		current.CompareAndSwap(nil, newBudget(limit.Cur))
	}
	return current.Load()
}

// Pretend replaces the budget by that of a process with another limit, until restore is called. It is for tests.
func Pretend(limit uint64) (restore func()) {
	before := current.Swap(newBudget(limit))
	return func() { current.Store(before) }
}

// Grant is descriptors that have been taken from the budget.
type Grant struct {
	budget *budget
	use    Use

	mu sync.Mutex
	n  int64
}

// Take waits until n descriptors, at most 4, are free. The context's Observer is told of the wait. A timeout that is
// meant for a host must begin after Take. Under a context from Cover it takes nothing.
func Take(ctx context.Context, use Use, n int64) (*Grant, error) {
	b := theBudget()
	if ctx.Value(coveredKey{}) != nil {
		return &Grant{budget: b, use: use}, nil
	}
	if grant := TryTake(use, n); grant != nil {
		return grant, nil
	}
	own := &b.uses[use]
	own.waiting.Add(1)
	defer own.waiting.Add(-1)
	defer Waiting(ctx)()
	if own.free.Acquire(ctx, n) != nil {
		return nil, context.Cause(ctx)
	}
	if b.all.Acquire(ctx, n) != nil {
		own.free.Release(n)
		return nil, context.Cause(ctx)
	}
	return &Grant{budget: b, use: use, n: n}, nil
}

// TryTake is Take for what can do without. It returns nil if it would have to wait.
func TryTake(use Use, n int64) *Grant {
	b := theBudget()
	if !b.uses[use].free.TryAcquire(n) {
		return nil
	}
	if !b.all.TryAcquire(n) {
		b.uses[use].free.Release(n)
		return nil
	}
	return &Grant{budget: b, use: use, n: n}
}

// Keep gives back all but n of the descriptors.
func (g *Grant) Keep(n int64) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if spare := g.n - n; spare > 0 {
		g.n = n
		g.budget.all.Release(spare)
		g.budget.uses[g.use].free.Release(spare)
	}
}

// Release gives the descriptors back. It may be called again.
func (g *Grant) Release() { g.Keep(0) }

type coveredKey struct{}

// Cover returns a context for work that has taken all it needs at once. Work that held some descriptors while it waited
// for more could wait for ever.
func Cover(ctx context.Context) context.Context { return context.WithValue(ctx, coveredKey{}, true) }

// Wanted tells whether anyone is waiting for descriptors of this use.
func Wanted(use Use) bool { return theBudget().uses[use].waiting.Load() > 0 }

// Shortage names the limit, and says how to raise it.
func Shortage() string {
	return fmt.Sprintf("the process may have only %d files open; raise that with LimitNOFILE or ulimit -n", theBudget().limit)
}
