package coordinator_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/store"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/worker"
)

func (r *rig) stream(name string) jetstream.Stream {
	stream, err := r.JS.Stream(r.t.Context(), name)
	require.NoError(r.t, err)
	return stream
}

func (r *rig) messages(subjects string) (all []store.Message) {
	query := store.Query{Stream: api.StreamLog, Subjects: subjects}
	require.NoError(r.t, store.Read(r.t.Context(), r.JS, query, func(m store.Message) error {
		all = append(all, m)
		return nil
	}))
	return all
}

// lose deletes messages from the log, as NATS does with a part of a file that it cannot read.
func (r *rig) lose(messages ...store.Message) {
	require.NotEmpty(r.t, messages)
	log := r.stream(api.StreamLog)
	for _, m := range messages {
		require.NoError(r.t, log.DeleteMsg(r.t.Context(), m.Sequence))
	}
}

func (r *rig) report(id string) *api.Report {
	r.t.Helper()
	report, err := r.Report(r.t.Context(), id)
	require.NoError(r.t, err)
	return report
}

// repair expects a refusal with this cause, and returns the runs that the repair sets aside.
func (r *rig) repair(cause string) []string {
	r.t.Helper()
	_, err := r.Runs(r.t.Context())
	require.ErrorIs(r.t, err, code(api.CodeStoreDamaged))
	require.ErrorContains(r.t, err, cause)
	require.ErrorIs(r.t, store.CheckIntact(r.t.Context(), r.JS), code(api.CodeStoreDamaged), "workers must know of it too")
	repaired, err := r.Repair(r.t.Context())
	require.NoError(r.t, err)
	require.NoError(r.t, store.CheckIntact(r.t.Context(), r.JS))
	return repaired.SetAside
}

// smallRunSucceeds needs a coordinator and the worker.
func (r *rig) smallRunSucceeds() {
	r.t.Helper()
	require.Equal(r.t, api.Succeeded, r.verdict(r.start("", statePlan("small")).Run))
}

func TestAShortLogIsRefusedUntilItIsRepaired(t *testing.T) {
	r := newRig(t)
	stop := r.lead()
	r.start("untouched", eventPlan)
	r.start("cancelled", statePlan("a"))
	whole := len(r.messages("muster.>"))
	r.publish(api.CommandCancel, api.RunRequest{Run: "cancelled"})
	r.await("cancelled.stopping")
	r.publish(api.CommandStart, statePlan("b")) // with no id, so that a repeat would be one more run
	vanished := r.await("*.try.apply.b").Run
	r.start("ended", eventPlan)
	_, err := r.Cancel(t.Context(), "ended")
	require.NoError(t, err)
	r.verdict("ended")
	stop()
	r.lose(r.messages("muster.>")[whole:]...)

	for range 2 { // a restart forgets nothing
		stop = r.lead()
		_, err = r.Start(t.Context(), request("", eventPlan))
		require.ErrorContains(t, err, "MUSTER_LOG ends at message")
		require.ErrorContains(t, err, "muster repair")
		stop()
	}
	assert.Len(t, r.messages("muster.>"), whole, "nothing is written to a damaged log")
	r.lead()
	r.work()
	assert.ElementsMatch(t, []string{"cancelled", vanished, "ended"}, r.repair("ends at message"))

	assert.Equal(t, api.SetAside, r.report("cancelled").Status)
	assert.Contains(t, r.report(vanished).Message, "the log has lost 2 of its 2 records")
	assert.Equal(t, api.Cancelled, r.report("ended").Status, "the mark has kept its verdict")
	assert.True(t, r.start("ended", eventPlan).Joined, "its id stays taken")
	_, err = r.Retry(t.Context(), api.RetryRequest{Run: "cancelled"})
	require.ErrorContains(t, err, "cannot be retried")

	r.publish("muster.event.custom.done.a", "")
	r.publish("muster.event.custom.done.b", "")
	assert.Equal(t, api.Succeeded, r.verdict("untouched"))
	r.smallRunSucceeds()
	runs, err := r.Runs(t.Context())
	require.NoError(t, err)
	assert.Len(t, runs, 5)
	assert.Equal(t, 1, r.tried(), "only the small run has acted")
}

// Whichever message goes, either nothing depended on it or the store is refused.
func TestNoHoleInTheLogGoesUnnoticed(t *testing.T) {
	t.Parallel()
	for seed := range uint64(24) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			r := newRig(t)
			r.answer("slow", worker.Working("applying"))
			stopLeading, stopWorking := r.lead(), r.work()
			r.start("ended", statePlan("a"))
			r.verdict("ended")
			r.start("stopping", statePlan("b, slow"))
			r.await("stopping.ended.apply.b")
			_, err := r.Cancel(t.Context(), "stopping")
			require.NoError(t, err)
			r.await("stopping.recalled.>")
			stopLeading()
			stopWorking()
			all := append(r.messages("muster.run.>"), r.messages("muster.task.>")...)
			hole := all[rand.New(rand.NewPCG(seed, 0)).IntN(len(all))]
			r.lose(hole)

			r.lead()
			_, err = r.Runs(t.Context())
			if strings.Contains(hole.Subject, ".stopping.") {
				assert.Equal(t, []string{"stopping"}, r.repair("has lost messages of run stopping"), hole.Subject)
			} else if errors.Is(err, code(api.CodeStoreDamaged)) {
				r.repair("has lost messages of run ended")
			}
			r.answer("slow", nil)
			r.work()
			r.smallRunSucceeds()
			assert.Contains(t, []api.Status{api.Cancelled, api.SetAside}, r.verdict("stopping"))
			ended := r.report("ended")
			assert.Equal(t, api.Succeeded, ended.Status)
			if strings.HasPrefix(hole.Subject, "muster.run.ended.") {
				assert.Contains(t, r.report("ended").Message, "cannot be retried", hole.Subject)
			}
			for _, m := range r.messages("muster.task.*.*.ended.>") {
				last, err := r.stream(api.StreamLog).GetLastMsgForSubject(t.Context(), m.Subject)
				require.NoError(t, err)
				assert.Contains(t, string(last.Data), `"closed":true`)
			}
		})
	}
}

func TestAStreamOfCommandsThatLostItsEndMayHaveLostACancel(t *testing.T) {
	r := newRig(t)
	stop := r.lead()
	r.publish(api.CommandStart, request("job", eventPlan))
	r.await("job.try.wait.b")
	stop()
	require.NoError(t, r.JS.DeleteStream(t.Context(), api.StreamCommands))
	require.NoError(t, store.Ensure(t.Context(), r.JS, r.config.Store))
	r.lead()
	assert.Equal(t, []string{"job"}, r.repair("MUSTER_COMMANDS ends at message 0, but 1 were read"))
	r.publish(api.CommandStart, request("next", eventPlan))
	r.await("next.started")
}

func TestARunThatCannotBeReplayedIsSetAsideAndTheOthersGoOn(t *testing.T) {
	r := newRig(t)
	stop := r.lead()
	r.start("odd", statePlan("a"))
	r.start("sound", statePlan("a")) // which waits for the lock
	r.await("sound.note.>")
	stop()
	stage := `{"v": 2, "kind": "started", "run": "%s", "start": {"plan": {"stages": [{"action": "%s", "targets": [7]}]}}}`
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
		"plan": {"targets": [{"name": "a"}], "stages": [{"name": "s", "action": "event.wait", "targets": [0]}]},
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
