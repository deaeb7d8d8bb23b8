package coordinator_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/rs/zerolog"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/testkit/bustest"
	"github.com/muster-fleet/muster/internal/wire/servers"
	"github.com/muster-fleet/muster/internal/wire/store"
	"github.com/muster-fleet/muster/internal/wire/task"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/coordinator/internal/journal"
	saltspec "github.com/muster-fleet/muster/services/salt-bridge/spec"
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
	assert.ElementsMatch(t, []string{"cancelled", vanished}, r.repair("ends at message"))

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
			assert.Empty(t, r.openTasks("ended"))
		})
	}
}

// loseMarksAfter makes it look as if the coordinator was killed before it had written any later mark.
func (r *rig) loseMarksAfter(sequence uint64) {
	marks := r.stream(api.StreamMarks)
	for sequence++; sequence <= marks.CachedInfo().State.LastSeq; sequence++ {
		require.NoError(r.t, marks.DeleteMsg(r.t.Context(), sequence))
	}
}

func TestACommitThatHasNoMarkYetMustBeWhole(t *testing.T) {
	t.Parallel()
	for name, lose := range map[string]func(r *rig){
		"a hole": func(r *rig) { r.lose(r.messages("muster.run.job.stopping")...) },
		"no end": func(r *rig) {
			all := r.messages("muster.>")
			r.lose(all[slices.IndexFunc(all, func(m store.Message) bool { return m.Subject == "muster.run.job.stopping" })+1:]...)
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			stop := r.lead()
			r.start("job", statePlan("a"))
			marked := r.stream(api.StreamMarks).CachedInfo().State.LastSeq
			r.publish(api.CommandCancel, api.RunRequest{Run: "job"})
			r.await("job.recalled.>")
			stop()
			r.loseMarksAfter(marked)
			lose(r)

			// This leader dies right after its first commit, which must not hide the fault from the next.
			first, err := journal.Open(t.Context(), r.JS, "first")
			require.NoError(t, err)
			require.NoError(t, first.Commit(t.Context()))
			stop = r.lead()
			assert.Equal(t, []string{"job"}, r.repair("has lost a part of its last commits"))
			stop()
			r.lead()
			r.work()
			r.smallRunSucceeds()
		})
	}
}

func TestAWorkerRedoesNoTryWhoseEndIsLost(t *testing.T) {
	t.Parallel()
	for name, targets := range map[string]string{"of a finished run": "a", "of a live run": "a, slow"} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.answer("slow", worker.Working("applying"))
			stopLeading, stopWorking := r.lead(), r.work()
			r.start("job", statePlan(targets))
			r.await("job.ended.apply.a")
			r.start("later", statePlan("b"))
			r.verdict("later")
			stopLeading()
			stopWorking()
			closings := slices.DeleteFunc(r.messages(task.Address{Run: "job"}.Filter()), func(m store.Message) bool {
				return !strings.Contains(string(m.Data), `"closed":true`)
			})
			require.Len(t, closings, 1)
			r.lose(closings[0])
			clear(r.tries)

			// No coordinator has checked the log when the worker reads it.
			said := make(logLines, 100)
			cfg := r.Worker()
			cfg.Log = zerolog.New(said)
			r.worker = worker.New(cfg, saltspec.State.Service)
			worker.Handle(r.worker, saltspec.State, time.Hour, r.apply)
			r.work()
			if targets == "a" {
				r.Do(bustest.Try{Action: saltspec.State.Action(), Target: "c", With: map[string]any{"states": []string{"ntp"}}})
				assert.Equal(t, 1, r.tried(), "only the new try")
				return
			}
			for !strings.Contains(<-said, "the log has lost tasks of run job") {
				require.Zero(t, r.tried())
			}
			r.lead()
			assert.Equal(t, []string{"job"}, r.repair("run job"))
			r.smallRunSucceeds()
			assert.Equal(t, 1, r.tried(), "only the small run")
		})
	}
}

// logLines drops the lines that nobody reads.
type logLines chan string

func (l logLines) Write(line []byte) (int, error) {
	select {
	case l <- string(line):
	default:
	}
	return len(line), nil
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

// leaderless is a bus on which a replica that is behind describes the events, as one does during an election.
type leaderless struct{ jetstream.JetStream }

func (l leaderless) Stream(ctx context.Context, name string) (jetstream.Stream, error) {
	stream, err := l.JetStream.Stream(ctx, name)
	if err == nil && name == api.StreamEvents {
		stream.CachedInfo().State.LastSeq--
		stream.CachedInfo().Cluster = &jetstream.ClusterInfo{Replicas: []*jetstream.PeerInfo{{Name: "b"}, {Name: "c"}}}
	}
	return stream, err
}

func TestAReplicaThatIsBehindIsNoDamage(t *testing.T) {
	r := newRig(t)
	stop := r.lead()
	r.start("job", eventPlan)
	r.publish("muster.event.custom.done.a", "")
	r.await("job.ended.wait.a")
	stop()
	_, err := journal.Open(t.Context(), leaderless{r.JS}, "next")
	require.ErrorIs(t, err, servers.ErrNoLeader)
}
