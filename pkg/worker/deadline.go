package worker

import (
	"context"
	"sync"
	"time"

	"github.com/jonboulle/clockwork"
)

// deadline tracks when a try times out. Task messages give that time by the coordinator's clock, and a local timer
// enforces it. The timer is paused while the try waits for file descriptors.
type deadline struct {
	mu          sync.Mutex
	coordinator *remoteClock // the coordinator's clock, which at, expected and pausedSince use
	at          time.Time    // the deadline, before pauses are added
	// expected is the deadline that the coordinator knows, or has been asked for. The coordinator is not told of each
	// pause.
	expected time.Time

	pauses      int // the number of calls to pause that have not been resumed yet
	pausedSince time.Time
	paused      time.Duration // the total of the pauses that have ended

	// timer cancels the context that was returned by d.within or d.lastLook. It fires when timerClock shows timerDue.
	timer      clockwork.Timer
	timerClock clockwork.Clock
	timerDue   time.Time
	stopped    time.Time // when a pause stopped the timer, by timerClock; zero if it is not paused
	last       bool      // d.lastLook started the timer, so d.set must not extend it
}

// set applies the deadline from a task message. A deadline only ever moves later, so an earlier time is ignored.
func (d *deadline) set(at time.Time, coordinator *remoteClock) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.coordinator == nil {
		d.coordinator, d.at, d.expected = coordinator, at, at
		return
	}
	later := at.Sub(d.expected)
	if later <= 0 {
		return
	}
	ahead := coordinator.now().Sub(d.coordinator.now()) // after a takeover, the new coordinator's clock may differ
	d.coordinator, d.expected = coordinator, at
	d.at = d.at.Add(later)
	d.pausedSince = d.pausedSince.Add(ahead)
	if d.timer != nil && !d.last {
		d.timerDue = d.timerDue.Add(later - ahead)
		wasRunning := d.timer.Stop()
		if wasRunning {
			d.timer.Reset(d.timerDue.Sub(d.timerClock.Now()))
		}
	}
}

// now returns the coordinator's time.
func (d *deadline) now() time.Time {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.coordinator.now()
}

// within returns a context that ends at the deadline, and follows any later extension. If the deadline has passed, the
// context has already ended.
func (d *deadline) within(ctx context.Context) (context.Context, context.CancelFunc) {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.start(ctx, d.coordinator.clock, d.left())
}

// lastLook returns the context for the final call of the Func, which is made after the deadline. The context ends after
// lastLookTimeout, in real time. Time spent waiting for file descriptors does not count.
func (d *deadline) lastLook(ctx context.Context) (context.Context, context.CancelFunc) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.last = true
	return d.start(ctx, clockwork.NewRealClock(), lastLookTimeout)
}

// start returns a context that is cancelled once the duration left has passed. Its timer replaces d.timer. The caller
// must hold d.mu.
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
	if d.pauses > 0 {
		d.stopTimer()
	}
	return ctx, func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		timer.Stop()
		if d.timer == timer {
			d.timer, d.stopped = nil, time.Time{}
		}
		expire()
	}
}

func (d *deadline) stopTimer() {
	if d.timer == nil {
		return
	}
	wasRunning := d.timer.Stop()
	if wasRunning {
		d.stopped = d.timerClock.Now()
	}
}

// pause stops the try's timer until resume is called. Pauses may overlap.
func (d *deadline) pause() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.pauses++
	if d.pauses == 1 {
		d.pausedSince = d.coordinator.now()
		d.stopTimer()
	}
}

func (d *deadline) resume() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.pauses--
	if d.pauses > 0 {
		return
	}
	d.paused += d.coordinator.now().Sub(d.pausedSince)
	if !d.stopped.IsZero() {
		left := d.timerDue.Sub(d.stopped)
		d.timerDue, d.stopped = d.timerClock.Now().Add(left), time.Time{}
		d.timer.Reset(left)
	}
}

// timePaused returns how long the timer has been paused in total.
func (d *deadline) timePaused() time.Duration {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.pausedSoFar()
}

func (d *deadline) pausedSoFar() time.Duration {
	if d.pauses > 0 {
		return d.paused + d.coordinator.now().Sub(d.pausedSince)
	}
	return d.paused
}

func (d *deadline) timeLeft() time.Duration {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.left()
}

func (d *deadline) left() time.Duration { return d.at.Add(d.pausedSoFar()).Sub(d.coordinator.now()) }

// postpone returns a later deadline to ask the coordinator for. It returns zero if the coordinator's deadline is still
// more than margin away. The new deadline covers the time that the try has left, plus slack for further pauses.
func (d *deadline) postpone(margin, slack time.Duration) time.Time {
	d.mu.Lock()
	defer d.mu.Unlock()
	now := d.coordinator.now()
	if d.expected.Sub(now) > margin {
		return time.Time{}
	}
	d.expected = now.Add(max(d.left(), margin) + slack).UTC()
	return d.expected
}

// catchUp returns the deadline to ask the coordinator for, so that it covers the pauses so far. It returns zero if the
// coordinator's deadline is late enough, or less than busyAfter too early.
func (d *deadline) catchUp() time.Time {
	d.mu.Lock()
	defer d.mu.Unlock()
	actual := d.at.Add(d.pausedSoFar()).UTC()
	if actual.Sub(d.expected) < busyAfter {
		return time.Time{}
	}
	d.expected = actual
	return actual
}
