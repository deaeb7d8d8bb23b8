package coordinator_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/testkit/bustest"
	"github.com/muster-fleet/muster/internal/wire/store"
	"github.com/muster-fleet/muster/pkg/api"
)

func TestARunThatCannotBeReplayedIsSetAsideAndTheOthersGoOn(t *testing.T) {
	r := newRig(t)
	stop := r.lead()
	r.start("odd", statePlan("a"))
	r.start("sound", statePlan("a")) // which waits for the lock
	r.await("sound.note.>")
	stop()
	stage := `{"v": 2, "kind": "started", "run": "%s", "start": {"plan": {
		"actions": {"event.wait": {}}, "stages": [{"action": "%s", "targets": [7]}]}}}`
	r.publish("muster.run.odd.try.apply.a", "]garbage")
	r.publish("muster.run.unknown.started", fmt.Sprintf(stage, "unknown", "no.such"))
	r.publish("muster.run.panics.started", fmt.Sprintf(stage, "panics", "event.wait"))
	r.publish("muster.run.later.started", `{"v": 99, "kind": "started", "run": "later"}`)
	r.publish("muster.run.later.finished", `{}`)

	for range 2 {
		stop = r.lead()
		for id, cause := range map[string]string{
			"odd": "invalid character", "unknown": "no.such", "panics": "out of range", "later": "newer muster",
		} {
			assert.Equal(t, api.SetAside, r.report(id).Status)
			why, err := r.Why(t.Context(), id)
			require.NoError(t, err)
			assert.Contains(t, why.Message, cause)
		}
		stop()
	}
	r.lead()
	r.work()
	assert.Equal(t, api.Succeeded, r.verdict("sound"))
	assert.Equal(t, 1, r.tried(), "the task of the run that was set aside is closed")
}

func TestASmallerStoreSizeDeletesNothing(t *testing.T) {
	r := newRig(t)
	stop := r.lead()
	r.start("job", statePlan(`"h[1:600]"`))
	r.await("job.try.apply.h600")
	stop()
	r.config.Store.LogSize = 64 << 10
	r.lead()
	assert.Equal(t, 600, r.report("job").Stages[0].Running)
}

func TestARunThatCannotBeStoredIsSetAside(t *testing.T) {
	r := newRig(t)
	// No worker may report so long a message. As JSON, it is too large for the run's last record.
	r.publish("muster.run.huge.started", `{"v": 2, "kind": "started", "run": "huge", "start": {
		"plan": {"targets": [{"name": "a"}], "stages": [{"name": "s", "action": "event.wait", "targets": [0]}],
			"actions": {"event.wait": {}}},
		"kept": [{"stage": "s", "target": "a", "result": {"status": "failed", "message": "`+strings.Repeat("<", 200<<10)+`"}}]}}`)
	r.lead()
	r.work()
	last := r.await("huge.finished")
	assert.Equal(t, api.SetAside, last.Status)
	assert.Contains(t, last.Message, "the run cannot be stored: its finished record has")
	r.smallRunSucceeds()
}

func TestALogWithNoRoomLeftSaysSoAndGoesOnOnceItIsLarger(t *testing.T) {
	r := newRig(t)
	r.config.Store.LogSize = 1 << 20
	require.NoError(t, store.Ensure(t.Context(), r.JS, r.config.Store))
	stop := r.lead()
	r.start("job", statePlan("a"))
	stop()
	for size := 256 << 10; size > 0; {
		if _, err := r.JS.Publish(t.Context(), "muster.log.filler", make([]byte, size)); err != nil {
			size /= 2
		}
	}
	stop = r.lead()
	_, err := r.Why(t.Context(), "job")
	require.ErrorIs(t, err, code(api.CodeStoreFull))
	require.ErrorContains(t, err, "larger MUSTER_STORE_SIZE")
	stop()
	r.config.Store.LogSize *= 2
	r.lead()
	r.work()
	assert.Equal(t, api.Succeeded, r.verdict("job"))
}

func TestAFloodThatPushesOutUnreadEventsFailsNoHost(t *testing.T) {
	r := newRig(t)
	r.config.Store.LogSize = 4 << 20
	require.NoError(t, store.Ensure(t.Context(), r.JS, r.config.Store))
	stop := r.lead()
	r.start("signalled", eventPlan)
	r.start("applied", statePlan("c"))
	stop()
	r.work()
	bustest.Await(r.Bus, "muster.event.minion.result.c", 0, func(api.Outcome) bool { return true })
	r.publish("muster.event.custom.done.a", "")
	for range 20 {
		r.publish("muster.event.custom.noise.a", strings.Repeat(" ", 100<<10))
	}
	r.lead()
	assert.Equal(t, api.Succeeded, r.verdict("applied"), "its worker has reported again")
	assert.Equal(t, 1, r.tried())
	assert.Equal(t, api.SetAside, r.verdict("signalled"))
	assert.Contains(t, r.report("signalled").Message, "MUSTER_EVENTS overflowed")
}
