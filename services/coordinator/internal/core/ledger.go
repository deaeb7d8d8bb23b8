package core

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/services/coordinator/internal/threshold"
)

// The ledgers hold what is counted from the works' results, so that no event needs a pass over the targets.
// set keeps them current, and recount builds them afresh.
type (
	ledger struct {
		whole      threshold.Tally // targets, of which the lost count as failed
		unfinished int             // works
		room       int64           // see Room
		breach     *breach         // the first
	}
	stageLedger struct {
		tally   threshold.Tally
		running int
		cut     int // works that the run's stop ended
		unsafe  int // counters that could still be breached
		// exposure is the run's targets, counted as unfinished if they are in this or an earlier stage.
		exposure threshold.Tally
		limits   [][]*counter // the stage's own, and then the groups of each further limit
		batches  []*counter
		batch    int // the first that is unfinished
	}
	workLedger struct {
		counters []*counter
		slots    []*slot
		batch    int
		cost     int64
	}
)

type breach struct {
	stage   *stage
	message string
}

// counter is one group of a stage's works, and the rules that bind it.
type counter struct {
	scope  string
	rules  []threshold.Rule
	works  []*work
	tally  threshold.Tally
	unsafe bool
	// parents, if set, has the group counted by parent.
	parents map[string]*threshold.Tally
	waiting line // for this batch's turn
}

// set is the one place where a work's result changes.
func (r *Run) set(w *work, result api.Result) {
	r.countTarget(w.target, -1)
	r.countWork(w, -1)
	w.result = result
	r.countWork(w, 1)
	r.countTarget(w.target, 1)
	if result.Reason == api.ReasonAlreadyDeployed && w.target.deployed == nil {
		for t := range w.target.family {
			r.countTarget(t, -1)
			t.deployed = cmp.Or(t.deployed, w.target)
			r.countTarget(t, 1)
		}
	}
	for _, c := range w.counters {
		r.judge(w.stage, c)
	}
	r.judgeLosses(w.stage)
}

func (r *Run) countWork(w *work, n int) {
	s, status := w.stage, w.result.Status
	s.tally.Add(status, n)
	if !w.done() {
		r.unfinished += n
		r.room += int64(n) * w.cost
	}
	if w.result.Reason == api.ReasonRunStopped {
		s.cut += n
	}
	if status == api.Running {
		s.running += n
		for _, slot := range w.slots {
			slot.used += n
		}
	}
	for _, c := range w.counters {
		if c.parents == nil {
			c.tally.Add(status, n)
			continue
		}
		children := c.parents[w.unit()]
		c.tally.Add(children.Status(), -1)
		children.Add(status, n)
		c.tally.Add(children.Status(), 1)
	}
}

// unit is what `count: parent` counts the work under.
func (w *work) unit() string { return cmp.Or(w.target.Parent, w.target.Name) }

func (r *Run) countTarget(t *target, n int) {
	status := api.Succeeded
	if slices.ContainsFunc(t.works, (*work).lost) {
		status = api.Failed
	} else if t.deployed != nil || len(t.works) == 0 {
		return
	}
	r.whole.Add(status, n)
	if r.start.Plan.MaxLost == "" {
		return
	}
	for _, s := range r.stages {
		exposed := func(w *work) bool {
			return !w.done() && !w.stage.IgnoreErrors && (w.stage == s || s.earlier[w.stage.index])
		}
		if status != api.Failed && slices.ContainsFunc(t.works, exposed) {
			s.exposure.Add(api.Running, n)
		} else {
			s.exposure.Add(status, n)
		}
	}
}

func (r *Run) judge(s *stage, c *counter) {
	if c.unsafe {
		s.unsafe--
	}
	c.unsafe = false
	for _, rule := range c.rules {
		c.unsafe = c.unsafe || !threshold.Safe(rule, c.tally)
		if r.breach == nil && rule.Breached(c.tally) {
			noun := "targets"
			if c.parents != nil {
				noun = "parents"
			}
			r.breach = &breach{s, c.scope + ": " + rule.Explain(c.tally, noun) + culprits(c.works)}
		}
	}
	if c.unsafe {
		s.unsafe++
	}
}

func (r *Run) judgeLosses(s *stage) {
	if rule := threshold.MaxPercent(r.start.Plan.MaxLost); r.breach == nil && rule.Breached(r.whole) {
		var lost []*work
		for _, t := range r.targets {
			if i := slices.IndexFunc(t.works, (*work).lost); i >= 0 {
				lost = append(lost, t.works[i])
			}
		}
		r.breach = &breach{s, "max_lost_percentage: " + rule.Explain(r.whole, "targets") + culprits(lost)}
	}
}

// culprits names the first works that failed or were lost earlier.
func culprits(works []*work) string {
	const most = 5
	var names []string
	for _, w := range works {
		if w.result.Status == api.Failed || w.result.Reason == api.ReasonLostEarlier {
			names = append(names, w.target.Name)
		}
	}
	if len(names) > most {
		names = append(names[:most], fmt.Sprintf("and %d more", len(names)-most))
	}
	return " (" + strings.Join(names, ", ") + ")"
}

// recount derives every count from the works' results, shuts the gates, and has all work examined again.
func (r *Run) recount() {
	r.ledger, r.queue, r.freed = ledger{}, nil, nil
	for _, t := range r.targets {
		t.deployed = nil
	}
	for _, s := range r.stages {
		s.stageLedger, s.gate = stageLedger{}, false
		counters := s.divide()
		for _, w := range s.works {
			w.cost = w.logCost()
			r.countWork(w, 1)
			r.queue = append(r.queue, w)
			if w.result.Reason == api.ReasonAlreadyDeployed && w.target.deployed == nil {
				for t := range w.target.family {
					t.deployed = cmp.Or(t.deployed, w.target)
				}
			}
		}
		for _, c := range counters {
			r.judge(s, c)
		}
		s.nextBatch()
	}
	for _, t := range r.targets {
		r.countTarget(t, 1)
	}
	r.judgeLosses(nil)
}
