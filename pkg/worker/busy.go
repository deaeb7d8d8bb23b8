package worker

import (
	"context"
	"sync"
	"time"

	"github.com/muster-fleet/muster/internal/process/descriptors"
	"github.com/muster-fleet/muster/pkg/api"
)

const (
	// busyAfter is how long a try must have been held up for the coordinator to be told.
	busyAfter = time.Second
	// busyLingers is how long that is left standing after the last wait, since the next look may have to wait again.
	busyLingers = 30 * time.Second
)

// progress is what a try has to say while it is open.
type progress struct {
	mu sync.Mutex
	// own is what the action has last said. It is kept back while the worker is reported as busy.
	own  api.Result
	busy bool
}

// observeWaits returns a context in which a wait for a descriptor stops the try's time. It lasts until ctx ends.
func (t *try) observeWaits(ctx context.Context) context.Context {
	explain := sync.OnceFunc(func() { go t.explainWaits(ctx) })
	return descriptors.Observe(ctx, func() func() {
		explain()
		t.w.waits.Add(1)
		t.deadline.hold()
		return func() {
			t.deadline.release()
			t.w.waits.Add(-1)
		}
	})
}

// explainWaits tells the coordinator that the try is held up, and has it move its deadline before that passes.
func (t *try) explainWaits(ctx context.Context) {
	clock := t.w.cfg.Clock
	every := min(progressEvery, max(t.msg.Limit/4, 100*time.Millisecond))
	ticker := clock.NewTicker(every)
	defer ticker.Stop()
	var explained time.Duration // of the time held
	var lastHeld time.Time
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.Chan():
		}
		held := t.deadline.timeHeld()
		if held < busyAfter {
			continue
		}
		if held > explained {
			explained, lastHeld = held, clock.Now()
		}
		// Each request doubles the try's age, so there are few.
		later := t.deadline.postpone(2*every, max(t.deadline.now().Sub(t.msg.Opened), t.msg.Limit))
		t.sayBusy(clock.Now().Sub(lastHeld) < busyLingers, later)
	}
}

// sayBusy reports a change in whether the try is held up, and a request for a later deadline unless that is zero.
func (t *try) sayBusy(busy bool, later time.Time) {
	p := &t.progress
	p.mu.Lock()
	defer p.mu.Unlock()
	if busy == p.busy && later.IsZero() {
		return
	}
	p.busy = busy
	t.reportProgress(later)
}

// askForWholeTimeout is for a change that begins late because no worker was there. The target is not to blame for that.
func (t *try) askForWholeTimeout() {
	t.progress.mu.Lock()
	defer t.progress.mu.Unlock()
	t.reportProgress(t.deadline.now().Add(t.msg.Limit).UTC())
}

// reportProgress needs the lock of t.progress.
func (t *try) reportProgress(later time.Time) {
	outcome := t.outcome(t.progress.own)
	if t.progress.busy {
		outcome.Reason, outcome.Message = api.ReasonWorkerBusy, "waiting for a file descriptor: "+descriptors.Shortage()
	}
	outcome.Status, outcome.Deadline = api.Running, later
	t.report(api.WhatProgress, outcome)
}

// say reports what the action is waiting for.
func (t *try) say(own api.Result) {
	p := &t.progress
	p.mu.Lock()
	defer p.mu.Unlock()
	p.own = own
	if !p.busy {
		t.report(api.WhatProgress, t.outcome(own))
	}
}
