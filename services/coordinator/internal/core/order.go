package core

import (
	"cmp"
	"encoding/json"
	"slices"
	"time"

	"github.com/muster-fleet/muster/internal/wire/task"
	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/api"
)

// InlineParams is the size above which a task's parameters belong in the object store.
const InlineParams = 8 << 10

// Order is a message for a worker. It is stored together with the record that it follows from.
type Order struct {
	Subject string
	Message task.Message
}

func (s *stage) hasWorker() bool { return s.action.Service.Name != "" }

func (s *stage) backend() string { return cmp.Or(s.Via, task.DefaultBackend) }

func (s *stage) worker() string { return task.Worker(s.action.Service.Name, s.backend()) }

// writes tells whether the work may change its target. Such work holds the target's lock, and a stop waits for it.
func (w *work) writes() bool {
	effect := w.stage.action.Effect
	remedies := effect == action.Remedies && (w.stage.Retries > 0 || w.redo)
	return !w.run.start.Check && (effect == action.Changes || remedies)
}

// order tells the worker how the work's try stands now.
func (w *work) order(now time.Time) *Order {
	s, t := w.stage, w.target
	if !s.hasWorker() {
		return nil
	}
	order := &Order{Subject: task.Subject(s.action.Service.Name, s.backend(), w.run.id, s.Name, t.Name)}
	if w.task == "" {
		order.Message = task.Message{V: task.Version, Closed: true}
		return order
	}
	order.Message = task.Message{
		V: task.Version, Stop: w.recalled, ID: w.task, Run: w.run.id, Stage: s.Name, Action: s.Action,
		Try: w.attempts, Retry: w.redo, Check: w.run.start.Check,
		Target: t.Name, Address: t.address(), Parent: t.Parent, ParentAddress: t.parent.address(),
		Inputs: w.inputs(), Files: w.run.start.Files, Notes: w.notes,
		With: w.params(), Sent: now, Started: w.started, Opened: w.opened, Deadline: w.deadline, Limit: w.limit(),
	}
	return order
}

func (t *target) address() string {
	if t == nil {
		return ""
	}
	return cmp.Or(t.Address, t.learnt.address, t.FoundAt)
}

func (w *work) params() []json.RawMessage {
	layers := []json.RawMessage{w.stage.with, encode(w.target.With[w.stage.Name])}
	return slices.DeleteFunc(layers, func(layer json.RawMessage) bool { return layer == nil })
}

// LargeParams returns the parameters that orders will carry and that are larger than InlineParams.
func (r *Run) LargeParams() (layers []json.RawMessage) {
	for _, s := range r.stages {
		layers = append(layers, s.with)
		for _, w := range s.works {
			layers = append(layers, encode(w.target.With[s.Name]))
		}
	}
	return slices.DeleteFunc(layers, func(layer json.RawMessage) bool { return len(layer) <= InlineParams })
}

// Room returns how many more bytes of log the run needs at most, if its records are terse.
func (r *Run) Room() int64 {
	const summary, perStage, perAfter = 64 << 10, 4 << 10, 70
	room, works := r.room+summary, 0
	for _, s := range r.stages {
		room += int64(perStage + perAfter*len(s.After))
		works += len(s.works)
	}
	return room + int64(min(works, firstFailures)*api.MaxOutputs) // the summary lists failures with their outputs
}

// RoomFor returns how much more the run would need if these works were open again.
func (r *Run) RoomFor(refs []Ref) (room int64) {
	for _, ref := range refs {
		if w, err := r.find(ref); err == nil {
			room += w.cost
		}
	}
	return room
}

// logCost returns the bytes of log to reserve for the work. Each try takes two records and two orders, with their subjects
// and headers. Even a terse record keeps the outputs, because later stages depend on them.
func (w *work) logCost() int64 {
	const fixed = 3 << 10
	names := len(w.target.Name) + len(w.stage.Name) + len(w.run.id)
	perTry := fixed + 8*names + len(w.target.Parent)
	if w.stage.hasWorker() {
		perTry += api.MaxOutputs
	} else {
		perTry += maxSignalRecords * 3 * names // an event.wait has signal records instead of orders
	}
	payload := len(w.stage.action.Inputs) * api.MaxOutputs // each input may come from another result
	for _, layer := range w.params() {
		payload += min(len(layer), InlineParams)
	}
	if w.stage.action.Effect != action.Waits {
		payload *= 2 // a try that may write can store notes, and then its order is sent again
	}
	return int64(perTry+payload) * int64(1+w.stage.Retries)
}

// services lists the workers that the run needs, or only those that its unfinished work needs.
func (r *Run) services(unfinished bool) (names []string) {
	for _, s := range r.stages {
		if s.hasWorker() && len(s.works) > 0 && (!unfinished || s.tally.Unfinished > 0) {
			names = append(names, s.worker())
		}
	}
	if r.start.Plan.UsesModel && len(names) > 0 {
		names = append(names, api.ModelService)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// Needs lists the services without which the run cannot go on.
func (r *Run) Needs() []string { return r.services(true) }
