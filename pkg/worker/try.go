package worker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/muster-fleet/muster/internal/process/backoff"
	"github.com/muster-fleet/muster/internal/process/panics"
	"github.com/muster-fleet/muster/internal/service/allow"
	"github.com/muster-fleet/muster/internal/wire/lease"
	"github.com/muster-fleet/muster/internal/wire/task"
	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/api"
)

const (
	// lastLookTimeout limits the final call of the Func, which is made after the deadline. It is measured in real time. The
	// coordinator allows for this time before it gives up on a silent worker.
	lastLookTimeout = 30 * time.Second
	// firstRetryDelay and maxRetryDelay bound the backoff after a backend's error, and after a watcher's panic.
	firstRetryDelay = time.Second
	maxRetryDelay   = 30 * time.Second
	// maxErrorsInCheck is how many backend errors in a row end a try under --check.
	maxErrorsInCheck = 3
	// progressInterval is the shortest time between a try's progress events. A try that ends sooner sends none.
	progressInterval = 5 * time.Second
	// lateWriteWindow is how long a backend may still carry out a write that it did not answer.
	lateWriteWindow = 2 * time.Minute
)

// try is one attempt at an action on a target. It calls the action's Func repeatedly until there is a result. Each of
// those calls is a "look".
type try struct {
	w        *Worker
	js       jetstream.JetStream
	lease    *lease.Lease
	msg      task.Message // the first message about this try
	sequence uint64       // where the log has that message
	cancel   context.CancelFunc
	wake     chan struct{}
	deadline deadline
	stopped  atomic.Bool                // the run is stopping
	aborted  atomic.Bool                // the run was stopped with `cancel --now`
	notes    atomic.Pointer[task.Notes] // from the latest task message
	// notesUpdated is signalled each time notes is set.
	notesUpdated chan struct{}
	progress     progress
	// startReporting starts reportWaits, unless it is running. wasQueued is set once the Func has returned Queued.
	startReporting func()
	wasQueued      atomic.Bool
	sent           sentEvents
	// expired is set once the try has timed out. It holds the changes and outputs so far, in case the coordinator extends
	// the deadline.
	expired atomic.Pointer[api.Result]

	// Only the try's own goroutine uses the remaining fields.
	handler       handler
	task          *Task
	bound         boundFunc        // nil until the parameters have been resolved
	lastWait      *statusError     // the latest Waiting or Working
	backendErrors int              // how many looks in a row could not ask the backend
	retryDelay    *backoff.Backoff // the delay after such a look
	starting      bool             // the outbox counts this try as starting
	noteTimedOut  bool             // the deadline passed while Remember waited for the coordinator
	timedOut      bool             // even the last look gave no result
	takenOverLate bool             // the try had been open for a while when this worker first read it
	writeSent     bool             // Begin has started a write
	writeFailed   bool             // a write has returned an error in the current look
	// unansweredAt is when a look last had a failed write and also returned a backend error. The backend may have
	// received that write without answering it.
	unansweredAt   time.Time
	lastProgress   string // the latest progress message that was reported
	lastProgressAt time.Time
	dependsOn      func(Unapplied) bool // from Task.DependsOn, or nil
}

func (t *try) wakeUp() {
	select {
	case t.wake <- struct{}{}:
	default:
	}
}

// setStarting tells the outbox whether the try is in its first look, so that its result may come at any moment.
func (t *try) setStarting(starting bool) {
	switch {
	case starting && !t.starting:
		t.w.outbox.starting.Add(1)
	case !starting && t.starting:
		t.w.outbox.starting.Add(-1)
	}
	t.starting = starting
}

// run carries out the try and reports its result. If the try timed out earlier and its deadline has been extended since,
// before holds the changes and outputs from that time.
func (t *try) run(ctx context.Context, inherited bool, before api.Result) {
	m, scrub := t.msg, scrubber{w: t.w, try: new(permanentSecrets)}
	t.task = &Task{
		ID: m.ID, Run: m.Run, Stage: m.Stage, Action: m.Action, Try: m.Try, Retry: m.Retry, Check: m.Check,
		Started: cmp.Or(m.Started, m.Opened), Opened: m.Opened, Follows: m.Follows, Inherited: inherited,
		Target: m.Target, Address: m.Address, Parent: m.Parent, ParentAddress: m.ParentAddress,
		Login: m.Login, Inputs: m.Inputs, Together: Cohort(m.Together),
		try:      t,
		scrub:    scrub,
		Log:      scrub.logger().With().Str("run", m.Run).Str("stage", m.Stage).Str("target", m.Target).Logger(),
		mayBegin: func() bool { return !t.stopped.Load() && t.lease.Valid() && ctx.Err() == nil },
	}
	t.task.result = before
	t.takenOverLate = inherited && t.task.Since(m.Opened) >= busyAfter
	t.retryDelay = backoff.New(firstRetryDelay, maxRetryDelay)
	ctx = t.observeWaits(logPanics(ctx, &t.task.Log))
	leave := t.w.watcherWaits.Join(ctx)
	defer leave()
	if err := panics.Catch(ctx, func() error {
		t.reportResult(ctx, t.lookUntilDone(ctx))
		return nil
	}); err != nil {
		// The panic may have come from encoding a change or an output. Drop both, so that reporting the failure does not panic
		// too.
		t.task.result.Changes, t.task.result.Outputs = nil, nil
		t.reportResult(ctx, t.panicResult(err))
	}
}

func (t *try) reportResult(ctx context.Context, result api.Result) {
	// A process that was frozen wakes up with its lease lost and its tries timed out. It must not report those timeouts:
	// the next holder of the lease decides the tries.
	if !t.lease.Valid() || ctx.Err() != nil {
		return
	}
	outcome := t.outcome(result)
	// Expired tells the coordinator that it may resume the try if its own deadline is later. Do not set it for a try that
	// waited for file descriptors. Such a try asked the coordinator for more time than it needed, so the coordinator's
	// deadline is too late, and the worker's timer decides.
	if t.timedOut && result.Status == api.Failed && t.deadline.timePaused() < busyAfter {
		outcome.Expired = true
		t.expired.Store(new(t.task.result))
	}
	t.report(api.WhatResult, outcome)
}

// panicResult returns the result of a try that panicked. The coordinator does not retry such a try automatically.
func (t *try) panicResult(err error) api.Result {
	message := t.w.describePanic(err)
	if t.mayHaveWritten() {
		message += "; a change may have been made"
	}
	return t.end(api.Failed, api.ReasonWorkerFault, message)
}

// mayHaveWritten tells whether this worker, or an earlier holder of the lease, may have sent a write in this try.
func (t *try) mayHaveWritten() bool {
	return t.writeSent || (t.task.Inherited && !t.msg.Check && t.handler.effect != action.Waits)
}

// lookUntilDone calls the Func until the try has a result. That result is meaningless if ctx has ended.
func (t *try) lookUntilDone(ctx context.Context) api.Result {
	handler, known := t.w.handlers[t.msg.Action]
	if !known {
		message := fmt.Sprintf("this version of %s has no action %s; upgrade the worker", t.w.service.Name, t.msg.Action)
		return t.end(api.Failed, api.ReasonInvalid, message)
	}
	t.handler = handler
	if t.msg.ReadOnly {
		t.handler.effect = action.Waits
	}
	if err := t.w.Allow(allow.Actions, t.msg.Action); err != nil {
		return t.end(api.Failed, api.ReasonInvalid, err.Error())
	}
	if t.w.cfg.OnTry != nil {
		err := t.w.cfg.OnTry(t.task)
		if failure, ok := errors.AsType[*statusError](err); ok {
			return t.end(api.Failed, failure.reason, failure.message)
		}
	}
	t.lastProgressAt = t.w.cfg.Clock.Now()
	inTime, expire := t.deadline.within(ctx)
	defer expire()
	expiredAtStart := inTime.Err() != nil
	for inTime.Err() == nil {
		err := t.look(inTime)
		if result, over := t.interpret(err); over {
			return result
		}
		t.setStarting(false)
		t.sleep(inTime, err)
	}
	if ctx.Err() != nil {
		return api.Result{}
	}
	return t.lastLook(ctx, expiredAtStart)
}

// look calls the Func once. It first resolves the parameters, unless an earlier look has done so.
func (t *try) look(ctx context.Context) error {
	t.writeFailed = false
	return panics.Catch(ctx, func() (err error) {
		if t.bound == nil {
			if t.bound, err = t.bind(ctx); err != nil {
				return err
			}
		}
		return t.bound(ctx, t.task)
	})
}

// interpret takes the error that a call of the Func returned. If that error ends the try, interpret returns the result
// and true.
func (t *try) interpret(err error) (result api.Result, over bool) {
	var state *statusError
	switch {
	case err == nil:
		return t.qualify(t.end(api.Succeeded, "", t.task.result.Message)), true
	case panics.Is(err):
		return t.panicResult(err), true
	case errors.Is(err, errWouldChange):
		return t.qualify(t.end(api.Succeeded, "", "would change")), true
	case errors.Is(err, allow.ErrRefused):
		return t.end(api.Failed, api.ReasonInvalid, err.Error()), true
	case !errors.As(err, &state):
		t.backendErrors++
		if t.writeFailed {
			t.unansweredAt = t.w.cfg.Clock.Now()
		}
		if t.msg.Check && t.backendErrors >= maxErrorsInCheck {
			return t.fail(api.ReasonUnreachable, err.Error()), true
		}
	case state.status == api.Failed && IsCertain(err):
		return t.end(api.Failed, state.reason, state.message), true
	case state.reason == api.ReasonUnchecked && !t.msg.Check:
		return t.end(api.Failed, api.ReasonWorkerFault, "the action returned Unchecked outside a check: "+state.message), true
	case state.status != api.Running:
		return t.qualify(t.end(state.status, state.reason, state.message)), true
	case t.msg.Check && !state.underWay && !state.queued:
		return t.wouldWait(state.message), true
	default:
		t.backendErrors = 0
		t.retryDelay.Reset()
		// errNotBegun says nothing about the target's state, so keep the earlier message if there is one.
		if !errors.Is(err, errNotBegun) || t.lastWait == nil {
			t.lastWait = state
		}
	}
	if t.stopped.Load() && !t.mayBeUnderWay(err) {
		return t.end(api.Skipped, api.ReasonRunStopped, err.Error()), true
	}
	return api.Result{}, false
}

// mayBeUnderWay tells, after a call of the Func, whether the backend may still be carrying out a change. A run that stops
// waits for such a try, so that the target stays locked until the change is over.
func (t *try) mayBeUnderWay(lookErr error) bool {
	switch {
	case t.backendErrors > 0 && t.mayHaveWritten():
		return true
	case !t.unansweredAt.IsZero() && t.w.cfg.Clock.Since(t.unansweredAt) < lateWriteWindow && !t.task.last:
		return true
	}
	return t.lastWait != nil && t.lastWait.underWay && !errors.Is(lookErr, errNotBegun)
}

// sleep waits until the Func is due to be called again. why is the error that the Func last returned. If that error's
// text has changed, sleep reports the text as progress, but no sooner than progressInterval after the previous report.
func (t *try) sleep(ctx context.Context, why error) {
	clock, wait := t.w.cfg.Clock, cmp.Or(t.task.interval, t.handler.interval)
	if t.backendErrors > 0 {
		wait = t.retryDelay.Next()
	}
	if state, ok := errors.AsType[*statusError](why); ok && state.queued {
		defer t.pauseInQueue()()
	} else if t.wasQueued.Load() {
		t.leaveQueue()
	}
	nextLook := clock.NewTimer(wait)
	defer nextLook.Stop()
	var reportDue <-chan time.Time
	if why.Error() != t.lastProgress {
		timer := clock.NewTimer(clock.Until(t.lastProgressAt.Add(progressInterval)))
		defer timer.Stop()
		reportDue = timer.Chan()
	}
	for {
		select {
		case <-reportDue:
			t.lastProgress, t.lastProgressAt = why.Error(), clock.Now()
			progress := api.Result{Status: api.Running, Message: t.lastProgress}
			if t.backendErrors > 0 {
				progress.Reason = api.ReasonUnreachable
			}
			t.reportWaiting(progress)
			continue
		case <-nextLook.Chan():
		case <-t.wake:
		case <-ctx.Done():
		}
		return
	}
}

// lastLook calls the Func one final time after the deadline, and returns the try's result. expiredAtStart means that the
// deadline passed while no worker was active.
//
// If the next step was a write that muster could not make during an outage, the target is not to blame. The reason is
// then api.ReasonInterrupted, and the coordinator gives the target its full timeout again.
func (t *try) lastLook(ctx context.Context, expiredAtStart bool) api.Result {
	ctx, cancel := t.deadline.lastLook(ctx)
	defer cancel()
	t.task.last = true
	err := t.look(ctx)
	if result, over := t.interpret(err); over {
		return result
	}
	t.timedOut = true
	if t.backendErrors > 0 {
		return t.fail(api.ReasonUnreachable, fmt.Sprintf("no answer after %s: %v", task.Span(t.msg.Limit), err))
	}
	if t.noteTimedOut && errors.Is(err, errNotBegun) {
		return t.fail(api.ReasonInterrupted, "timed out because no coordinator was running to record the next step")
	}
	if expiredAtStart && errors.Is(err, errNotBegun) {
		return t.fail(api.ReasonInterrupted, "timed out because no "+t.w.service.Name+" was running to take the next step")
	}
	return t.fail(api.ReasonTimeout, t.lastWait.message+" after "+task.Span(t.msg.Limit))
}

// fail returns a failed result. In a check, the result may be unchecked instead; see qualify.
func (t *try) fail(reason, message string) api.Result {
	return t.qualify(t.end(api.Failed, reason, message))
}

// end returns a result with the changes and outputs that the Func has reported so far.
func (t *try) end(status api.Status, reason, message string) api.Result {
	result := t.task.result
	result.Status, result.Reason, result.Message = status, reason, message
	return result
}
