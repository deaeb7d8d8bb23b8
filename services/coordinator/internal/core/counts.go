package core

import (
	"cmp"
	"slices"

	"github.com/muster-fleet/muster/internal/text/brief"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/services/coordinator/internal/threshold"
)

// These counts are derived from the works' results, so that no event needs a pass over all targets.
// update keeps them up to date, and recount rebuilds them.
type (
	runCounts struct {
		targetTally threshold.Tally // a lost target counts as failed
		unfinished  int             // works
		noSlot      int             // works that were skipped for lack of a slot
		room        int64           // bytes of log that the unfinished works reserve
		breach      *breach         // the first limit that was breached, or nil
	}
	stageCounts struct {
		tally       threshold.Tally
		running     int
		stopped     int // works that ended because the run stopped
		noSlot      int // works that were skipped for lack of a slot
		unchecked   int // works that a check could not judge
		mightChange int // works that changed their target, or that might do so in a real run
		atRisk      int // counters whose limits could still be breached
		// lossRisk counts the run's targets for max_lost_percentage. A target counts as unfinished while it can still be
		// lost in this stage or an earlier one.
		lossRisk threshold.Tally
		// limits[0] holds the counter of the whole stage. Each further entry is one limit, with a counter for each group.
		limits  [][]*counter
		batches []*counter
		batch   int // the index of the first unfinished batch

		admission
	}
	workCounts struct {
		counters         []*counter // the counters that include this work
		lane             *lane
		rank             int  // the position in the order in which the stage's targets start
		inLane, notReady bool // see admission
		batch            int
		cost             int64 // see logCost
	}
)

// breach describes a limit that was exceeded. The stage may be nil for max_lost_percentage.
type breach struct {
	stage   *stage
	message string
}

// counter counts one group of a stage's works, such as a batch or a rack, against the rules for that group.
type counter struct {
	scope string // names the group in messages
	rules []threshold.Rule
	works []*work
	tally threshold.Tally
	// unfinished counts the works that have not ended. The tally counts a target as failed even before it has left a block.
	unfinished int
	atRisk     bool // a rule would be breached if all unfinished works failed
	// parents is set for a limit with `count: parent`. It tallies each parent's children, and tally then counts parents.
	parents map[string]*threshold.Tally
	waiting waitList // for a batch: the works that wait for the earlier batches
}

// update makes a change to a work's state, updates the counts, and checks the limits.
func (r *Run) update(w *work, change func()) {
	r.countTarget(w.target, -1)
	r.countWork(w, -1)
	change()
	r.countWork(w, 1)
	r.countTarget(w.target, 1)
	w.markReady()
	w.leaveLane()
	if w.block == nil && w.foundDeployed() && w.target.deployed == nil {
		for t := range w.target.family {
			r.countTarget(t, -1)
			t.deployed = cmp.Or(t.deployed, w.target)
			r.countTarget(t, 1)
		}
	}
	for _, c := range w.counters {
		r.checkLimits(w.stage, c)
	}
	r.checkLossLimit(w.topLevel().stage)
}

// countWork adds a work to the counts if n is 1, and removes it if n is -1.
func (r *Run) countWork(w *work, n int) {
	s, status := w.stage, w.result.Status
	s.tally.Add(status, n)
	if !w.done() {
		r.unfinished += n
		r.room += int64(n) * w.cost
	}
	if w.result.Reason == api.ReasonRunStopped {
		s.stopped += n
	}
	if w.isUnchecked() {
		s.unchecked += n
	}
	if w.mightChange() {
		s.mightChange += n
	}
	if w.gotNoSlot() {
		s.noSlot += n
		r.noSlot += n
	}
	if status == api.Running {
		s.running += n
	}
	r.countSlots(w, n)
	if w.isFailingInBlock() {
		status = api.Failed
	}
	for _, c := range w.counters {
		if !w.done() {
			c.unfinished += n
		}
		if c.parents == nil {
			c.tally.Add(status, n)
			continue
		}
		children := c.parents[w.parentKey()]
		c.tally.Add(children.Status(), -1)
		children.Add(status, n)
		c.tally.Add(children.Status(), 1)
	}
}

// isFailingInBlock tells whether a target has failed in a block, and is still in its rollback or always stages.
func (w *work) isFailingInBlock() bool { return w.failure != nil && w.isInsideBlock() }

// countsAsLost tells whether the work has lost its target, or is certain to.
func (w *work) countsAsLost() bool { return w.lost() || w.isFailingInBlock() }

// parentKey is the name under which `count: parent` counts the work. A target without a parent counts by itself.
func (w *work) parentKey() string { return cmp.Or(w.target.Parent, w.target.Name) }

// countTarget adds a target to the counts if n is 1, and removes it if n is -1.
func (r *Run) countTarget(t *target, n int) {
	status := api.Succeeded
	if slices.ContainsFunc(t.works, (*work).countsAsLost) {
		status = api.Failed
	} else if t.deployed != nil || len(t.works) == 0 {
		return
	}
	r.targetTally.Add(status, n)
	if r.start.Plan.MaxLost == "" {
		return
	}
	for _, s := range r.stages {
		if s.Block != "" { // an inner stage has no gate
			continue
		}
		exposed := func(w *work) bool {
			return !w.done() && !w.stage.IgnoreErrors && (w.stage == s || s.earlier[w.stage.index])
		}
		if status != api.Failed && slices.ContainsFunc(t.works, exposed) {
			s.lossRisk.Add(api.Running, n)
		} else {
			s.lossRisk.Add(status, n)
		}
	}
}

// checkLimits updates whether a counter is at risk, and notes the run's first breach.
func (r *Run) checkLimits(s *stage, c *counter) {
	if c.atRisk {
		s.atRisk--
	}
	c.atRisk = false
	for _, rule := range c.rules {
		c.atRisk = c.atRisk || !threshold.Safe(rule, c.tally)
		if r.breach == nil && rule.Breached(c.tally) {
			noun := "targets"
			if c.parents != nil {
				noun = "parents"
			}
			r.breach = &breach{s, c.scope + ": " + rule.Explain(c.tally, noun) + failedNames(c.works)}
			if i := slices.IndexFunc(c.works, (*work).gotNoSlot); i >= 0 {
				r.breach.message += "; " + c.works[i].result.Message
			}
		}
	}
	if c.atRisk {
		s.atRisk++
	}
}

// checkLossLimit notes a breach of max_lost_percentage, and attributes it to the stage s.
func (r *Run) checkLossLimit(s *stage) {
	if rule := threshold.MaxPercent(r.start.Plan.MaxLost); r.breach == nil && rule.Breached(r.targetTally) {
		var lost []*work
		for _, t := range r.targets {
			if i := slices.IndexFunc(t.works, (*work).countsAsLost); i >= 0 {
				lost = append(lost, t.works[i])
			}
		}
		r.breach = &breach{s, "max_lost_percentage: " + rule.Explain(r.targetTally, "targets") + failedNames(lost)}
	}
}

// failedNames lists, in parentheses, the first targets that failed, were lost earlier or got no slot.
func failedNames(works []*work) string {
	var names []string
	for _, w := range works {
		if w.result.Status == api.Failed || w.result.Reason == api.ReasonLostEarlier || w.isFailingInBlock() || w.gotNoSlot() {
			names = append(names, w.target.Name)
		}
	}
	return " (" + brief.Join(names, 5) + ")"
}

// recount rebuilds every count from the works' results, closes all gates, and queues every work.
func (r *Run) recount() {
	r.runCounts, r.queue = runCounts{}, nil
	for _, t := range r.targets {
		t.deployed = nil
	}
	for _, s := range r.stages {
		s.stageCounts, s.gateOpen = stageCounts{}, s.Block != "" // an inner stage has no gate to close
		counters := s.groupWorks()
		for _, w := range s.works {
			w.cost, w.failure = w.logCost(), w.firstInner("", (*work).failed)
			if w.result.Status == api.Pending {
				w.notReady = true
				s.notReady++
			}
			r.countWork(w, 1)
			r.queue = append(r.queue, w)
			if w.block == nil && w.foundDeployed() && w.target.deployed == nil {
				for t := range w.target.family {
					t.deployed = cmp.Or(t.deployed, w.target)
				}
			}
		}
		for _, c := range counters {
			r.checkLimits(s, c)
		}
		s.nextBatch()
	}
	for _, t := range r.targets {
		r.countTarget(t, 1)
	}
	r.checkLossLimit(nil)
}
