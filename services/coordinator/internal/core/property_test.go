package core_test

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/plan"
	"github.com/muster-fleet/muster/services/coordinator/internal/core"
)

var seeds = flag.Int("seeds", 200, "how many random plans each property is tried on")

// trial drives random plans through random orders of events, with repeats and with restarts between any two records,
// and holds every decision against the twin.
type trial struct {
	*world
	dice
	tw      twin
	fates   results
	repeats []func()
	gates   map[[2]string]bool // by run and stage
}

func newTrial(t *testing.T, seed, order uint64) *trial {
	tr := &trial{world: newWorld(t), dice: dice{rand.New(rand.NewPCG(seed, 0))}, gates: map[[2]string]bool{}}
	p, linear := tr.plan()
	tr.tw = twin{p}
	tr.fates = tr.dice.fates(tr.tw, linear)
	tr.dice, tr.onRecord = dice{rand.New(rand.NewPCG(seed, order+1))}, tr.check
	tr.start("first", &core.Start{Plan: p})
	return tr
}

// advance does one thing, and tells whether any run is unfinished.
func (tr *trial) advance() bool {
	open := tr.open()
	switch {
	case !slices.ContainsFunc(tr.runs, func(r *core.Run) bool { return !r.Finished() }):
		require.Empty(tr.t, open, "a finished run leaves no task open")
		return false
	case tr.oneIn(25):
		before := tr.runs[0].Report()
		tr.restart()
		require.Equal(tr.t, before, tr.runs[0].Report(), "a replay gives the same run")
	case len(tr.repeats) > 0 && tr.oneIn(6):
		before := len(tr.log)
		tr.repeats[tr.IntN(len(tr.repeats))]()
		require.Len(tr.t, tr.log, before, "a repeated event decides nothing")
	case (len(open) == 0 || !tr.oneIn(4)) && tr.step():
	case len(open) > 0:
		m := open[tr.IntN(len(open))]
		status, reason, _ := strings.Cut(tr.fates[[2]string{m.Stage, m.Target}], " ")
		tr.repeats = append(tr.repeats, tr.answer(m, api.Result{Status: api.Status(status), Reason: reason}))
	default:
		require.False(tr.t, tr.alarm().IsZero(), "deadlock: no decision, no open try and no alarm")
		tr.now = tr.alarm()
	}
	return true
}

func (tr *trial) finish() {
	for steps := 0; tr.advance(); steps++ {
		require.Less(tr.t, steps, 100_000, "the run does not end")
	}
}

func (tr *trial) results(id string) results {
	r := results{}
	for work, row := range tr.rows(id) {
		r[work] = strings.TrimSpace(string(row.Status) + " " + row.Reason)
	}
	return r
}

func (tr *trial) anyFailed(id string) bool {
	return slices.Contains(slices.Collect(maps.Values(tr.results(id))), failed)
}

// agree holds a finished run against the twin. Which work a breach cuts short depends on the order; nothing else does.
func (tr *trial) agree(id string) api.Status {
	want, got := tr.tw.play(tr.fates), tr.results(id)
	verdict := tr.tw.verdict(want)
	require.Equal(tr.t, verdict, tr.run(id).Report().Status)
	for work := range want {
		if verdict != api.Failed || got[work] != "skipped run_stopped" {
			require.Equal(tr.t, want[work], got[work], work)
		}
	}
	return verdict
}

func (tr *trial) check(rec core.Record) {
	stage := slices.IndexFunc(tr.tw.Stages, func(s plan.Stage) bool { return s.Name == rec.Stage })
	switch rec.Kind {
	case api.KindRetried:
		maps.DeleteFunc(tr.gates, func(gate [2]string, _ bool) bool { return gate[0] == rec.Run })
	case api.KindGate:
		tr.checkGate(rec.Run, stage)
		tr.gates[[2]string{rec.Run, rec.Stage}] = true
	case api.KindTry:
		require.Equal(tr.t, api.Running, tr.run(rec.Run).Report().Status, "nothing starts after a stop")
		if r := tr.results(rec.Run); r[[2]string{rec.Stage, rec.Target}] == "pending" {
			tr.checkStart(rec, stage, r)
			tr.checkTurn(rec, tr.tw.Stages[stage], r)
		}
	}
}

func unfinished(result string) bool { return result == "pending" || result == "running" }

// checkGate fails everything that is unfinished in this and earlier stages, and expects no breach.
func (tr *trial) checkGate(run string, stage int) {
	stages, worst := append(tr.tw.earlier(stage), stage), tr.results(run)
	for _, i := range stages {
		s := tr.tw.Stages[i]
		require.True(tr.t, i == stage || tr.gates[[2]string{run, s.Name}], "gates open in order")
		for work, result := range worst {
			if work[0] == s.Name && unfinished(result) {
				require.False(tr.t, s.Barrier, "a barrier opens on finished work")
				if worst[work] = failed; tr.tw.leftAlone(worst, work[1]) && !tr.tw.lost(tr.tw.play(tr.fates), work[1], stages) {
					worst[work] = deployed
				}
			}
		}
	}
	require.False(tr.t, tr.tw.breached(worst, stages), "a gate opened that could still be breached")
}

func (tr *trial) checkStart(rec core.Record, stage int, r results) {
	family := append(tr.tw.parents(rec.Target), rec.Target)
	for _, i := range tr.tw.earlier(stage) {
		name := tr.tw.Stages[i].Name
		require.True(tr.t, tr.gates[[2]string{rec.Run, name}], "started behind a shut gate")
		takesPart := slices.ContainsFunc(family, func(member string) bool { return r[[2]string{name, member}] != "" })
		for work, result := range r {
			if work[0] == name && (!takesPart || slices.Contains(family, work[1])) {
				require.False(tr.t, unfinished(result), "%s started %s before %v", rec.Target, rec.Stage, work)
			}
		}
	}
}

func (tr *trial) checkTurn(rec core.Record, s plan.Stage, r results) {
	self := slices.IndexFunc(tr.tw.Targets, func(t plan.Target) bool { return t.Name == rec.Target })
	result := func(i int) string { return r[[2]string{s.Name, tr.tw.Targets[i].Name}] }
	for _, batch := range tr.tw.batches(s) {
		if slices.Contains(batch, self) {
			break
		}
		require.False(tr.t, slices.ContainsFunc(batch, func(i int) bool { return unfinished(result(i)) }), "batches overlap")
	}
	for _, window := range s.Concurrency {
		running := 0
		for _, i := range s.Targets {
			if result(i) == "running" && tr.tw.Targets[i].Group(window.Per) == tr.tw.Targets[self].Group(window.Per) {
				running++
			}
		}
		require.Less(tr.t, running, window.Max, "the window is full")
	}
	for _, m := range tr.open() {
		both := m.Action == "maas.deploy" && s.Action == "maas.deploy"
		require.False(tr.t, both && m.Target == rec.Target, "two changes to one target at once")
	}
}

func forSeeds(t *testing.T, test func(t *testing.T, seed uint64)) { forFirstSeeds(t, *seeds, test) }

func forFirstSeeds(t *testing.T, count int, test func(t *testing.T, seed uint64)) {
	t.Parallel()
	for seed := range uint64(count) {
		if !t.Run(fmt.Sprint(seed), func(t *testing.T) { test(t, seed) }) {
			t.FailNow()
		}
	}
}

func TestEveryOrderOfEventsGivesTheTwinsVerdict(t *testing.T) {
	verdicts := map[api.Status]int{}
	forSeeds(t, func(t *testing.T, seed uint64) {
		for order := range uint64(3) {
			tr := newTrial(t, seed, order)
			tr.finish()
			verdicts[tr.agree("first")]++
		}
	})
	for _, verdict := range []api.Status{api.Succeeded, api.Degraded, api.Failed} {
		require.Greater(t, verdicts[verdict], *seeds/5, "too few of the random runs end %s to tell much", verdict)
	}
}

func TestRunsThatShareTargetsEndAsTheyWouldAlone(t *testing.T) {
	forSeeds(t, func(t *testing.T, seed uint64) {
		tr := newTrial(t, seed, 0)
		tr.start("second", &core.Start{Plan: tr.tw.Plan})
		tr.finish()
		tr.agree("first")
		tr.agree("second")
	})
}

func TestARetriedRunEndsAsAFreshOneWould(t *testing.T) {
	forSeeds(t, func(t *testing.T, seed uint64) {
		tr := newTrial(t, seed, 0)
		for steps := tr.IntN(80); steps > 0 && tr.advance(); {
			steps--
		}
		byName := func(a, b [2]string) int { return slices.Compare(a[:], b[:]) }
		for _, work := range slices.SortedFunc(maps.Keys(tr.fates), byName) {
			if tr.fates[work] == failed && !tr.oneIn(4) {
				tr.fates[work] = succeeded
			}
		}
		id := "first"
		if rec, _ := tr.run(id).Retry(tr.now, "", ""); rec != nil && !tr.run(id).Finished() {
			tr.write(rec)
		} else if tr.finish(); tr.run(id).Report().Status != api.Succeeded || tr.anyFailed(id) {
			start, err := tr.run(id).RetryRun("", "")
			require.NoError(t, err)
			id = "second"
			tr.start(id, start)
		}
		tr.finish()
		tr.agree(id)
	})
}
