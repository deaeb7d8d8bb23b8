// Package core makes a run's decisions: which target starts, which is tried again, when a gate opens and when to stop.
//
// The unit of decision is a work, which is one target in one stage. A work has one or more tries.
//
// The package does no I/O and reads no clock. Next, HandleOutcome, Signal, Pause, Cancel, Approve, Retry and Extend
// each return a decision as a Record, and Apply changes the run accordingly. Apply each record before asking for another.
// Apply decides nothing, so any prefix of a run's records replays to a valid run. Only one piece of state can change
// without a record; see workSignals.
//
// A run is in one phase: running, paused, stopping, or stopping now. A target in a block has one work for each inner
// stage, and one for the block itself. The block's work holds the slot and the lock, and counts in the limits.
package core

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/muster-fleet/muster/internal/wire/task"
	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/plan"
)

// Run is the state of one run.
type Run struct {
	id      string
	start   *Start
	started time.Time
	stages  []*stage
	targets []*target
	byName  map[string]*target
	locks   *Locks
	workers []string // all that the run uses

	tasks    int // how many tries have been opened
	phase    phase
	stop     *api.Record // the latest stopping record, which has the verdict; nil until the run stops
	finished *api.Record // the finished record, or nil

	runApprovals
	runCounts
	agenda
}

type stage struct {
	*plan.Stage
	index  int
	action action.Traits
	params json.RawMessage
	// usedOutputs names the outputs of this stage that the plan's ${{ }} use.
	usedOutputs []string
	earlier     []bool  // by stage index: whether this stage follows that stage, directly or not
	works       []*work // in plan order
	// ordered holds the works that the stage does not ignore, in the order in which they start.
	ordered  []*work
	windows  []*window
	schedule plan.Schedule
	// writers are the stages whose backends a lock of this stage covers: the stage itself, or a block's changing stages.
	writers []*stage
	// mostInside is the peak of the running works, and firstEntry is when the first one began. lastExit is when a running
	// work last ended.
	mostInside           int
	firstEntry, lastExit time.Time

	// cohort is the latest set of tries that the stage has begun to open together. unopened counts those still to be opened.
	cohort   task.Cohort
	unopened int

	// gateOpen is true once no further failure in this stage or an earlier one can stop the run.
	// The stages that follow wait for the gate.
	gateOpen bool

	stageApprovals
	stageCounts
	awaitingGate, awaitingEnd waitList
}

type target struct {
	*plan.Target
	parent   *target // nil if the parent is not a target
	children []*target
	works    []*work // in stage order
	// reported holds the latest values from the target's results.
	reported struct {
		address string
		inputs  map[string]any // only the outputs that one of the target's actions lists as an input
	}
	// deployed is the machine that was found already deployed: the target itself, an ancestor, or nil.
	deployed *target
}

// work is one target in one stage. A run may have 500,000, so keep it small.
type work struct {
	run     *Run
	stage   *stage
	target  *target
	windows []*window
	// For a block's work, inner holds the target's works in the inner stages, and failure is the first of those that failed.
	// For one of those inner works, block is the block's work.
	inner          []*work
	block, failure *work

	result            api.Result
	attempts          int
	started, finished time.Time
	// soakUntil is when the soak after this work ends. It is zero if the stage has no soak, or the work never started.
	soakUntil time.Time

	taskID string // identifies the open try; empty if no try is open
	// attemptsBeforeRetry counts the tries before the latest `muster retry`. They do not use up the stage's retries.
	attemptsBeforeRetry int
	// timeoutExtensions counts how often an interrupted try was given the whole timeout again.
	timeoutExtensions int
	waitReason        string     // the reason code of the latest progress report
	notes             task.Notes // kept until the work succeeds

	// down is true from the target's first try in a stage that tracksOutages, until the stage has restored the target.
	// A block's always stages take a target down only by failing.
	down bool
	// excluded is true if the plan leaves the target out of the stage, whatever happens in the run.
	excluded bool
	// added marks the work that a corrected plan adds. It is set only while the corrected run is prepared.
	added         bool
	failedBefore  bool // in this run, or in the run that it retries
	changedBefore bool // an attempt before the latest `muster retry` changed the target; see carriesChange
	recalled      bool // the run is stopping, and the worker was told to begin nothing more
	aborted       bool // after `cancel --now`, the worker was also told to end what it has begun, if it can

	*activity // nil unless the work is running
	workSignals
	workCounts
	awaitingEnd waitList
}

// activity holds what a work needs only while it is running.
type activity struct {
	cohort         task.Cohort // of the latest try; zero unless the stage's targets start together
	tryStarted     time.Time
	tryDeadline    time.Time
	stageDeadline  time.Time      // when the stage's timeout ends for this target, across all tries
	nextTryAt      time.Time      // zero unless the work is between two tries
	values         map[string]any // of the ${{ }} in the parameters; they are fixed at the first try
	heldLocks      []heldLock
	awaitingUnlock waitList
}

func (w *work) done() bool { return w.result.Status.Final() }

func (w *work) unfinished() bool { return !w.done() }

// failed tells whether the work failed in a stage without ignore_errors.
func (w *work) failed() bool { return w.result.Status == api.Failed && !w.stage.IgnoreErrors }

// lost tells whether the work has failed so that the target skips its later stages. In a block, only the block's own work
// can lose the target.
func (w *work) lost() bool { return w.failed() && w.block == nil }

// New builds a run from its started record. Pass the same Locks for all runs of a coordinator.
func New(rec Record, locks *Locks) (*Run, error) {
	if err := checkVersion(rec); err != nil {
		return nil, err
	}
	if rec.Start == nil || rec.Start.Plan == nil {
		return nil, fmt.Errorf("the first record of run %s holds no plan", rec.Run)
	}
	r := &Run{id: rec.Run, start: rec.Start, started: rec.Time, locks: locks, byName: map[string]*target{}}
	r.workers = r.start.Plan.Workers(r.start.Only)
	r.addTargets()
	if err := r.addStages(); err != nil {
		return nil, err
	}
	for _, kept := range r.start.Kept {
		w, err := r.find(kept.Ref)
		if err != nil {
			return nil, err
		}
		w.result, w.attempts, w.started, w.finished = kept.Result, kept.Attempts, kept.Started, kept.Finished
		w.soakUntil = kept.SoakUntil
		w.target.learn(kept.Result)
	}
	if err := errors.Join(
		r.forEach(r.start.Failed, func(w *work) { w.failedBefore = true }),
		r.forEach(r.start.Changed, func(w *work) { w.changedBefore = true }),
		r.forEach(r.start.Down, func(w *work) { w.down = true }),
	); err != nil {
		return nil, err
	}
	for _, noted := range r.start.Notes {
		w, err := r.find(noted.Ref)
		if err != nil {
			return nil, err
		}
		w.notes = noted.Notes
	}
	r.recount()
	return r, nil
}

func checkVersion(rec Record) error {
	if rec.V > Version {
		return fmt.Errorf("run %s was written by a newer muster, in format %d; upgrade the coordinator", rec.Run, rec.V)
	}
	return nil
}

func (r *Run) addTargets() {
	for i := range r.start.Plan.Targets {
		t := &target{Target: &r.start.Plan.Targets[i]}
		r.targets = append(r.targets, t)
		r.byName[t.Name] = t
	}
	for _, t := range r.targets {
		t.parent = r.byName[t.Parent]
		if t.parent != nil {
			t.parent.children = append(t.parent.children, t)
		}
	}
}

func (r *Run) addStages() error {
	stages, only := r.start.Plan.Stages, setOf(r.start.Only)
	for i := range stages {
		s := &stage{Stage: &stages[i], index: i, earlier: make([]bool, len(stages))}
		var known bool
		s.action, known = r.start.Plan.Actions[s.Action]
		if !known && !s.IsBlock() {
			return fmt.Errorf("run %s uses the action %s, but its first record does not describe that action", r.id, s.Action)
		}
		if s.ReadOnly {
			s.action.Effect = action.Waits
		}
		var err error
		if s.schedule, err = plan.NewSchedule(s.OnlyDuring); err != nil {
			return fmt.Errorf("run %s, stage %s: %w", r.id, s.Name, err)
		}
		s.params = encode(s.With)
		for queue := slices.Clone(s.After); len(queue) > 0; queue = queue[1:] {
			if before := queue[0]; !s.earlier[before] {
				s.earlier[before] = true
				queue = append(queue, stages[before].After...)
			}
		}
		ignored, notNeeded := setOf(s.Ignored), setOf(s.NotNeeded)
		for _, index := range s.Targets {
			if len(only) > 0 && !only[index] {
				continue
			}
			w := &work{run: r, stage: s, target: r.targets[index], result: api.Result{Status: api.Pending}}
			if ignored[index] {
				w.excluded, w.result = true, api.Result{Status: api.Ignored, Reason: api.ReasonIgnored}
			}
			if notNeeded[index] {
				w.result.Reason = api.ReasonNotNeeded
			}
			s.works = append(s.works, w)
			w.target.works = append(w.target.works, w)
		}
		r.stages = append(r.stages, s)
	}
	for _, s := range r.stages {
		r.linkInner(s)
		if s.Block == "" {
			s.addWindows()
		}
	}
	r.noteUsedOutputs()
	return nil
}

// linkInner connects a block with its inner stages, which have the same targets in the same order.
func (r *Run) linkInner(s *stage) {
	if !s.IsBlock() {
		s.writers = []*stage{s}
	}
	for _, index := range s.Inner {
		inner := r.stages[index]
		if inner.action.Effect != action.Waits {
			s.writers = append(s.writers, inner)
		}
		for i, w := range inner.works {
			w.block = s.works[i]
			w.block.inner = append(w.block.inner, w)
		}
	}
}

func setOf(list []int) map[int]bool {
	set := make(map[int]bool, len(list))
	for _, i := range list {
		set[i] = true
	}
	return set
}

func encode(params action.Params) json.RawMessage {
	if len(params) == 0 {
		return nil
	}
	data, _ := json.Marshal(params) // cannot fail: the values are JSON already
	return data
}

// ID returns the run's id.
func (r *Run) ID() string { return r.id }

// Start returns the plan and options that the run started with.
func (r *Run) Start() *Start { return r.start }

// Began returns when the run started.
func (r *Run) Began() time.Time { return r.started }

// Finished tells whether the run's last record has been applied.
func (r *Run) Finished() bool { return r.finished != nil }

func (r *Run) find(ref Ref) (*work, error) {
	if t := r.byName[ref.Target]; t != nil {
		for _, w := range t.works {
			if w.stage.Name == ref.Stage {
				return w, nil
			}
		}
	}
	return nil, fmt.Errorf("run %s has no target %s in stage %s", r.id, ref.Target, ref.Stage)
}

func (r *Run) forEach(refs []Ref, do func(*work)) error {
	for _, ref := range refs {
		w, err := r.find(ref)
		if err != nil {
			return err
		}
		do(w)
	}
	return nil
}

func (r *Run) stageNamed(name string) *stage {
	if i := slices.IndexFunc(r.stages, func(s *stage) bool { return s.Name == name }); i >= 0 {
		return r.stages[i]
	}
	return nil
}

// family yields the target and all of its descendants, breadth first.
func (t *target) family(yield func(*target) bool) {
	for queue := []*target{t}; len(queue) > 0; {
		if !yield(queue[0]) {
			return
		}
		queue = append(queue[1:], queue[0].children...)
	}
}

// lastWorkBefore returns the target's last matching work in a stage before s, or nil.
func (t *target) lastWorkBefore(s *stage, matches func(*work) bool) *work {
	for _, w := range slices.Backward(t.works) {
		if s.earlier[w.stage.index] && matches(w) {
			return w
		}
	}
	return nil
}
