package disk_test

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/backend/maas"
	"github.com/muster-fleet/muster/internal/backend/maas/maassim"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/client"
)

var (
	corruptions = flag.Int("corruptions", 5, "how many corrupted copies of a killed store to restart")
	kills       = flag.Int("kills", 4, "how often to kill a busy server whose store is left undamaged")
	firstSeed   = flag.Uint64("seed", 1, "the seed of the first corruption")
)

// run describes one of the runs that exist when killedStore kills the server. Each run has one machine, with the same
// name as the run.
type run struct {
	verdict api.Status
	// before is the machine's status before the run. killed is its status when the server is restarted.
	before, killed maas.Status
	// left counts the changes that muster still makes in MAAS after a restart on an undamaged store.
	left maassim.Writes
	// ended is true if the run had finished before the kill. queued is true if its start command was still queued.
	ended, queued bool
}

var deployOnce = maassim.Writes{Deployed: 1}

var runs = map[string]run{
	"done":      {verdict: api.Succeeded, before: maas.Deployed, killed: maas.Deployed, ended: true},
	"failed":    {verdict: api.Failed, before: maas.Ready, killed: maas.FailedDeployment, ended: true},
	"cancelled": {verdict: api.Cancelled, before: maas.Ready, killed: maas.Ready, ended: true},
	// This run has released and deployed its machine. It would do both again if its records were lost.
	"halfway": {verdict: api.Succeeded, before: maas.Deployed, killed: maas.Deployed},
	// This run's deployment is in progress at the kill.
	"flying": {verdict: api.Succeeded, before: maas.Ready, killed: maas.Deploying},
	// The first of these runs needs an uploaded file. The second needs parameters from the object store.
	"file":  {verdict: api.Succeeded, before: maas.Ready, killed: maas.Ready, left: deployOnce},
	"large": {verdict: api.Succeeded, before: maas.Ready, killed: maas.Ready, left: deployOnce},
	// The commands that start these two runs, and the command that cancels the second, are still queued at the kill.
	"queued":    {verdict: api.Succeeded, before: maas.Ready, killed: maas.Ready, left: deployOnce, queued: true},
	"withdrawn": {verdict: api.Cancelled, before: maas.Ready, killed: maas.Ready, queued: true},
}

const (
	release = `{name: release, action: maas.release, targets: all}`
	deploy  = `{name: deploy, action: maas.deploy, targets: all}`
	gate    = `{name: gate, action: event.wait, targets: all, with: {event: go}}`
)

func plan(machine string, stages ...string) string {
	return fmt.Sprintf("targets: {all: [%s]}\nstages: [%s]", machine, strings.Join(stages, ", "))
}

func deployWith(userData string) string {
	return `{name: deploy, action: maas.deploy, targets: all, with: {user_data: ` + userData + `}}`
}

// killedStore returns the data directory of a `muster up` that was killed. The server is also stopped cleanly once
// before the kill, so that NATS has written its index files.
func killedStore(t *testing.T) string {
	machines := map[string]maas.Status{}
	for id, r := range runs {
		machines[id] = r.before
	}
	s := newSite(t, t.TempDir(), machines)
	s.region.Inject("failed", maassim.FailDeployment, maassim.Always)
	s.region.Inject("flying", maassim.HangDeploying, maassim.Always)
	require.True(t, s.up())
	s.start("done", plan("done", release, deploy))
	s.start("failed", plan("failed", deploy))
	s.start("cancelled", plan("cancelled", gate, deploy))
	require.Equal(t, []api.Status{api.Succeeded, api.Failed}, []api.Status{s.verdict("done"), s.verdict("failed")})
	s.stop()

	require.True(t, s.up())
	userData := s.sh.File("#cloud-config\n")
	s.start("halfway", plan("halfway", release, deploy, gate))
	s.start("file", plan("file", gate, deployWith("{file: "+userData+"}")))
	s.start("large", plan("large", gate, deployWith(strings.Repeat("x", 300<<10))))
	s.publish(api.CommandCancel, api.RunRequest{Run: "cancelled"})
	require.Equal(t, api.Cancelled, s.verdict("cancelled"))
	s.start("flying", plan("flying", deploy))
	s.await("halfway reaches its gate, and flying deploys", func() bool {
		report, err := s.Get(t.Context(), "halfway")
		return err == nil && report.Stages[2].Running == 1 && s.region.Counts("flying").Deployed == 1
	})

	s.region.SetDelay(time.Hour) // so that start commands stay queued, waiting for targets from MAAS
	for _, id := range []string{"queued", "withdrawn"} {
		text := fmt.Sprintf("targets: {all: [%s], asked: {maas: {}}}\nstages: [%s, %s]", id, deploy,
			`{name: none, action: port.wait, targets: asked, with: {host: 127.0.0.1, port: 1, state: stopped}}`)
		s.publish(api.CommandStart, api.StartRequest{ID: id, Plan: client.Plan([]byte(text))})
	}
	s.publish(api.CommandCancel, api.RunRequest{Run: "withdrawn"})
	s.await("the checkpoint has the commands", func() bool {
		return strings.Contains(string(s.read(filepath.Join(s.data, "server/checkpoint.json"))), `"MUSTER_COMMANDS":4`)
	})
	s.server.Kill()
	return s.data
}

// restarted is the result of restarting on a damaged store.
type restarted struct {
	refused bool
	// without lists the runs that cannot continue. Either the repair marked the run as damaged (status api.SetAside), or
	// the run's queued start command was lost.
	without []string
}

// restart copies the killed store, calls damage on the copy, and starts `muster up` on it. If muster refuses the store,
// restart repairs it. It then checks every run.
func restart(t *testing.T, killed string, damage func(store string)) (result restarted) {
	machines := map[string]maas.Status{"fresh": maas.Ready}
	for id, r := range runs {
		machines[id] = r.killed
	}
	s := newSite(t, t.TempDir(), machines)
	require.NoError(t, os.CopyFS(s.data, os.DirFS(killed)))
	damage(filepath.Join(s.data, "server"))

	var repaired api.Repaired
	result.refused = !s.up()
	if result.refused {
		repaired = s.repair()
		require.True(t, s.up())
	}
	s.start("fresh", plan("fresh", deploy))
	for id := range runs {
		s.publish(api.EventSubject(api.NounCustom, "go", id), api.Signal{})
	}
	assert.Equal(t, api.Succeeded, s.verdict("fresh"))
	for id, r := range runs {
		report, err := s.Get(t.Context(), id)
		unknown, aside := errors.Is(err, &api.Error{Code: api.CodeNotFound}), slices.Contains(repaired.SetAside, id)
		switch {
		case unknown && r.queued && (aside || strings.Contains(repaired.Cause, api.StreamCommands)):
			result.without = append(result.without, id)
		case aside && !r.ended:
			require.NoError(t, err, id)
			assert.Equal(t, api.SetAside, report.Status, id)
			result.without = append(result.without, id)
		default:
			assert.Equal(t, r.verdict, s.verdict(id), id)
		}
	}
	s.server.Kill()
	require.True(t, s.up(), "a kill brings the damage back")
	s.stop()
	for id, r := range runs {
		if slices.Contains(result.without, id) {
			r.left = maassim.Writes{}
		}
		assert.Equal(t, maassim.Counts{Writes: r.left}, s.region.Counts(id), "changes to %s", id)
	}
	return result
}

// repair repairs a store that `muster up` has refused. It checks that `muster up` and `muster why` name the same
// damage, and that MAAS got no request before the repair ended.
func (s *site) repair() (repaired api.Repaired) {
	t := s.t
	require.Equal(t, 2, s.server.Wait())
	_, cause, named := strings.Cut(s.server.Output(), "muster: the store is damaged, so nothing runs: ")
	require.True(t, named, "the refusal names no damage")
	cause, _, _ = strings.Cut(cause, ". Restore a backup")
	t.Log("refused:", cause)
	why := s.sh.Run("muster", "why", "halfway")
	assert.Equal(t, 2, why.Code)
	assert.Contains(t, why.Err, cause)

	ended := s.sh.Run("muster", "repair", "--json")
	require.Zero(t, ended.Code, ended.Err)
	require.NoError(t, json.Unmarshal([]byte(ended.Out), &repaired))
	require.NotEmpty(t, repaired.Cause)
	assert.Zero(t, s.region.Load(), "MAAS was asked before the repair had ended")
	return repaired
}

func TestAKilledStoreIsWholeOrRefusedAfterEachCorruption(t *testing.T) {
	t.Parallel()
	killed := killedStore(t)
	t.Run("undamaged", func(t *testing.T) { require.Zero(t, restart(t, killed, func(string) {})) })

	var lock sync.Mutex
	tally := map[string]int{}
	t.Run("seed", func(t *testing.T) {
		for i := range uint64(*corruptions) {
			t.Run(fmt.Sprint(*firstSeed+i), func(t *testing.T) {
				t.Parallel()
				result := restart(t, killed, func(store string) { t.Log(corrupt(t, store, *firstSeed+i)) })
				t.Logf("%+v", result)
				lock.Lock()
				defer lock.Unlock()
				if result.refused {
					tally[fmt.Sprintf("refused, and repaired without %d of %d runs", len(result.without), len(runs))]++
				} else {
					tally["whole"]++
				}
			})
		}
	})
	for _, outcome := range slices.Sorted(maps.Keys(tally)) {
		t.Logf("%3d %s", tally[outcome], outcome)
	}
}

// A kill can leave a record or a commit half written, or come between a write and its checkpoint. muster must not
// report any of those as damage.
func TestKillsAloneNeverLookLikeDamage(t *testing.T) {
	t.Parallel()
	s := newSite(t, t.TempDir(), nil)
	random := rand.New(rand.NewPCG(*firstSeed, 0))
	const busy = `{"id": "busy%d", "plan": {"targets": {"all": [{"name": "h[1:2000]"}]}, "stages": [{"name": "closed",
		"action": "port.wait", "targets": "all", "with": {"host": "127.0.0.1", "port": 1, "state": "stopped"}}]}}`
	for i := range *kills {
		require.True(t, s.up(), "after %d kills", i)
		require.NotContains(t, s.server.Output(), "damaged")
		s.publish(api.CommandStart, json.RawMessage(fmt.Sprintf(busy, i/4)))
		<-time.After(time.Duration(random.IntN(300)) * time.Millisecond)
		s.server.Kill()
	}
	require.True(t, s.up())
	assert.Equal(t, api.Succeeded, s.verdict("busy0"))
	assert.NoDirExists(t, filepath.Join(s.data, "server/damaged"))
}

// muster detects lost messages by comparing the log with the message counts ("marks") in a second stream. A limit on
// that stream removes old marks, but NATS does not record such removals. After a kill, NATS rescans the stream's files,
// which can bring the removed marks back.
func TestAKillDoesNotBringBackTheMarksOfAPurgedRun(t *testing.T) {
	t.Parallel()
	s := newSite(t, t.TempDir(), nil)
	s.sh = s.sh.With("MUSTER_RETAIN=1s")
	require.True(t, s.up())
	s.start("old", plan("a", gate))
	s.publish(api.CommandCancel, api.RunRequest{Run: "old"})
	require.Equal(t, api.Cancelled, s.verdict("old"))
	s.await("the run is purged", func() bool {
		_, err := s.Get(t.Context(), "old")
		return errors.Is(err, &api.Error{Code: api.CodeNotFound})
	})
	s.start("new", plan("a", gate))
	s.await("only the last marks of the log and of each run are left", func() bool {
		marks, err := s.js.Stream(t.Context(), api.StreamMarks)
		return err == nil && marks.CachedInfo().State.Msgs == 3
	})
	s.server.Kill()
	require.True(t, s.up())
}
