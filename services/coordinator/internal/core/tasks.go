package core

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"time"

	"github.com/muster-fleet/muster/internal/wire/task"
	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/api"
)

// InlineParams is the size in bytes above which a task's parameters go to the object store.
const InlineParams = 8 << 10

// TaskUpdate is a message for a worker. It is committed together with the record that caused it.
type TaskUpdate struct {
	To      task.Address
	Message task.Message
}

// isEventWait tells whether the stage is an event.wait, which the coordinator handles itself.
func (s *stage) isEventWait() bool { return s.Action == action.EventWait.Name }

// hasWorker is false for an event.wait, and for a block.
func (s *stage) hasWorker() bool { return s.action.Service.Name != "" }

func (s *stage) backend() string { return cmp.Or(s.Via, task.DefaultBackend) }

func (s *stage) worker() string { return task.Worker(s.action.Service.Name, s.backend()) }

// writes tells whether the work may change its target. A stopping run waits for such a work.
func (w *work) writes() bool {
	effect := w.stage.action.Effect
	remedies := effect == action.Remedies && (w.stage.Retries > 0 || w.failedBefore)
	return !w.run.start.Check && (effect == action.Changes || remedies)
}

// taskUpdate returns the current state of the work's task: an open try, or closed. It returns nil for an event.wait.
func (w *work) taskUpdate(now time.Time) *TaskUpdate {
	s, t := w.stage, w.target
	if !s.hasWorker() {
		return nil
	}
	update := &TaskUpdate{To: task.Address{Service: s.action.Service.Name, Backend: s.backend(), Run: w.run.id}}
	if w.taskID == "" {
		update.Message = task.Key{Run: w.run.id, Stage: s.Name, Target: t.Name}.Closing()
		return update
	}
	update.Message = task.Message{
		Stop: w.recalled, Abort: w.aborted,
		ID: w.taskID, Run: w.run.id, Stage: s.Name, Action: s.Action, ReadOnly: s.ReadOnly,
		Try: w.attempts, Retry: w.failedBefore, Check: w.run.start.Check, Unapplied: w.unapplied(), NoLog: s.NoLog,
		Target: t.Name, Address: t.address(), Parent: t.Parent, ParentAddress: t.parent.address(),
		Login: t.Login, Inputs: w.inputs(), Files: w.run.start.Files, Notes: w.notes,
		With: w.params(), Values: w.values, Together: w.cohort,
		Sent: now, Follows: w.previousEnd(),
		Started: w.started, Opened: w.tryStarted, Deadline: w.tryDeadline, Limit: w.timeout(),
	}
	return update
}

// rolledBackNote is the one note that the coordinator writes. It says when a rollback began to undo what the work's other
// notes describe. As a note, it lasts exactly as long as those do.
const rolledBackNote = "rolled_back"

// noteRollback marks the notes of a block's `stages` as rolled back.
func (w *work) noteRollback(now time.Time) {
	for _, inner := range w.inner {
		if inner.stage.Part == api.PartStages && len(inner.notes) > 0 {
			inner.notes = maps.Clone(inner.notes)
			inner.notes[rolledBackNote] = now.UTC().Format(time.RFC3339Nano)
		}
	}
}

// previousEnd returns when the target last finished a stage that comes before the work's stage, or when the work was rolled
// back if that is later.
func (w *work) previousEnd() (last time.Time) {
	if text := w.notes[rolledBackNote]; text != "" {
		last, _ = time.Parse(time.RFC3339Nano, text)
	}
	for _, other := range w.target.works {
		inSameBlock := w.block != nil && other.block == w.block && other.stage.index < w.stage.index
		if (inSameBlock || w.topLevel().stage.earlier[other.stage.index]) && other.wasTried() && other.finished.After(last) {
			last = other.finished
		}
	}
	return last
}

// address prefers the plan's address, then the latest that a worker reported, then the address from the target's source.
func (t *target) address() string {
	if t == nil {
		return ""
	}
	return cmp.Or(t.Address, t.reported.address, t.FoundAt)
}

// params returns the stage's parameters and then the target's own. The worker merges them.
func (w *work) params() []json.RawMessage {
	layers := []json.RawMessage{w.stage.params, encode(w.target.With[w.stage.Name])}
	return slices.DeleteFunc(layers, func(layer json.RawMessage) bool { return layer == nil })
}

// LargeParams returns the parameter sets that are larger than InlineParams. Store them as blobs before the run starts.
func (r *Run) LargeParams() (layers []json.RawMessage) {
	for _, s := range r.stages {
		layers = append(layers, s.params)
		for _, w := range s.works {
			layers = append(layers, encode(w.target.With[s.Name]))
		}
	}
	return slices.DeleteFunc(layers, func(layer json.RawMessage) bool { return len(layer) <= InlineParams })
}

// Needs lists the services that the run's unfinished stages need.
func (r *Run) Needs() []string {
	needed := map[string]bool{}
	for _, s := range r.stages {
		if s.hasWorker() && s.tally.Unfinished > 0 {
			needed[s.worker()] = true
			needed[api.ModelService] = needed[api.ModelService] || r.start.Plan.UsesModel
		}
	}
	return slices.DeleteFunc(slices.Clone(r.workers), func(name string) bool { return !needed[name] })
}
