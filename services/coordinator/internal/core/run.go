// Package core decides how a run goes: who starts, who is tried again, when a gate opens and when to stop.
//
// It does no I/O and reads no clock. Next, Hear, Signal, Cancel, Retry and Extend each return a decision as a Record, and
// Apply carries it out. Apply every record before asking for another. Applying any prefix of a run's records to a new Run
// gives a valid run, and decides nothing. The one thing that a run may know without a record is in workSignals.
package core

import (
	"cmp"
	"encoding/json"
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

	tasks    int         // tries opened so far
	stop     *api.Record // the stopping record
	finished *api.Record

	ledger
	agenda
}

type stage struct {
	*plan.Stage
	index   int
	action  action.Traits
	with    json.RawMessage
	earlier []bool // by stage index
	works   []*work
	gate    bool

	stageLedger
	atGate, untilDone line
}

type target struct {
	*plan.Target
	parent   *target // nil if the parent is not a target
	children []*target
	works    []*work // in stage order
	learnt   struct {
		address string
		inputs  map[string]any // the outputs that some stage of the target asks for
	}
	// deployed is the machine, itself or a parent, that was found already deployed.
	deployed *target
}

// work is one target in one stage.
type work struct {
	run    *Run
	stage  *stage
	target *target

	result            api.Result
	attempts          int
	started, finished time.Time

	task      string    // of the open try, if there is one
	opened    time.Time // when that try began
	deadline  time.Time // of that try
	until     time.Time // of all tries
	again     time.Time // when the next try is due
	forgiven  int       // attempts from before a retry, which do not use up the stage's retries
	reprieves int
	redo      bool // it has failed before
	recalled  bool
	hindrance string     // the reason that came with the last note
	notes     task.Notes // kept until the work succeeds
	held      []heldLock

	workSignals
	workLedger
	untilDone, untilUnlocked line
}

func (w *work) done() bool { return w.result.Status.Final() }

// lost tells whether this work is what lost its target.
func (w *work) lost() bool { return w.result.Status == api.Failed && !w.stage.IgnoreErrors }

// New returns the run that a started record begins. All runs of a server share their locks.
func New(rec Record, locks *Locks) (*Run, error) {
	if err := checkVersion(rec); err != nil {
		return nil, err
	}
	if rec.Start == nil || rec.Start.Plan == nil {
		return nil, fmt.Errorf("the log of run %s does not begin with its plan", rec.Run)
	}
	r := &Run{id: rec.Run, start: rec.Start, started: rec.Time, locks: locks, byName: map[string]*target{}}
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
		w.target.learn(kept.Result)
	}
	for _, ref := range r.start.Failed {
		w, err := r.find(ref)
		if err != nil {
			return nil, err
		}
		w.redo = true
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
		return fmt.Errorf("run %s was written by a newer muster, in format %d", rec.Run, rec.V)
	}
	return nil
}

func (r *Run) addTargets() {
	for i := range r.start.Plan.Targets {
		t := &target{Target: &r.start.Plan.Targets[i]}
		r.targets, r.byName[t.Name] = append(r.targets, t), t
	}
	for _, t := range r.targets {
		if t.parent = r.byName[t.Parent]; t.parent != nil {
			t.parent.children = append(t.parent.children, t)
		}
	}
}

func (r *Run) addStages() error {
	stages, only := r.start.Plan.Stages, setOf(r.start.Only)
	for i := range stages {
		s := &stage{Stage: &stages[i], index: i, earlier: make([]bool, len(stages))}
		var known bool
		if s.action, known = r.start.Plan.Actions[s.Action]; !known {
			return fmt.Errorf("run %s uses the action %s, but its first record does not describe that action", r.id, s.Action)
		}
		s.with = encode(s.With)
		for open := slices.Clone(s.After); len(open) > 0; open = open[1:] {
			if !s.earlier[open[0]] {
				s.earlier[open[0]], open = true, append(open, stages[open[0]].After...)
			}
		}
		ignored := setOf(s.Ignored)
		for _, index := range s.Targets {
			if len(only) > 0 && !only[index] {
				continue
			}
			w := &work{run: r, stage: s, target: r.targets[index], result: api.Result{Status: api.Pending}}
			if ignored[index] {
				w.result = api.Result{Status: api.Ignored, Reason: api.ReasonIgnored}
			}
			s.works, w.target.works = append(s.works, w), append(w.target.works, w)
		}
		r.stages = append(r.stages, s)
	}
	return nil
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
	data, _ := json.Marshal(params) // its values are JSON already
	return data
}

// ID returns the run's id.
func (r *Run) ID() string { return r.id }

// Start returns what the run was made from.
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
	return nil, fmt.Errorf("run %s has no %s in stage %s", r.id, ref.Target, ref.Stage)
}

func (r *Run) stageNamed(name string) *stage {
	if i := slices.IndexFunc(r.stages, func(s *stage) bool { return s.Name == name }); i >= 0 {
		return r.stages[i]
	}
	return nil
}

func (t *target) learn(result api.Result) {
	t.learnt.address = cmp.Or(result.Address, t.learnt.address)
	if len(result.Outputs) == 0 {
		return
	}
	for _, w := range t.works {
		for _, key := range w.stage.action.Inputs {
			if value, ok := result.Outputs[key]; ok {
				t.learnt.inputs = merge(t.learnt.inputs, map[string]any{key: value})
			}
		}
	}
}

// inputs returns the outputs of the target's earlier results that the work's action asks for.
func (w *work) inputs() (inputs map[string]any) {
	for _, key := range w.stage.action.Inputs {
		if value, ok := w.target.learnt.inputs[key]; ok {
			inputs = merge(inputs, map[string]any{key: value})
		}
	}
	return inputs
}

// family yields the target, then its children and theirs.
func (t *target) family(yield func(*target) bool) {
	for open := []*target{t}; len(open) > 0 && yield(open[0]); {
		open = append(open[1:], open[0].children...)
	}
}

// before returns the last of the target's work in a stage earlier than s that passes the test.
func (t *target) before(s *stage, test func(*work) bool) *work {
	for _, w := range slices.Backward(t.works) {
		if s.earlier[w.stage.index] && test(w) {
			return w
		}
	}
	return nil
}
