package core_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/services/coordinator/internal/core"
)

func (tr *rolloutTrial) newest() *core.Run { return tr.runs[len(tr.runs)-1] }

// forRollouts runs seeded trials, and expects at least one in 100 to reach each of the cases. Such a trial is slow, so it
// uses fewer seeds than the other properties.
func forRollouts(t *testing.T, cases []string, play func(tr *rolloutTrial)) {
	trials, reached := 0, map[string]int{}
	forFirstSeeds(t, *seeds*3/4, func(t *testing.T, seed uint64) {
		tr := newRolloutTrial(t, seed)
		tr.failOneIn = 3 + tr.IntN(15)
		play(tr)
		trials++
		for what := range tr.seen {
			reached[what]++
		}
	})
	for _, what := range cases {
		assert.GreaterOrEqual(t, reached[what], trials/100, "too few trials have %s", what)
	}
}

func TestRolloutsKeepTheRulesInAnyOrderOfEvents(t *testing.T) {
	cases := []string{
		"a run that ends succeeded", "a run that ends degraded", "a run that ends failed",
		"a rollback that works", "a rollback that fails", "a target that leaves after a stop",
		"a target that ends as no_slot", "a target that ends as lost_earlier", "a target that ends as parent_failed",
		"a target that ends as already_deployed", "a machine found deployed inside a block",
		"a wait for a window", "a wait for an earlier batch", "a wait for soak", "a wait for only_during",
		"a wait for the earlier work of others", "a wait for a gate",
	}
	forRollouts(t, cases, func(tr *rolloutTrial) {
		tr.startRandomRun()
		tr.finish(false)
	})
}

func TestRolloutsKeepTheRulesThroughCommandsAndRetries(t *testing.T) {
	cases := []string{
		"a run that ends cancelled", "a wait for a pause", "a target stopped halfway", "a retry within a run",
		"a retry of a finished run", "--from within a block", "a target that enters on the slot that it holds",
	}
	forRollouts(t, cases, func(tr *rolloutTrial) {
		tr.startRandomRun()
		tr.finish(true)
		for range 2 {
			tr.retryAtRandom(tr.newest())
			tr.finish(true)
		}
	})
}

func TestRolloutsThatShareHostsTakeTurns(t *testing.T) {
	forRollouts(t, []string{"a wait for a lock"}, func(tr *rolloutTrial) {
		tr.startRandomRun()
		tr.startRandomRun()
		tr.finish(tr.oneIn(2))
	})
}

func TestOneRetryBringsARepairedFleetThrough(t *testing.T) {
	forRollouts(t, []string{"a target that enters on the slot that it holds"}, func(tr *rolloutTrial) {
		tr.startRandomRun()
		tr.finish(true)
		tr.repairAndRetry()
	})
}

// repairAndRetry retries the newest run, in which nothing fails any more, and expects every target to get through.
func (tr *rolloutTrial) repairAndRetry() {
	tr.failOneIn = 0
	tr.retry(tr.newest(), "", "")
	tr.finish(false)
	report := tr.newest().Report()
	tr.expect(report.OutOfService.Count == 0, "the retry leaves %v out of service", report.OutOfService)
	for _, s := range report.Stages {
		tr.expect(s.Block != "" || s.Succeeded == s.Total, "after the retry, %s is %s", s.Name, s.Status)
	}
}

// choices counts through every sequence of choices, like an odometer.
type choices struct {
	taken, options []int
	position       int
}

func (c *choices) choose(options int) int {
	if c.position == len(c.taken) {
		c.taken, c.options = append(c.taken, 0), append(c.options, options)
	}
	c.position++
	return c.taken[c.position-1]
}

// isNew tells whether no earlier sequence began with the choices that have been made so far.
func (c *choices) isNew() bool { return c.position == len(c.taken) }

// next moves on to the next sequence, and tells whether there is one.
func (c *choices) next() bool {
	for last := len(c.taken) - 1; last >= 0; last-- {
		if c.taken[last]+1 < c.options[last] {
			c.taken[last]++
			c.taken, c.options, c.position = c.taken[:last+1], c.options[:last+1], 0
			return true
		}
	}
	return false
}

func TestSmallRolloutsKeepTheRulesInEveryOrderOfEvents(t *testing.T) {
	const (
		change   = "action: salt.state, with: {states: x}"
		stages   = "stages: [{name: patch, " + change + "}]"
		rollback = "rollback: [{name: undo, " + change + "}]"
		always   = "always: [{name: tidy, " + change + "}]"
		two      = "[a, b]"
		three    = "[{name: a, labels: {rack: r1}}, {name: b, labels: {rack: r1}}, {name: c, labels: {rack: r2}}]"
	)
	for name, c := range map[string]struct {
		hosts, keys string
		commands    bool // one command may come at any point
	}{
		"racks":    {three, "max_unavailable: [2, {per: rack, max: 1}], " + stages + ", " + rollback, false},
		"breach":   {two, "max_fail_percentage: 0, " + stages + ", " + rollback + ", " + always, false},
		"commands": {two, "max_unavailable: 1, " + stages + ", " + rollback, true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			text := "targets: {hosts: " + c.hosts + "}\nstages: [{name: roll, targets: hosts, " + c.keys + "}]"
			orders := 0
			for order, more := (&choices{}), true; more; more = order.next() {
				tr := newRolloutTrial(t, 0)
				tr.start(tr.nextID(), &core.Start{Plan: tr.parse(text)})
				tr.follow(order, c.commands)
				tr.repairAndRetry()
				orders++
			}
			assert.Greater(t, orders, 50)
			t.Log(orders, "orders")
		})
	}
}

// follow drives the newest run to its end. At each point, the order chooses which try ends and how, or a command.
func (tr *rolloutTrial) follow(order *choices, mayCommand bool) {
	run := tr.newest()
	commands := []func(){
		func() { tr.write(run.Cancel(tr.now, false)) },
		func() { tr.write(run.Cancel(tr.now, true)) },
		func() { tr.retry(run, "", "") },
	}
	results := []api.Result{{Status: api.Succeeded}, {Status: api.Failed, Reason: "broken"}}
	for tr.rest(); !run.Finished(); tr.rest() {
		tries := tr.openTries()
		tr.expect(len(tries) > 0, "deadlock: no decision and no open try")
		if !mayCommand {
			commands = nil
		}
		if i := order.choose(len(commands) + 2*len(tries)); i < len(commands) {
			commands[i]()
			mayCommand = false
		} else {
			i -= len(commands)
			tr.finishTry(tries[i/2], results[i%2])
		}
		if order.isNew() {
			tr.compareWithReplay()
			tr.judgeReport(tr.twinOf(run.ID()))
		}
	}
}
