package simclock

import (
	"container/heap"
	"sync"
	"time"

	"github.com/jonboulle/clockwork"
)

// Clock is a fake clockwork.Clock that keeps its timers in a heap. clockwork's own fake sorts all timers each time a
// timer is added, which is too slow for a rehearsal with thousands of targets.
type Clock struct {
	mu     sync.Mutex
	now    time.Time
	timers timers
}

// Now implements clockwork.Clock.
func (c *Clock) Now() time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.now
}

// Since implements clockwork.Clock.
func (c *Clock) Since(t time.Time) time.Duration { return c.Now().Sub(t) }

// Until implements clockwork.Clock.
func (c *Clock) Until(t time.Time) time.Duration { return t.Sub(c.Now()) }

// After implements clockwork.Clock.
func (c *Clock) After(d time.Duration) <-chan time.Time { return c.NewTimer(d).Chan() }

// Sleep implements clockwork.Clock.
func (c *Clock) Sleep(d time.Duration) { <-c.After(d) }

// NewTimer implements clockwork.Clock.
func (c *Clock) NewTimer(d time.Duration) clockwork.Timer { return c.AfterFunc(d, nil) }

// AfterFunc implements clockwork.Clock.
func (c *Clock) AfterFunc(d time.Duration, f func()) clockwork.Timer {
	t := &timer{clock: c, c: make(chan time.Time, 1), f: f, index: -1}
	t.Reset(d)
	return t
}

// NewTicker implements clockwork.Clock.
func (c *Clock) NewTicker(d time.Duration) clockwork.Ticker {
	t := ticker{&timer{clock: c, c: make(chan time.Time, 1), index: -1}}
	t.Reset(d)
	return t
}

// Advance moves the time on, and fires the timers that are due.
func (c *Clock) Advance(d time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.advance(d)
}

// AdvanceTo is like Advance, for a point in time. It does nothing if that time has passed.
func (c *Clock) AdvanceTo(t time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.advance(max(t.Sub(c.now), 0))
}

func (c *Clock) advance(d time.Duration) {
	c.now = c.now.Add(d)
	for len(c.timers) > 0 && !c.timers[0].at.After(c.now) {
		t := heap.Pop(&c.timers).(*timer)
		t.fire()
		if t.period > 0 {
			t.at = c.now.Add(t.period)
			heap.Push(&c.timers, t)
		}
	}
}

type timer struct {
	clock  *Clock
	c      chan time.Time
	f      func()
	at     time.Time
	period time.Duration // 0 unless the timer is a ticker
	index  int           // the position in the heap, or -1 if the timer is not set
}

func (t *timer) Chan() <-chan time.Time     { return t.c }
func (t *timer) Reset(d time.Duration) bool { return t.set(d, 0) }

func (t *timer) Stop() bool {
	t.clock.mu.Lock()
	defer t.clock.mu.Unlock()
	return t.remove()
}

func (t *timer) remove() (wasSet bool) {
	wasSet = t.index >= 0
	if wasSet {
		heap.Remove(&t.clock.timers, t.index)
	}
	return wasSet
}

func (t *timer) set(d, period time.Duration) bool {
	t.clock.mu.Lock()
	defer t.clock.mu.Unlock()
	wasSet := t.remove()
	t.at, t.period = t.clock.now.Add(d), period
	if d > 0 {
		heap.Push(&t.clock.timers, t)
	} else {
		t.fire()
	}
	return wasSet
}

func (t *timer) fire() {
	if t.f != nil {
		go t.f()
		return
	}
	select {
	case t.c <- t.clock.now:
	default:
	}
}

type ticker struct{ *timer }

func (t ticker) Reset(d time.Duration) { t.set(d, d) }
func (t ticker) Stop()                 { t.timer.Stop() }

// timers is a heap.Interface with the earliest timer first.
type timers []*timer

func (h timers) Len() int           { return len(h) }
func (h timers) Less(i, j int) bool { return h[i].at.Before(h[j].at) }

func (h timers) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].index, h[j].index = i, j
}

func (h *timers) Push(x any) {
	t := x.(*timer)
	t.index = len(*h)
	*h = append(*h, t)
}

func (h *timers) Pop() any {
	t := (*h)[len(*h)-1]
	t.index = -1
	*h = (*h)[:len(*h)-1]
	return t
}
