package core

import (
	"cmp"
	"slices"

	"github.com/muster-fleet/muster/internal/text/brief"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/services/coordinator/internal/threshold"
)

// These counts are derived from the works' results, so that no event needs a pass over all targets.
// setResult keeps them up to date, and recount rebuilds them.
type (
	runCounts struct {
		targetTally threshold.Tally // a lost target counts as failed
		unfinished  int             // works
		room        int64           // bytes of log that the unfinished works reserve
		breach      *breach         // the first limit that was breached, or nil
	}
	stageCounts struct {
		tally   threshold.Tally
		running int
		stopped int // works that ended because the run stopped
		atRisk  int // counters whose limits could still be breached
		// lossRisk counts the run's targets for max_lost_percentage. A target counts as unfinished while it can still be
		// lost in this stage or an earlier one.
		lossRisk threshold.Tally
		// limits[0] holds the counter of the whole stage. Each further entry is one limit, with a counter for each group.
		limits  [][]*counter
		batches []*counter
		batch   int // the index of the first unfinished batch
	}
	workCounts struct {
		counters []*counter // the counters that include this work
		windows  []*window
		batch    int
		cost     int64 // see logCost
	}
)

// breach describes a limit that was exceeded. The stage may be nil for max_lost_percentage.
type breach struct {
	stage   *stage
	message string
}

// counter counts one group of a stage's works, such as a batch or a rack, against the rules for that group.
type counter struct {
	scope  string // names the group in messages
	rules  []threshold.Rule
	works  []*work
	tally  threshold.Tally
	atRisk bool // a rule would be breached if all unfinished works failed
	// parents is set for a limit with `count: parent`. It tallies each parent's children, and tally then counts parents.
	parents map[string]*threshold.Tally
	waiting waitList // for a batch: the works that wait for the earlier batches
}

// setResult changes a work's result, updates the counts, and checks the limits.
func (r *Run) setResult(w *work, result api.Result) {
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
		r.checkLimits(w.stage, c)
	}
	r.checkLossLimit(w.stage)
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
	if status == api.Running {
		s.running += n
		for _, window := range w.windows {
			window.used += n
		}
	}
	for _, c := range w.counters {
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

// parentKey is the name under which `count: parent` counts the work. A target without a parent counts by itself.
func (w *work) parentKey() string { return cmp.Or(w.target.Parent, w.target.Name) }

// countTarget adds a target to the counts if n is 1, and removes it if n is -1.
func (r *Run) countTarget(t *target, n int) {
	status := api.Succeeded
	if slices.ContainsFunc(t.works, (*work).lost) {
		status = api.Failed
	} else if t.deployed != nil || len(t.works) == 0 {
		return
	}
	r.targetTally.Add(status, n)
	if r.start.Plan.MaxLost == "" {
		return
	}
	for _, s := range r.stages {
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
			if i := slices.IndexFunc(t.works, (*work).lost); i >= 0 {
				lost = append(lost, t.works[i])
			}
		}
		r.breach = &breach{s, "max_lost_percentage: " + rule.Explain(r.targetTally, "targets") + failedNames(lost)}
	}
}

// failedNames lists the first targets that failed or were lost earlier, in parentheses.
func failedNames(works []*work) string {
	var names []string
	for _, w := range works {
		if w.result.Status == api.Failed || w.result.Reason == api.ReasonLostEarlier {
			names = append(names, w.target.Name)
		}
	}
	return " (" + brief.Join(names, 5) + ")"
}

// recount rebuilds every count from the works' results, closes all gates, and queues every work.
func (r *Run) recount() {
	r.runCounts, r.queue, r.freed = runCounts{}, nil, nil
	for _, t := range r.targets {
		t.deployed = nil
	}
	for _, s := range r.stages {
		s.stageCounts, s.gateOpen = stageCounts{}, false
		counters := s.groupWorks()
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
			r.checkLimits(s, c)
		}
		s.nextBatch()
	}
	for _, t := range r.targets {
		r.countTarget(t, 1)
	}
	r.checkLossLimit(nil)
}
