// Package descriptors keeps the workers of a process within the process's limit on open files.
//
// Workers take file descriptors from one budget, which the whole process shares. A caller waits in a queue while the
// budget is used up.
//
// Part of the limit stays outside the budget, for NATS, an embedded store, and files that are open only briefly. That
// reserve is a quarter of the limit, but at least 64 descriptors. If the limit is below 128, the reserve is half of it.
package descriptors

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"syscall"

	"golang.org/x/sync/semaphore"
)

// Use says what descriptors are for. Each use has its own share of the budget, so that no use can starve another.
type Use int

const (
	// Hosts is for one connection to each of many hosts, such as port probes and hypervisors. It may take half the budget.
	Hosts Use = iota
	// Transfers is for the extra connections that an action opens, such as an image download. It may take a quarter of the
	// budget.
	Transfers
	// Backends is for the connections to MAAS, Salt and Kubernetes. It may take the whole budget, because those clients
	// limit their own concurrency.
	Backends
)

// PerDial is how many descriptors it takes to connect to a host name. Go looks up and tries the IPv4 and IPv6 addresses
// in parallel.
const PerDial = 2

// budget counts the descriptors that workers may still open, in total and for each Use.
type budget struct {
	limit uint64 // the process's limit on open files
	all   *semaphore.Weighted
	uses  [Backends + 1]struct {
		free    *semaphore.Weighted
		waiting atomic.Int64
	}
}

var current atomic.Pointer[budget]

func newBudget(limit uint64) *budget {
	const minSize = 16 // the smallest share is a quarter, and must fit a request for 4 descriptors
	total := int64(min(limit, 1<<30))
	reserve := max(total/4, min(total/2, 64))
	size := max(total-reserve, minSize)
	b := &budget{limit: limit, all: semaphore.NewWeighted(size)}
	for use, share := range []int64{Hosts: size / 2, Transfers: size / 4, Backends: size} {
		b.uses[use].free = semaphore.NewWeighted(share)
	}
	return b
}

func processBudget() *budget {
	if current.Load() == nil {
		limit := syscall.Rlimit{Cur: 1024}
		_ = syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit) // the Go runtime has already raised the soft limit as far as it can
		current.CompareAndSwap(nil, newBudget(limit.Cur))
	}
	return current.Load()
}

// Pretend makes the budget behave as if the process had another limit, until restore is called. It is for tests.
func Pretend(limit uint64) (restore func()) {
	before := current.Swap(newBudget(limit))
	return func() { current.Store(before) }
}

// Grant holds descriptors that have been taken from the budget.
type Grant struct {
	budget *budget
	use    Use

	mu sync.Mutex
	n  int64
}

// Take waits until n descriptors are free, and takes them. n may be at most 4. If Take has to wait, it tells the
// context's Observer. Start the timeout for a connection only after Take returns, so that a host does not time out
// because of this wait.
//
// If ctx comes from Cover, the caller already has its descriptors, so Take returns an empty Grant at once.
func Take(ctx context.Context, use Use, n int64) (*Grant, error) {
	b := processBudget()
	if ctx.Value(coveredKey{}) != nil {
		return &Grant{budget: b, use: use}, nil
	}
	if grant := TryTake(use, n); grant != nil {
		return grant, nil
	}
	share := &b.uses[use]
	share.waiting.Add(1)
	defer share.waiting.Add(-1)
	ended := Waiting(ctx)
	defer ended()
	if err := share.free.Acquire(ctx, n); err != nil {
		return nil, context.Cause(ctx)
	}
	if err := b.all.Acquire(ctx, n); err != nil {
		share.free.Release(n)
		return nil, context.Cause(ctx)
	}
	return &Grant{budget: b, use: use, n: n}, nil
}

// TryTake is like Take, but returns nil instead of waiting.
func TryTake(use Use, n int64) *Grant {
	b := processBudget()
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

// Release gives all the descriptors back. It is safe to call more than once.
func (g *Grant) Release() { g.Keep(0) }

type coveredKey struct{}

// Cover returns a context under which Take takes nothing. Use it for work that has already taken all its descriptors in
// one call. Work that holds some descriptors while it waits for more could deadlock.
func Cover(ctx context.Context) context.Context { return context.WithValue(ctx, coveredKey{}, true) }

// Wanted tells whether anyone is waiting for descriptors of this use.
func Wanted(use Use) bool { return processBudget().uses[use].waiting.Load() > 0 }

// Shortage returns a message that gives the limit on open files and says how to raise it.
func Shortage() string {
	limit := processBudget().limit
	return fmt.Sprintf("the process may have only %d files open; raise that with LimitNOFILE or ulimit -n", limit)
}
