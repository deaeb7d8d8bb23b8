package worker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/muster-fleet/muster/internal/process/panics"
	"github.com/muster-fleet/muster/internal/service/allow"
	"github.com/muster-fleet/muster/internal/wire/lease"
	"github.com/muster-fleet/muster/internal/wire/task"
	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/api"
)

const (
	// lastLookLimit bounds the look that decides, in real time. The coordinator's backstop allows for it.
	lastLookLimit = 30 * time.Second
	// askAgain is the first pause after a backend could not be asked. It doubles up to askAgainMax.
	askAgain    = time.Second
	askAgainMax = 30 * time.Second
	// checkAsks is how often a check asks a backend that does not answer.
	checkAsks = 3
	// progressEvery spaces a try's progress events, and spares quick tries any.
	progressEvery = 5 * time.Second
	// lateArrival is how long after a write that got no answer the backend may still carry it out.
	lateArrival = 2 * time.Minute
)

// try drives one task from its first look to its outcome.
type try struct {
	w        *Worker
	js       jetstream.JetStream
	held     *lease.Lease
	msg      task.Message
	cancel   context.CancelFunc
	wake     chan struct{}
	deadline deadline
	stopped  atomic.Bool
	notes    atomic.Pointer[task.Notes] // from the latest task message
	noted    chan struct{}              // signalled when such a message comes
	progress progress
	sent     sent
	// expired is the outcome, once the try has failed for lack of time.
	expired atomic.Pointer[api.Result]

	// The rest belongs to the try's own goroutine.
	handler  handler
	task     *Task
	bound    look
	seen     *answer // the last Waiting or Working
	failures int     // looks in a row that could not ask
	unheard  bool    // the time ran out while a note waited for the coordinator
	begun    bool    // a write has been sent
	ranOut   bool    // the last look has not decided the try
	late     bool    // it had been open for a while when this worker took it up
	// writeFailed tells that one has returned an error in this look. If that was the look's error too, the write may
	// not have been answered, and unanswered is when that last happened.
	writeFailed bool
	unanswered  time.Time
	said        string
	saidAt      time.Time
}

func (t *try) wakeUp() {
	select {
	case t.wake <- struct{}{}:
	default:
	}
}

// run drives the try. before is what it had found when it expired, if it has been given more time since.
func (t *try) run(ctx context.Context, inherited bool, before api.Result) {
	m, scrub := t.msg, scrubber{w: t.w, try: new(kept)}
	t.task = &Task{
		ID: m.ID, Run: m.Run, Stage: m.Stage, Action: m.Action, Try: m.Try, Retry: m.Retry, Check: m.Check,
		Started: cmp.Or(m.Started, m.Opened), Opened: m.Opened, Inherited: inherited,
		Target: m.Target, Address: m.Address, Parent: m.Parent, ParentAddress: m.ParentAddress, Inputs: m.Inputs,
		try:      t,
		scrub:    scrub,
		Log:      scrub.logger().With().Str("run", m.Run).Str("stage", m.Stage).Str("target", m.Target).Logger(),
		mayBegin: func() bool { return !t.stopped.Load() && t.held.Valid() && ctx.Err() == nil },
	}
	t.task.result, t.late = before, inherited && t.task.Since(m.Opened) >= busyAfter
	ctx = t.observeWaits(logPanics(ctx, &t.task.Log))
	defer t.w.sharedWaits.Join(ctx)()
	if err := panics.Catch(ctx, func() error {
		t.conclude(ctx, t.pursue(ctx))
		return nil
	}); err != nil {
		// The panic may have come from encoding a change or an output, and must not happen again.
		t.task.result.Changes, t.task.result.Outputs = nil, nil
		t.conclude(ctx, t.fault(err))
	}
}

func (t *try) conclude(ctx context.Context, result api.Result) {
	// A holder that wakes from a pause finds its tries expired. Their outcome is for the next holder to say.
	if !t.held.Valid() || ctx.Err() != nil {
		return
	}
	outcome := t.outcome(result)
	// A try that was held up has asked for more time than it is owed, so only its own timer counts.
	if t.ranOut && result.Status == api.Failed && t.deadline.timeHeld() < busyAfter {
		outcome.Expired = true
		t.expired.Store(new(t.task.result))
	}
	t.report(api.WhatResult, outcome)
}

// fault ends a try that has met a panic. The coordinator does not retry it by itself.
func (t *try) fault(err error) api.Result {
	message := t.w.faultMessage(err)
	if t.mayHaveWritten() {
		message += "; a change may have been made"
	}
	return t.end(api.Failed, api.ReasonWorkerFault, message)
}

// mayHaveWritten tells whether a write may have been sent in this try, by this worker or by the one before it.
func (t *try) mayHaveWritten() bool {
	return t.begun || (t.task.Inherited && !t.msg.Check && t.handler.effect != action.Waits)
}

// pursue looks until there is an outcome. Its result means nothing once ctx has ended.
func (t *try) pursue(ctx context.Context) api.Result {
	var known bool
	if t.handler, known = t.w.handlers[t.msg.Action]; !known {
		return t.end(api.Failed, api.ReasonInvalid, fmt.Sprintf("this %s cannot do %s", t.w.service.Name, t.msg.Action))
	}
	if err := t.w.Allow(allow.Actions, t.msg.Action); err != nil {
		return t.end(api.Failed, api.ReasonInvalid, err.Error())
	}
	if t.w.cfg.OnTry != nil {
		if failure, ok := errors.AsType[*answer](t.w.cfg.OnTry(t.task)); ok {
			return t.end(api.Failed, failure.reason, failure.message)
		}
	}
	t.saidAt = t.w.cfg.Clock.Now()
	inTime, expire := t.deadline.within(ctx)
	defer expire()
	outage := inTime.Err() != nil
	for inTime.Err() == nil {
		err := t.look(inTime)
		if result, over := t.judge(err); over {
			return result
		}
		t.pause(inTime, err)
	}
	if ctx.Err() != nil {
		return api.Result{}
	}
	return t.lastLook(ctx, outage)
}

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

// judge tells whether what a look returned ends the try.
func (t *try) judge(err error) (result api.Result, over bool) {
	var a *answer
	switch {
	case err == nil:
		return t.end(api.Succeeded, "", t.task.result.Message), true
	case panics.Is(err):
		return t.fault(err), true
	case errors.Is(err, errWouldChange):
		return t.end(api.Succeeded, "", "would change"), true
	case errors.Is(err, allow.ErrRefused):
		return t.end(api.Failed, api.ReasonInvalid, err.Error()), true
	case !errors.As(err, &a):
		t.failures++
		if t.writeFailed {
			t.unanswered = t.w.cfg.Clock.Now()
		}
		if t.msg.Check && t.failures >= checkAsks {
			return t.fail(api.ReasonUnreachable, err.Error()), true
		}
	case a.status == api.Failed:
		return t.fail(a.reason, a.message), true
	case a.status != api.Running:
		return t.end(a.status, a.reason, a.message), true
	case t.msg.Check && !a.underWay:
		return t.end(api.Succeeded, "", "would wait: "+a.message), true
	default:
		t.failures = 0
		if !errors.Is(err, errTooLate) || t.seen == nil {
			t.seen = a
		}
	}
	if t.stopped.Load() && !t.mayBeUnderWay(err) {
		return t.end(api.Skipped, api.ReasonRunStopped, err.Error()), true
	}
	return api.Result{}, false
}

// mayBeUnderWay tells, after a look, whether a change may be going on at the backend. A run that stops waits for such a
// try, which keeps its target's lock.
func (t *try) mayBeUnderWay(looked error) bool {
	switch {
	case t.failures > 0 && t.mayHaveWritten():
		return true
	case !t.unanswered.IsZero() && t.w.cfg.Clock.Since(t.unanswered) < lateArrival && !t.task.last:
		return true
	}
	return t.seen != nil && t.seen.underWay && !errors.Is(looked, errTooLate)
}

// pause waits for the next look, and says what the try is waiting for once that has taken a while.
func (t *try) pause(ctx context.Context, why error) {
	clock, wait := t.w.cfg.Clock, cmp.Or(t.task.pause, t.handler.every)
	if t.failures > 0 {
		wait = min(askAgain<<min(t.failures-1, 5), askAgainMax)
	}
	again := clock.NewTimer(wait)
	defer again.Stop()
	var due <-chan time.Time
	if why.Error() != t.said {
		timer := clock.NewTimer(clock.Until(t.saidAt.Add(progressEvery)))
		defer timer.Stop()
		due = timer.Chan()
	}
	for {
		select {
		case <-due:
			t.said, t.saidAt = why.Error(), clock.Now()
			progress := api.Result{Status: api.Running, Message: t.said}
			if t.failures > 0 {
				progress.Reason = api.ReasonUnreachable
			}
			t.say(progress)
			continue
		case <-again.Chan():
		case <-t.wake:
		case <-ctx.Done():
		}
		return
	}
}

// lastLook decides a try whose time is up. If it ran out during an outage and the next step was muster's to take,
// the target is not to blame, and the coordinator gives it the time again.
func (t *try) lastLook(ctx context.Context, outage bool) api.Result {
	ctx, cancel := t.deadline.lastLook(ctx)
	defer cancel()
	t.task.last = true
	err := t.look(ctx)
	if result, over := t.judge(err); over {
		return result
	}
	t.ranOut = true
	if t.failures > 0 {
		return t.fail(api.ReasonUnreachable, fmt.Sprintf("no answer after %s: %v", task.Span(t.msg.Limit), err))
	}
	if t.unheard && errors.Is(err, errTooLate) {
		return t.fail(api.ReasonInterrupted, "the time ran out while no coordinator was there to record the next step")
	}
	if outage && errors.Is(err, errTooLate) {
		return t.fail(api.ReasonInterrupted, "the time ran out while no "+t.w.service.Name+" was there to act")
	}
	return t.fail(api.ReasonTimeout, t.seen.message+" after "+task.Span(t.msg.Limit))
}

// fail ends the try as a failure, unless it is a wait under --check, which fails nobody.
func (t *try) fail(reason, message string) api.Result {
	if t.msg.Check && t.handler.effect != action.Changes {
		return t.end(api.Succeeded, "", "would wait: "+message)
	}
	return t.end(api.Failed, reason, message)
}

func (t *try) end(status api.Status, reason, message string) api.Result {
	result := t.task.result
	result.Status, result.Reason, result.Message = status, reason, message
	return result
}
