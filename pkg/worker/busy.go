package worker

import (
	"context"
	"sync"
	"time"

	"github.com/muster-fleet/muster/internal/process/descriptors"
	"github.com/muster-fleet/muster/pkg/api"
)

// A worker with thousands of targets can run short of file descriptors, and its tries then wait in a queue. That is not
// the target's fault. So a try's timeout is paused while the try waits, and the worker reports itself as busy.

const (
	// busyAfter is how long a try must have waited in total before the coordinator is told.
	busyAfter = time.Second
	// busyReportedFor is how long a try is still reported as busy after its last wait. The action's next poll may have to
	// wait again, and the status should not keep switching between busy and not busy.
	busyReportedFor = 30 * time.Second
)

// progress holds the status that is reported for a try until it has a result.
type progress struct {
	mu sync.Mutex
	// waiting is what the action last said that it is waiting for. It is not reported while busy is true.
	waiting api.Result
	busy    bool
}

// observeWaits returns a context under which any wait for a file descriptor pauses the try's timer. The first wait
// starts reportWaits, which runs until ctx ends.
func (t *try) observeWaits(ctx context.Context) context.Context {
	t.startReporting = sync.OnceFunc(func() { go t.reportWaits(ctx) })
	return descriptors.Observe(ctx, func() func() {
		t.startReporting()
		t.w.descriptorWaits.Add(1)
		t.deadline.pause()
		return func() {
			t.deadline.resume()
			t.w.descriptorWaits.Add(-1)
		}
	})
}

// pauseInQueue pauses the try's timer after the Func has returned Queued.
func (t *try) pauseInQueue() (resume func()) {
	t.wasQueued.Store(true)
	t.startReporting()
	t.deadline.pause()
	return t.deadline.resume
}

// leaveQueue tells the coordinator how long the try has been queued. A worker that takes the try over knows only the
// coordinator's deadline, and would otherwise count that time against the target.
func (t *try) leaveQueue() {
	t.progress.mu.Lock()
	defer t.progress.mu.Unlock()
	if newDeadline := t.deadline.catchUp(); !newDeadline.IsZero() {
		t.reportProgress(newDeadline)
	}
}

// reportWaits tells the coordinator when the try is waiting for file descriptors. It also asks the coordinator to extend
// the deadline before that deadline passes.
func (t *try) reportWaits(ctx context.Context) {
	clock := t.w.cfg.Clock
	interval := min(progressInterval, max(t.msg.Limit/4, 100*time.Millisecond))
	ticker := clock.NewTicker(interval)
	defer ticker.Stop()
	var pausedBefore time.Duration // the total at the previous tick
	var lastPausedAt time.Time
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.Chan():
		}
		paused := t.deadline.timePaused()
		if paused < busyAfter {
			continue
		}
		if paused > pausedBefore {
			pausedBefore, lastPausedAt = paused, clock.Now()
		}
		// Each extension is at least as long as the try's age, so a try needs only a few.
		newDeadline := t.deadline.postpone(2*interval, max(t.deadline.now().Sub(t.msg.Opened), t.msg.Limit))
		// An action that has a queue says for itself what the try is waiting for.
		t.reportBusy(clock.Now().Sub(lastPausedAt) < busyReportedFor && !t.wasQueued.Load(), newDeadline)
	}
}

// reportBusy sends a progress event if busy has changed, or if there is a newDeadline to ask for.
func (t *try) reportBusy(busy bool, newDeadline time.Time) {
	p := &t.progress
	p.mu.Lock()
	defer p.mu.Unlock()
	if busy == p.busy && newDeadline.IsZero() {
		return
	}
	p.busy = busy
	t.reportProgress(newDeadline)
}

// StartOver says that the action must begin its wait again, because the progress of an earlier worker was in that worker's
// memory. If this worker has taken the try over, the target gets its full timeout from now. Call it at most once in a try.
func (t *Task) StartOver() {
	if t.try.takenOverLate && !t.last {
		t.try.requestFullTimeout()
	}
}

// requestFullTimeout asks the coordinator to restart the try's timeout from now. It is called when a change begins late
// because no worker was running. That delay is not the target's fault, so it must not use up the target's time.
func (t *try) requestFullTimeout() {
	t.progress.mu.Lock()
	defer t.progress.mu.Unlock()
	t.reportProgress(t.deadline.now().Add(t.msg.Limit).UTC())
}

// reportProgress sends a progress event. Unless newDeadline is zero, the event asks the coordinator for that deadline.
// The caller must hold t.progress.mu.
func (t *try) reportProgress(newDeadline time.Time) {
	outcome := t.outcome(t.progress.waiting)
	if t.progress.busy {
		outcome.Reason, outcome.Message = api.ReasonWorkerBusy, "waiting for a file descriptor: "+descriptors.Shortage()
	}
	outcome.Status, outcome.Deadline = api.Running, newDeadline
	t.report(api.WhatProgress, outcome)
}

// reportWaiting reports what the action is waiting for.
func (t *try) reportWaiting(waiting api.Result) {
	p := &t.progress
	p.mu.Lock()
	defer p.mu.Unlock()
	p.waiting = waiting
	if !p.busy {
		t.report(api.WhatProgress, t.outcome(waiting))
	}
}
