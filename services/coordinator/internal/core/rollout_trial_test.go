package core_test

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/plan"
	"github.com/muster-fleet/muster/services"
	"github.com/muster-fleet/muster/services/coordinator/internal/core"
)

// rolloutTrial plays the workers, the clock and the operator of some runs, and holds each record against a rolloutTwin.
type rolloutTrial struct {
	*world
	dice
	twins   []*rolloutTwin
	texts   []string // the plans
	records []core.Record
	// from is the --from of the latest retry.
	from string
	// failOneIn sets how often a try fails. With 0, none does.
	failOneIn int
	// seen holds the cases that the trial has reached.
	seen map[string]bool
}

func newRolloutTrial(t *testing.T, seed uint64) *rolloutTrial {
	tr := &rolloutTrial{world: newWorld(t), dice: dice{rand.New(rand.NewPCG(seed, 17))}, seen: map[string]bool{}}
	tr.onRecord = tr.judge
	return tr
}

func (tr *rolloutTrial) saw(what string) { tr.seen[what] = true }

// expect ends the test, and prints the plans and the log, unless ok is true.
func (tr *rolloutTrial) expect(ok bool, format string, args ...any) {
	if ok {
		return
	}
	tr.t.Helper()
	var log strings.Builder
	for _, rec := range tr.records {
		fmt.Fprintln(&log, rec.Time.Format("2 15:04"), decision(rec), rec.Message)
		if rec.Start != nil {
			fmt.Fprintf(&log, "  only %v, check %t, retry of %q\n", rec.Start.Only, rec.Start.Check, rec.Start.RetryOf)
		}
	}
	tr.t.Fatalf("%s\n%s\n%s", fmt.Sprintf(format, args...), strings.Join(tr.texts, "---\n"), &log)
}

// decision gives the gist of a record.
func decision(rec core.Record) string {
	words := []string{rec.Run, rec.Kind, rec.Stage, rec.Target, string(rec.Status)}
	if rec.Result != nil {
		words = append(words, outcome(*rec.Result))
	}
	if rec.Now {
		words = append(words, "now")
	}
	for _, ref := range rec.Reopened {
		words = append(words, ref.Target+"@"+ref.Stage)
	}
	return strings.Join(strings.Fields(strings.Join(words, " ")), " ")
}

func (tr *rolloutTrial) twinOf(id string) *rolloutTwin {
	return tr.twins[slices.IndexFunc(tr.twins, func(rt *rolloutTwin) bool { return rt.id == id })]
}

func (tr *rolloutTrial) parse(text string) *plan.Plan {
	p, err := plan.Parse(services.Catalog(), "plan", []byte(text))
	require.NoError(tr.t, err, text)
	tr.texts = append(tr.texts, text)
	return p
}

func (tr *rolloutTrial) nextID() string { return fmt.Sprint("run", len(tr.runs)) }

func (tr *rolloutTrial) startRandomRun() {
	start := &core.Start{Plan: tr.parse(tr.rolloutPlan()), Check: tr.oneIn(12)}
	if tr.oneIn(8) {
		start.Only, _, _ = start.Plan.Select(tr.pick("some", "all:!h1"))
	}
	tr.start(tr.nextID(), start)
}

func (tr *rolloutTrial) live() []*core.Run {
	return slices.DeleteFunc(slices.Clone(tr.runs), (*core.Run).Finished)
}

// openTries returns the works that wait for a worker or for a custom event.
func (tr *rolloutTrial) openTries() (tries []core.Record) {
	for _, rec := range tr.records {
		if rec.Kind == api.KindTry || rec.Kind == api.KindAgain || rec.Kind == api.KindEnded {
			tries = slices.DeleteFunc(tries, func(try core.Record) bool {
				return try.Run == rec.Run && try.Stage == rec.Stage && try.Target == rec.Target
			})
		}
		if rec.Kind == api.KindTry {
			tries = append(tries, rec)
		}
	}
	return tries
}

// finishTry delivers the result of an open try, from its worker or as a custom event.
func (tr *rolloutTrial) finishTry(try core.Record, result api.Result) {
	for _, m := range tr.open() {
		if m.ID == try.Task {
			if m.Stop && tr.oneIn(2) {
				result = api.Result{Status: api.Skipped}
			}
			tr.answer(m, result)
			return
		}
	}
	signal := api.Signal{Run: try.Run, OK: new(result.Status != api.Failed)}
	for _, rec := range tr.run(try.Run).Signal(tr.moment(), uint64(len(tr.log)), try.Stage, try.Target, signal) {
		tr.write(rec)
	}
}

func (tr *rolloutTrial) randomResult(try core.Record) api.Result {
	switch {
	case tr.failOneIn > 0 && tr.oneIn(tr.failOneIn):
		return api.Result{Status: api.Failed, Reason: tr.pick("broken", "jammed", api.ReasonTimeout)}
	case tr.mayBeDeployed(try) && tr.oneIn(10):
		return api.Result{Status: api.Ignored, Reason: api.ReasonAlreadyDeployed}
	}
	return api.Result{Status: api.Succeeded}
}

// mayBeDeployed allows already_deployed only where none of the target's family can have started any other work.
func (tr *rolloutTrial) mayBeDeployed(try core.Record) bool {
	rt := tr.twinOf(try.Run)
	isBranch := func(i int) bool { return i > 0 && !slices.Contains(rt.earlier(i), 0) }
	isChild := func(t plan.Target) bool { return t.Parent == try.Target }
	isFirstStage := try.Stage == "s0" || try.Stage == "s0-stages0"
	return isFirstStage && try.Try == 1 && !tr.seen["a retry of a finished run"] &&
		!slices.ContainsFunc(rt.outer(), isBranch) && !slices.ContainsFunc(rt.Targets, isChild)
}

// retry asks for a retry of a run, live or finished. The core may refuse it.
func (tr *rolloutTrial) retry(run *core.Run, limit, from string) {
	tr.from = from
	if !run.Finished() {
		rec, _ := run.Retry(tr.now, limit, from)
		tr.write(rec)
		return
	}
	start, err := run.RetryRun(limit, from)
	if limit == "" { // with a limit, a correction leaves out more
		corrected, warnings, _ := run.CorrectedRun(run.Start().Plan, limit, from)
		tr.expect(reflect.DeepEqual(start, corrected) && warnings == nil,
			"a correction that changes nothing differs from a retry")
	}
	if err == nil {
		tr.start(tr.nextID(), start)
	}
}

func (tr *rolloutTrial) retryAtRandom(run *core.Run) {
	var limit, from string
	if tr.oneIn(3) {
		limit = tr.pick("h0", "h1", "some", "all")
	}
	if stages := run.Start().Plan.Stages; tr.oneIn(3) {
		from = stages[tr.IntN(len(stages))].Name
	}
	tr.retry(run, limit, from)
}

// command gives one of the operator's commands.
func (tr *rolloutTrial) command(run *core.Run) {
	switch tr.IntN(8) {
	case 0, 1:
		rec, _ := run.Pause(tr.now) // a run that is stopping refuses
		tr.write(rec)
	case 2:
		tr.write(run.Resume(tr.now))
	case 3:
		tr.write(run.Cancel(tr.now, tr.oneIn(2)))
	default:
		tr.retryAtRandom(run)
	}
}

// outage replaces the coordinator, after some time without one.
func (tr *rolloutTrial) outage(length time.Duration) {
	lastLed := tr.now
	tr.now = tr.now.Add(length)
	tr.restart()
	for _, run := range tr.live() {
		tr.write(run.Extend(lastLed, tr.now))
	}
}

// compareWithReplay replays the log in another world, and expects the same reports and the same next decisions.
func (tr *rolloutTrial) compareWithReplay() {
	replay := newWorld(tr.t)
	replay.now, replay.runs, replay.log = tr.now, tr.runs, slices.Clone(tr.log)
	replay.restart()
	replay.since = tr.since
	for _, run := range tr.runs {
		want, got := withoutForecast(run.Report()), withoutForecast(replay.run(run.ID()).Report())
		require.Equal(tr.t, want, got, "a replay gives the same report")
		require.Equal(tr.t, tr.rows(run.ID()), replay.rows(run.ID()), "a replay gives the same rows")
	}
	var replayed []core.Record
	replay.onRecord = func(rec core.Record) { replayed = append(replayed, rec) }
	replay.settle()
	prefix := len(tr.records)
	tr.settle()
	got, want := decisions(replayed), decisions(tr.records[prefix:])
	tr.expect(slices.Equal(got, want), "a replay of %d records decides\n%q, not\n%q", prefix, got, want)
}

// withoutForecast removes what a run knows only after Next has returned nil: when its next targets can enter.
func withoutForecast(report *api.Report) *api.Report {
	for _, s := range report.Stages {
		if s.Rollout != nil {
			s.Rollout.Next, s.Rollout.NextAt = "", time.Time{}
		}
	}
	return report
}

// decisions returns the gist of the records, sorted and without the notes. If a run stops among them, only the stops are
// returned, because it depends on the order of the decisions which work a stop cuts short.
func decisions(records []core.Record) []string {
	var all, stops []string
	for _, rec := range records {
		if rec.Kind == api.KindStopping {
			stops = append(stops, rec.Run+" stops as "+string(rec.Status))
		} else if rec.Kind != api.KindNote {
			all = append(all, decision(rec))
		}
	}
	if len(stops) > 0 {
		all = stops
	}
	slices.Sort(all)
	return all
}

// rest lets the core decide all that it can, and checks the state that it comes to.
func (tr *rolloutTrial) rest() {
	tr.settle()
	for _, run := range tr.live() {
		tr.judgeRest(tr.twinOf(run.ID()))
	}
}

// wait lets time pass, up to the next alarm at most.
func (tr *rolloutTrial) wait(longest time.Duration) {
	tr.rest()
	tr.now = core.Earliest(tr.alarm(), tr.now.Add(longest))
}

// advance does one thing at random. The operator takes part only if withCommands is set.
func (tr *rolloutTrial) advance(withCommands bool) {
	live, tries := tr.live(), tr.openTries()
	run := live[tr.IntN(len(live))]
	switch {
	case withCommands && tr.oneIn(20):
		tr.command(run)
	case len(run.Approvals()) > 0 && tr.oneIn(6):
		tr.approve(run)
	case tr.oneIn(60):
		tr.outage(time.Duration(tr.IntN(2)) * 7 * time.Minute)
	case tr.oneIn(50):
		tr.compareWithReplay()
	case tr.oneIn(15):
		tr.rest()
		tr.judgeReport(tr.twinOf(run.ID()))
	case tr.failOneIn > 0 && tr.oneIn(15):
		tr.wait([]time.Duration{3 * time.Minute, 3 * time.Minute, 8 * time.Minute, 2 * time.Hour}[tr.IntN(4)])
	case len(tries) > 0 && tr.oneIn(3):
		try := tries[tr.IntN(len(tries))]
		tr.finishTry(try, tr.randomResult(try))
	case tr.step():
	case len(tries) > 0:
		tr.rest()
	default:
		tr.unblock()
	}
}

// unblock handles runs that have no decision to make and no open try. They must be paused, or wait for a person or
// the clock.
func (tr *rolloutTrial) unblock() {
	tr.rest()
	for _, run := range tr.live() {
		if tr.twinOf(run.ID()).paused {
			tr.write(run.Resume(tr.now))
			return
		}
		if tr.approve(run) {
			return
		}
	}
	tr.expect(tr.alarm().After(tr.now), "deadlock: no decision, no open try and no alarm")
	tr.now = tr.alarm()
}

// finish drives every run to its end. The operator gives up after a while, so that retries do not go on for ever.
func (tr *rolloutTrial) finish(withCommands bool) {
	for steps := 0; len(tr.live()) > 0; steps++ {
		tr.expect(steps < 20_000, "the runs do not end")
		tr.advance(withCommands && steps < 400)
	}
	tr.expect(len(tr.open()) == 0, "a finished run leaves a task open")
	for _, rt := range tr.twins {
		tr.judgeReport(rt)
	}
}
