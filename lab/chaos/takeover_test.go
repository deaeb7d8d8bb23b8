package chaos_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/wire/store"
	"github.com/muster-fleet/muster/lab/musterlab"
	"github.com/muster-fleet/muster/pkg/api"
)

// awaitStage returns once a stage of a run has succeeded.
func (f *fleet) awaitStage(run string, stage int) {
	require.Eventually(f.t, func() bool {
		report, err := f.Get(f.t.Context(), run)
		return err == nil && report.Stages[stage].Status == api.Succeeded
	}, 2*time.Minute, 50*time.Millisecond)
}

// leaderOf returns the PID of the coordinator that wrote a cursor message, or 0 if m is not a cursor.
func leaderOf(m store.Message) (pid int) {
	var cursor struct{ Leader string }
	if m.Subject == "muster.log.cursor" && json.Unmarshal(m.Data, &cursor) == nil {
		_, _ = fmt.Sscan(cursor.Leader[strings.LastIndex(cursor.Leader, "/")+1:], &pid)
	}
	return pid
}

func TestAStandbyTakesOverAndTheOldLeaderWritesNothing(t *testing.T) {
	for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGSTOP} {
		t.Run(signal.String(), func(t *testing.T) {
			t.Parallel()
			f := startFleet(t, 1, []string{"coordinator"})
			old, standby := f.services["coordinator"][0], f.services["coordinator"][1]
			_, err := f.Start(t.Context(), start("job", signalPlan))
			require.NoError(t, err)

			old.Signal(signal)
			faultAt := time.Now()
			f.signal("go") // a paused leader finds this event when it resumes
			standby.Await(t, `"active"`)
			f.awaitStage("job", 0)
			took := time.Since(faultAt)
			t.Logf("the run went on %s after the signal", took.Round(100*time.Millisecond))
			assert.Less(t, took, 30*time.Second)

			if signal == syscall.SIGSTOP {
				old.Signal(syscall.SIGCONT)
				old.Await(t, `"standing by"`)
			}
			f.signal("on")
			assert.Equal(t, api.Succeeded, f.outcome("job").Status)

			var leaders []int
			subjects := map[string]int{}
			require.NoError(t, store.Read(t.Context(), f.js, store.Query{Stream: api.StreamLog}, func(m store.Message) error {
				subjects[m.Subject]++
				if leaderOf(m) != 0 {
					leaders = append(leaders, leaderOf(m))
				}
				return nil
			}))
			assert.Equal(t, []int{old.PID(), standby.PID()}, slices.Compact(leaders))
			assert.Equal(t, 1, subjects["muster.run.job.ended.one.a"])
		})
	}
}

func TestAClusterGoesOnWithoutTheLogsLeader(t *testing.T) {
	t.Parallel()
	f := startFleet(t, 3, []string{"coordinator"})
	_, err := f.Start(t.Context(), start("job", signalPlan))
	require.NoError(t, err)
	follower := f.sh.Start("muster", "watch", "job")
	f.signal("go")
	follower.Await(t, "a succeeded")

	log, err := f.js.Stream(t.Context(), api.StreamLog)
	require.NoError(t, err)
	require.Equal(t, 3, log.CachedInfo().Config.Replicas)
	leader := slices.IndexFunc(f.nats.Nodes, func(n *musterlab.Node) bool { return n.Name == log.CachedInfo().Cluster.Leader })
	f.nats.Nodes[leader].Kill()
	faultAt := time.Now()
	f.signal("on")
	assert.Equal(t, api.Succeeded, f.outcome("job").Status)
	t.Logf("the run ended %s after the kill", time.Since(faultAt).Round(100*time.Millisecond))
	follower.Await(t, "succeeded after")
	assert.Equal(t, 0, follower.Wait())
}

func TestAFullStoreRefusesNewRunsAndFinishesThoseUnderWay(t *testing.T) {
	t.Parallel()
	f := startFleet(t, 1, []string{"coordinator"}, "MUSTER_STORE_SIZE=4MiB")
	plan := f.sh.File(`
targets: {all: ["h[1:100]"]}
stages: [{name: closed, action: port.wait, targets: all, with: {host: 127.0.0.1, port: 1, state: stopped}}]`)
	var accepted []string
	for ended := (musterlab.Ended{}); ended.Code == 0; {
		ended = f.sh.Run("muster", "run", plan, "--detach")
		if ended.Code == 0 {
			accepted = append(accepted, strings.TrimSpace(ended.Out))
			continue
		}
		t.Logf("after %d runs: %s", len(accepted), ended.Err)
		assert.Equal(t, 2, ended.Code)
		assert.Contains(t, ended.Err, "the store is full")
	}
	require.NotEmpty(t, accepted)

	f.sh.Start("muster-port-prober")
	for _, run := range accepted {
		assert.Equal(t, api.Succeeded, f.outcome(run).Status)
	}
}
