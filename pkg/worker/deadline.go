package worker

import (
	"context"
	"sync"
	"time"

	"github.com/jonboulle/clockwork"
)

// deadline is when a try's time is up. Task messages give it by the coordinator's clock, and a timer keeps it.
// The timer stands still while the worker itself holds the try up.
type deadline struct {
	mu     sync.Mutex
	theirs *reading // the coordinator's clock, by which the times here are given
	at     time.Time
	// expected is the deadline that the coordinator has, or has been asked for. It does not know of each hold.
	expected time.Time

	holds     int
	heldSince time.Time
	held      time.Duration // in all holds that have ended

	// timer ends the context that within or lastLook has returned, at timerDue by timerClock.
	timer      clockwork.Timer
	timerClock clockwork.Clock
	timerDue   time.Time
	stopped    time.Time // when a hold stopped the timer, by timerClock; zero if none has
	last       bool      // the timer is that of lastLook
}

// set takes the deadline from a task message. A message that does not move it later changes nothing.
func (d *deadline) set(at time.Time, theirs *reading) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.theirs == nil {
		d.theirs, d.at, d.expected = theirs, at, at
		return
	}
	later := at.Sub(d.expected)
	if later <= 0 {
		return
	}
	ahead := theirs.now().Sub(d.theirs.now()) // another coordinator may have another time
	d.theirs, d.at, d.expected, d.heldSince = theirs, d.at.Add(later), at, d.heldSince.Add(ahead)
	if d.timer != nil && !d.last {
		d.timerDue = d.timerDue.Add(later - ahead)
		if d.timer.Stop() {
			d.timer.Reset(d.timerDue.Sub(d.timerClock.Now()))
		}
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
	return d.start(ctx, d.theirs.clock, d.left())
}

// lastLook returns a context that ends after lastLookLimit, in real time. Holds do not count against that either.
func (d *deadline) lastLook(ctx context.Context) (context.Context, context.CancelFunc) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.last = true
	return d.start(ctx, clockwork.NewRealClock(), lastLookLimit)
}

func (d *deadline) start(ctx context.Context, clock clockwork.Clock, left time.Duration) (context.Context, func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	expire := func() { cancel(context.DeadlineExceeded) }
	d.timer, d.stopped = nil, time.Time{}
	if left <= 0 {
		expire()
		return ctx, expire
	}
	timer := clock.AfterFunc(left, expire)
	d.timer, d.timerClock, d.timerDue = timer, clock, clock.Now().Add(left)
	if d.holds > 0 {
		d.stopTimer()
	}
	return ctx, func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		if timer.Stop(); d.timer == timer {
			d.timer, d.stopped = nil, time.Time{}
		}
		expire()
	}
}

func (d *deadline) stopTimer() {
	if d.timer != nil && d.timer.Stop() {
		d.stopped = d.timerClock.Now()
	}
}

// hold stops the try's time until release is called. Holds may overlap.
func (d *deadline) hold() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.holds++
	if d.holds == 1 {
		d.heldSince = d.theirs.now()
		d.stopTimer()
	}
}

func (d *deadline) release() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.holds--
	if d.holds > 0 {
		return
	}
	d.held += d.theirs.now().Sub(d.heldSince)
	if !d.stopped.IsZero() {
		left := d.timerDue.Sub(d.stopped)
		d.timerDue, d.stopped = d.timerClock.Now().Add(left), time.Time{}
		d.timer.Reset(left)
	}
}

// timeHeld returns for how long the try has been held up so far.
func (d *deadline) timeHeld() time.Duration {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.heldSoFar()
}

func (d *deadline) heldSoFar() time.Duration {
	if d.holds > 0 {
		return d.held + d.theirs.now().Sub(d.heldSince)
	}
	return d.held
}

func (d *deadline) left() time.Duration { return d.at.Add(d.heldSoFar()).Sub(d.theirs.now()) }

// postpone returns a later deadline to ask the coordinator for, or zero if the present one is further off than margin.
// It asks for the time that the try has left, and for slack to be held up further.
func (d *deadline) postpone(margin, slack time.Duration) time.Time {
	d.mu.Lock()
	defer d.mu.Unlock()
	now := d.theirs.now()
	if d.expected.Sub(now) > margin {
		return time.Time{}
	}
	d.expected = now.Add(max(d.left(), margin) + slack).UTC()
	return d.expected
}
