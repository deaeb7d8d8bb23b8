package worker_test

import (
	"context"
	"encoding/json"
	"sync/atomic"
	"testing"
	"time"
	"unsafe"

	"github.com/jonboulle/clockwork"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/testkit/bustest"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/bus"
	"github.com/muster-fleet/muster/pkg/worker"
)

var skews = []time.Duration{7 * time.Minute, -7 * time.Minute}

func never(context.Context, *worker.Task, params) error { return worker.Waiting("off") }

// reportedAt returns the timestamp of a target's latest result event.
func reportedAt(t *testing.T, b *bustest.Bus, target string) time.Time {
	t.Helper()
	events, err := b.JS.Stream(t.Context(), api.StreamEvents)
	require.NoError(t, err)
	last, err := events.GetLastMsgForSubject(t.Context(), api.EventSubject(service.Noun, api.WhatResult, target))
	require.NoError(t, err)
	var event api.Event[api.Outcome]
	require.NoError(t, json.Unmarshal(last.Data, &event))
	return event.Time
}

func doctor(t *testing.T, b *bustest.Bus) (finding *api.Finding) {
	t.Helper()
	require.Eventually(t, func() bool {
		var err error
		finding, err = bus.Request[api.Finding](t.Context(), b.Conn, api.DoctorSubject(service.Name), struct{}{})
		return err == nil
	}, time.Minute, 10*time.Millisecond)
	return finding
}

func TestASkewedWorkerGivesATryItsTime(t *testing.T) {
	for _, skew := range skews {
		b, clock := bustest.Start(t), clockwork.NewFakeClock()
		b.Clock = clock
		cfg, ages := b.Worker(), make(chan time.Duration, 1000)
		cfg.Clock = bustest.Skewed(clock, skew)
		serve(b, cfg, func(_ context.Context, task *worker.Task, _ params) error {
			if !task.Last() {
				ages <- task.Since(task.Opened)
			}
			return worker.Waiting("off")
		})
		try := b.Open(bustest.Try{Action: wait.Action(), Target: "a", Timeout: 6 * time.Minute})
		for _, step := range []time.Duration{6*time.Minute - 5*time.Second, 5 * time.Second} {
			waiting, cancel := context.WithTimeout(t.Context(), 20*time.Second)
			require.NoError(t, clock.BlockUntilContext(waiting, 2), "the deadline and the next look")
			cancel()
			clock.Advance(step)
		}
		assert.Equal(t, api.ReasonTimeout, try.Result().Reason)
		assert.Less(t, (<-ages).Abs(), 5*time.Second)
		assert.WithinDuration(t, clock.Now(), reportedAt(t, b, "a"), 6*time.Second, "the time is the coordinator's")
	}
}

// In this test, the clocks of the coordinator, NATS and the worker all disagree.
func TestAnInheritedTryHasTheTimeThatIsLeft(t *testing.T) {
	for _, skew := range skews {
		b := bustest.Start(t)
		b.Clock = bustest.Skewed(clockwork.NewRealClock(), time.Hour)
		cfg, began := b.Worker(), time.Now()
		cfg.Clock = bustest.Skewed(b.Clock, skew)
		over := b.Open(bustest.Try{Action: change.Action(), Target: "over", Timeout: time.Millisecond})
		open := b.Open(bustest.Try{Action: change.Action(), Target: "open", Timeout: 6 * time.Minute})
		<-time.After(50 * time.Millisecond) // NATS cannot use a fake clock, so real time must pass
		serve(b, cfg, func(_ context.Context, task *worker.Task, _ params) error {
			assert.GreaterOrEqual(t, task.Since(task.Opened), 40*time.Millisecond)
			assert.LessOrEqual(t, task.Since(task.Opened), time.Since(began))
			return task.Begin(func() error { return nil })
		})
		assert.Equal(t, api.Succeeded, open.Result().Status)
		assert.Equal(t, api.ReasonInterrupted, over.Result().Reason)
	}
}

// steppedClock simulates a change of the system time. Its wall time is offset by step, while its monotonic reading is not
// affected.
type steppedClock struct {
	clockwork.Clock
	step atomic.Int64
}

func (c *steppedClock) Now() time.Time {
	type layout struct {
		wall      uint64
		monotonic int64
	}
	now := time.Now()
	stepped := now.Add(time.Duration(c.step.Load()))
	(*layout)(unsafe.Pointer(&stepped)).monotonic = (*layout)(unsafe.Pointer(&now)).monotonic
	return stepped
}

func TestAClockThatIsSteppedDuringATry(t *testing.T) {
	b, clock := bustest.Start(t), &steppedClock{Clock: clockwork.NewRealClock()}
	b.Clock = clock.Clock
	cfg := b.Worker()
	cfg.Clock = clock
	serve(b, cfg, func(ctx context.Context, task *worker.Task, _ params) error {
		clock.step.Add(int64(7 * time.Minute))
		// Remember makes the coordinator send the task again, so the worker gets a message after the clock change.
		if err := task.Remember(ctx, "a", "b"); err != nil {
			return err
		}
		assert.Less(t, task.Since(task.Opened), time.Minute)
		return task.Begin(func() error { return ctx.Err() })
	})
	assert.Equal(t, api.Succeeded, b.Do(bustest.Try{Action: change.Action(), Target: "a", Timeout: 6 * time.Minute}).Status)
	assert.WithinDuration(t, time.Now(), reportedAt(t, b, "a"), time.Minute)
	assert.Regexp(t, `; its clock is (7m|6m5.s|7m.s) ahead of the NATS server's$`, doctor(t, b).Message)
	clock.step.Store(0)
	assert.NotContains(t, doctor(t, b).Message, "clock")
}

func TestTheCoordinatorMovesADeadline(t *testing.T) {
	b := bustest.Start(t)
	serve(b, b.Worker(), never)
	began := b.Clock.Now()
	try := b.Open(bustest.Try{Action: wait.Action(), Target: "a", Timeout: 10 * time.Minute})
	try.Progress("off")
	try.MoveDeadline(began.Add(15 * time.Minute))
	assert.Equal(t, api.ReasonTimeout, try.Result().Reason)
	assert.InDelta(t, 15, reportedAt(t, b, "a").Sub(began).Minutes(), 1)
}
