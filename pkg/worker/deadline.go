package worker

import (
	"context"
	"sync"
	"time"

	"github.com/jonboulle/clockwork"
)

// deadline is when a try's time is up. Task messages give it by the coordinator's clock, and a timer keeps it.
type deadline struct {
	mu     sync.Mutex
	theirs *reading  // the coordinator's clock
	at     time.Time // by that clock
	timer  clockwork.Timer
}

// set takes the deadline from a task message. A message that does not move it later changes nothing.
func (d *deadline) set(at time.Time, theirs *reading) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.theirs != nil && !at.After(d.at) {
		return
	}
	d.at, d.theirs = at, theirs
	if d.timer != nil && d.timer.Stop() {
		d.timer.Reset(at.Sub(theirs.now()))
	}
}

// now returns the coordinator's time.
func (d *deadline) now() time.Time {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.theirs.now()
}

// within returns a context that ends at the deadline, which may be moved meanwhile. It has ended if the time is up.
func (d *deadline) within(ctx context.Context) (context.Context, context.CancelFunc) {
	d.mu.Lock()
	defer d.mu.Unlock()
	ctx, expire := context.WithCancel(ctx)
	left := d.at.Sub(d.theirs.now())
	if left <= 0 {
		expire()
		return ctx, expire
	}
	timer := d.theirs.clock.AfterFunc(left, expire)
	d.timer = timer
	return ctx, func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		timer.Stop()
		expire()
	}
}
