package coordinator_test

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/testkit/bustest"
	"github.com/muster-fleet/muster/internal/wire/store"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/worker"
)

const eventPlan = "targets: {all: [a, b]}\nstages: [{name: wait, action: event.wait, targets: all, with: {event: done}}]"

func TestCommandsWaitForACoordinatorAndAreCarriedOutOnce(t *testing.T) {
	r := newRig(t)
	r.work()
	r.publish(api.CommandStart, statePlan("a")) // with no id, so that a repeat would be a second run
	r.publish(api.CommandStart, request("doomed", statePlan("b")))
	r.publish(api.CommandCancel, api.RunRequest{Run: "doomed"})
	for range 2 {
		stop := r.lead()
		assert.Equal(t, api.Cancelled, r.verdict("doomed"))
		r.await("*.ended.apply.a")
		last := r.publish(api.CommandCancel, "{}")
		bustest.Await(r.Bus, "muster.event.command.refused.>", 0, func(r api.Refusal) bool { return r.Sequence == last })
		runs, err := r.Runs(t.Context())
		require.NoError(t, err)
		assert.Len(t, runs, 2)
		stop()
	}
	assert.Equal(t, 1, r.tried(), "the cancelled run started nothing")
}

func TestALargeRunHoldsUpNoOther(t *testing.T) {
	r := newRig(t)
	r.publish(api.CommandStart, request("large", statePlan(`"h[1:600]"`)))
	r.publish(api.CommandStart, request("small", statePlan("a")))
	r.lead()
	r.await("large.try.apply.h600")
	r.await("small.try.apply.a")
	var last string
	query := store.Query{Stream: api.StreamLog, Subjects: "muster.run.*.try.>"}
	require.NoError(t, store.Read(t.Context(), r.JS, query, func(m store.Message) error {
		last = m.Subject
		return nil
	}))
	assert.Equal(t, "muster.run.large.try.apply.h600", last)
}

func TestAStandbyGoesOnWithTheSameTries(t *testing.T) {
	r := newRig(t)
	r.work()
	r.answer("a", worker.Working("applying"))
	stop := r.lead()
	r.start("job", statePlan("a"))
	r.lead()
	stop()
	r.answer("a", nil)
	assert.Equal(t, api.Succeeded, r.verdict("job"))
	assert.Equal(t, 1, r.tried())
}

func TestOnlyAnEventAfterTheStartEndsAWait(t *testing.T) {
	r := newRig(t)
	r.publish("muster.event.custom.done.a", "")
	r.publish(api.CommandStart, request("job", eventPlan))
	r.publish("muster.event.custom.done.a", `{"run": "another"}`)
	r.publish("muster.event.custom.done.a", `not JSON`)
	r.publish("muster.event.custom.done.a", `{"ok": null}`)
	r.publish("muster.event.custom.done.a", `{"status": "failed"}`)
	r.publish("muster.event.custom.done.b", "")
	r.lead()
	r.await("job.ended.wait.b")
	assert.Contains(t, r.await("job.note.wait.a").Message, "ignored an unreadable event")
	r.tick(time.Hour)
	assert.Equal(t, api.ReasonTimeout, r.await("job.ended.wait.a").Result.Reason)
	assert.Equal(t, api.Degraded, r.verdict("job"))
}

func TestWhatWasSaidDuringAnOutageIsHeardBeforeAnyDeadline(t *testing.T) {
	r := newRig(t)
	stop := r.lead()
	r.start("job", eventPlan)
	stop()
	for i := range 600 { // more than the loop takes at once
		r.publish(fmt.Sprint("muster.event.custom.noise.h", i), "")
	}
	r.publish("muster.event.custom.done.a", "")
	r.publish("muster.event.custom.done.b", `{"ok": true}`)
	r.clock.Advance(24 * time.Hour)
	r.lead()
	assert.Equal(t, api.Succeeded, r.verdict("job"))
}

func TestSilenceFailsATargetAndNoOtherServiceCanAnswerForIt(t *testing.T) {
	r := newRig(t)
	r.lead()
	r.start("job", statePlan("a"))
	try := r.openTasks("job")[0]

	outcome := api.Outcome{Run: "job", Stage: "apply", Try: 1, Task: try.ID, Result: api.Result{Status: api.Succeeded}}
	r.publish("muster.event.port.result.a", api.NewEvent("1", "port-prober", api.NounPort, api.WhatResult, "a", outcome))
	r.publish("muster.event.minion.result.a", "]garbage")
	r.tick(32 * time.Minute)
	assert.Equal(t, api.ReasonWorkerSilent, r.await("job.ended.apply.a").Result.Reason)
}

func TestAFullStoreRefusesNewRunsAndFinishesThoseUnderWay(t *testing.T) {
	r := newRig(t)
	r.config.Store.LogSize, r.config.Retain = 4<<20, 2*time.Second
	require.NoError(t, store.Ensure(t.Context(), r.JS, r.config.Store))
	r.lead()
	var accepted []string
	plan := statePlan(`"h[1:100]"`)
	for {
		started, err := r.Start(t.Context(), request("", plan))
		if err != nil {
			require.ErrorIs(t, err, code(api.CodeStoreFull))
			require.ErrorContains(t, err, "MUSTER_STORE_SIZE")
			break
		}
		accepted = append(accepted, started.Run)
	}
	require.Greater(t, len(accepted), 2)

	// Failures with long messages would take more than was reserved, if they were not cut short.
	for i := range 100 {
		r.answer(fmt.Sprint("h", i+2), worker.Fail("broken", "%02000d", 0))
	}
	r.work()
	for _, run := range accepted {
		assert.Equal(t, api.Degraded, r.verdict(run))
	}

	r.clock.Advance(time.Minute)
	require.Eventually(t, func() bool {
		_, err := r.Get(t.Context(), accepted[0])
		return errors.Is(err, code(api.CodeNotFound))
	}, time.Minute, 20*time.Millisecond, "old runs are purged")
	r.start("later", plan)
	assert.Equal(t, api.Degraded, r.verdict("later"))
}

func TestASweepLeavesALiveRunWhole(t *testing.T) {
	r := newRig(t)
	r.config.Retain = time.Second
	stop := r.lead()
	r.start("live", statePlan("a"))
	for _, id := range []string{"one", "two"} { // tasks go in the sweep after the one that first sees them
		r.start(id, eventPlan)
		_, err := r.Cancel(t.Context(), id)
		require.NoError(t, err)
		r.verdict(id) // a coordinator that has just begun may answer before it decides
		r.clock.Advance(2 * time.Second)
		require.Eventually(t, func() bool {
			_, err := r.Get(t.Context(), id)
			return errors.Is(err, code(api.CodeNotFound))
		}, time.Minute, 20*time.Millisecond)
	}
	stop()
	r.lead()
	r.work()
	assert.Equal(t, api.Succeeded, r.verdict("live"))
}
