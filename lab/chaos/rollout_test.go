package chaos_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/backend/maas"
	"github.com/muster-fleet/muster/internal/backend/maas/maassim"
	"github.com/muster-fleet/muster/lab/musterlab"
	"github.com/muster-fleet/muster/pkg/api"
)

// rolloutPlan reinstalls five hosts that are in service. RUN is replaced by the run's id. The first letter of a host's
// name is its rack.
const rolloutPlan = `
targets:
  web:
    - {name: "RUN-a[1:2].lab", labels: {rack: a}}
    - {name: "RUN-b[1:2].lab", labels: {rack: b}}
    - {name: RUN-c1.lab, labels: {rack: c}}
stages:
  - name: roll
    targets: web
    max_unavailable: [2, {per: rack, max: 1}]
    stages:
      - {name: drain, action: salt.state, with: {states: drain}, timeout: 6m}
      - {name: release, action: maas.release, timeout: 6m}
      - {name: deploy, action: maas.deploy, timeout: 6m}
      - {name: check, action: salt.state, with: {states: check}, timeout: 6m}
      - {name: undrain, action: salt.state, with: {states: undrain}, timeout: 6m}
    rollback:
      - {name: restore, action: salt.state, with: {states: restore}, timeout: 6m}
      - {name: undrain-restored, action: salt.state, with: {states: undrain}, timeout: 6m}
    always:
      - {name: unsilence, action: salt.state, with: {states: unsilence}, timeout: 6m}`

var rolloutHosts = []string{"a1", "a2", "b1", "b2", "c1"}

// These are the steps that the backends must record for one entry of a host into the block.
var (
	gotThrough = []string{"drain", "release", "deploy", "check", "undrain", "unsilence"}
	rolledBack = []string{"drain", "release", "deploy", "check failed", "restore", "undrain", "unsilence"}
	leftDown   = []string{"drain", "release", "deploy", "check failed", "restore failed", "unsilence"}
)

// rollout is one run of rolloutPlan, and the retry of that run.
type rollout struct {
	*simulators
	t           *testing.T
	id, retryID string
}

// newRollout adds the rollout's hosts to the simulators. After their first installation, a1 fails its check, and b1
// fails both its check and its rollback.
func newRollout(t *testing.T, sims *simulators, id string) *rollout {
	r := &rollout{simulators: sims, t: t, id: id, retryID: id + "-retry"}
	for _, host := range rolloutHosts {
		require.NoError(t, r.maas.Add(maassim.Machine{Name: r.fullName(host), Status: maas.Deployed}))
		r.salt.Add(r.fullName(host))
	}
	r.failStatesAfterDeployment(r.fullName("a1"), 1)
	r.failStatesAfterDeployment(r.fullName("b1"), 2)
	return r
}

func (r *rollout) fullName(host string) string { return r.id + "-" + host + ".lab" }

func (r *rollout) plan() string { return strings.ReplaceAll(rolloutPlan, "RUN", r.id) }

// checkFirstRun expects b1 to have kept the only slot of its rack, so that b2 was never touched.
func (r *rollout) checkFirstRun() {
	r.checkBackends(map[string][]string{"a1": rolledBack, "a2": gotThrough, "b1": leftDown, "c1": gotThrough})
}

// checkRetry expects the retry to have brought a1, b1 and b2 through, and to have left the other hosts alone.
func (r *rollout) checkRetry() {
	r.checkBackends(map[string][]string{
		"a1": slices.Concat(rolledBack, gotThrough), "a2": gotThrough,
		"b1": slices.Concat(leftDown, gotThrough), "b2": gotThrough,
		"c1": gotThrough,
	})
}

// checkBackends checks, from the backends' records alone, that each host went through exactly the wanted steps, and
// that every window was filled but never exceeded.
func (r *rollout) checkBackends(want map[string][]string) {
	racks := map[string][]string{}
	var all []string
	for _, host := range rolloutHosts {
		name, rack := r.fullName(host), host[:1]
		all, racks[rack] = append(all, name), append(racks[rack], name)
		var got []string
		for _, step := range r.steps(name) {
			got = append(got, step.name)
		}
		assert.Equal(r.t, want[host], got, name)
		// MAAS accepts a second release of a machine without changing its status, so count the requests too.
		entries := strings.Count(strings.Join(want[host], " "), "release")
		assert.Equal(r.t, maassim.Writes{Released: entries, Deployed: entries}, r.maas.Counts(name).Writes, name)
	}
	assert.Len(r.t, r.mostDown(all), 2, "the most hosts that were down at once")
	for rack, names := range racks {
		assert.Len(r.t, r.mostDown(names), 1, "the most hosts that were down at once in rack %s", rack)
	}
}

func (r *rollout) stepsBegun() (count int) {
	for _, host := range rolloutHosts {
		count += len(r.steps(r.fullName(host)))
	}
	return count
}

func (r *rollout) hasHostDown() bool {
	return slices.ContainsFunc(rolloutHosts, func(host string) bool { return r.wasDown(r.fullName(host), time.Now()) })
}

// keepRolling runs one rollout after another in the background, so that the storm's faults also hit a rollout. The
// returned function waits for the run that is under way, and starts no further run. The first rollout is always retried.
func (s *storm) keepRolling() (finish func()) {
	var finishing atomic.Bool
	var rolling sync.WaitGroup
	rolling.Go(func() {
		for i := 1; !finishing.Load() && !s.t.Failed(); i++ {
			r := newRollout(s.t, s.simulators, fmt.Sprint("roll", i))
			s.rollout.Store(r)
			s.command(api.CommandStart, start(r.id, r.plan()))
			s.awaitRollout("a rollout", r.id, api.Failed)
			r.checkFirstRun()
			if finishing.Load() && i > 1 {
				return
			}
			s.command(api.CommandRetry, api.RetryRequest{Run: r.id, ID: r.retryID})
			s.awaitRollout("a rollout's retry", r.retryID, api.Succeeded)
			r.checkRetry()
		}
	})
	return func() {
		finishing.Store(true)
		rolling.Wait()
	}
}

func (s *storm) awaitRollout(what, run string, want api.Status) {
	const limit = 15 * time.Minute // a rollout has many steps in a row, and a fault may delay each of them
	report := s.outcomeWithin(limit, run)
	assert.Equal(s.t, want, report.Status, "%s: %+v", run, musterlab.Rows(report))
	took := report.Finished.Sub(report.Started)
	s.say("run", run, "took", took.Round(time.Second))
	s.figures.measure(what+" ends", took)
}

// killAndResumeRollouts disturbs a rollout that has no server. With -blows, it repeats the rollout until it has dealt as
// many kills as one storm deals blows.
func killAndResumeRollouts(t *testing.T) {
	sims, random := startSimulators(t), rand.New(rand.NewPCG(*seed, 0))
	sh := musterlab.NewShell(t, sims.settings()...).With("MUSTER_MAAS_EVENTS_INTERVAL=500ms")
	kills, rollouts := 0, 0

	// runWithKills runs muster with args, and then kills and resumes the run until the run ends. It returns the exit
	// code. Each process is killed at a random time after it has begun a step, so the run always makes progress.
	runWithKills := func(r *rollout, run string, args ...string) int {
		const killed = -1 // the exit code of a process that a signal ended
		for {
			before := r.stepsBegun()
			process := sh.Start("muster", args...)
			progressed := func() bool { return process.Ended() || r.stepsBegun() > before }
			require.Eventually(t, progressed, 2*time.Minute, 10*time.Millisecond, "run %s begins no further step", run)
			<-time.After(time.Duration(random.Int64N(int64(3 * time.Second))))
			process.Kill()
			if code := process.Wait(); code != killed {
				return code
			}
			kills++
			args = []string{"resume", run}
		}
	}
	for rollouts == 0 || kills < *blows/max(*storms, 1) && !t.Failed() {
		rollouts++
		r := newRollout(t, sims, fmt.Sprint("roll", rollouts))
		assert.Equal(t, 1, runWithKills(r, r.id, "run", sh.File(r.plan()), "--id", r.id))
		r.checkFirstRun()
		assert.Equal(t, 0, runWithKills(r, r.retryID, "retry", r.id, "--id", r.retryID))
		r.checkRetry()
	}
	assert.Positive(t, kills)
	t.Logf("%d kills in %d rollouts", kills, rollouts)
}
