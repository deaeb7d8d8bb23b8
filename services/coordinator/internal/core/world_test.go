package core_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/wire/task"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/services"
	"github.com/muster-fleet/muster/services/coordinator/internal/core"
)

var epoch = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

// world plays the coordinator's shell and its workers: it stores records as JSON, and knows which tries are open.
type world struct {
	t     testing.TB
	now   time.Time
	since time.Time
	locks *core.Locks
	runs  []*core.Run
	log   []stored
	tasks map[string]task.Message // the open ones, by worker and work
	// terse makes the log nearly full.
	terse bool
	// onRecord sees each record before it is applied.
	onRecord func(core.Record)
}

// stored is a record in the log, as JSON.
type stored struct {
	run  string
	data []byte
}

func newWorld(t testing.TB) *world {
	return &world{
		t: t, now: epoch, since: epoch, locks: &core.Locks{}, tasks: map[string]task.Message{}, onRecord: func(core.Record) {},
	}
}

func (w *world) moment() core.Moment {
	return core.Moment{Now: w.now, Since: w.since, Through: w.now, Grace: 2 * time.Minute, Terse: w.terse}
}

func (w *world) run(id string) *core.Run {
	return w.runs[slices.IndexFunc(w.runs, func(r *core.Run) bool { return r.ID() == id })]
}

func (w *world) start(id string, start *core.Start) {
	start.UID = id
	w.write(new(core.Started(id, w.now, start)))
}

func (w *world) write(rec *core.Record) {
	if rec == nil {
		return
	}
	w.onRecord(*rec)
	data, err := json.Marshal(rec)
	require.NoError(w.t, err)
	w.log = append(w.log, stored{rec.Run, data})
	if order := w.apply(data); order != nil && order.Message.Closed {
		delete(w.tasks, fmt.Sprint(order.To, order.Message.Key()))
	} else if order != nil {
		w.tasks[fmt.Sprint(order.To, order.Message.Key())] = order.Message
	}
}

func (w *world) apply(data []byte) *core.TaskUpdate {
	var rec core.Record
	require.NoError(w.t, json.Unmarshal(data, &rec))
	if rec.Kind == api.KindStarted {
		run, err := core.New(rec, w.locks)
		require.NoError(w.t, err)
		w.runs = append(w.runs, run)
		return nil
	}
	order, err := w.run(rec.Run).Apply(rec)
	require.NoError(w.t, err)
	return order
}

// step makes one decision, and tells whether there was one to make.
func (w *world) step() bool {
	for _, run := range w.runs {
		if rec := run.Next(w.moment()); rec != nil {
			w.write(rec)
			return true
		}
	}
	return false
}

func (w *world) settle() {
	for steps := 0; w.step(); steps++ {
		require.Less(w.t, steps, 1_000_000, "the decisions do not end")
	}
}

// restart forgets all but the log, and replays that run by run, as a new leader does.
func (w *world) restart() {
	before := w.runs
	w.runs, w.locks, w.since = nil, &core.Locks{}, w.now
	for _, run := range slices.Backward(before) {
		for _, rec := range w.log {
			if rec.run == run.ID() {
				w.apply(rec.data)
			}
		}
	}
	slices.Reverse(w.runs)
}

func (w *world) alarm() (at time.Time) {
	for _, run := range w.runs {
		at = core.Earliest(at, run.Alarm(w.moment()))
	}
	return at
}

// pass lets time go by, stopping at each alarm.
func (w *world) pass(d time.Duration) {
	end := w.now.Add(d)
	for at := w.alarm(); !at.IsZero() && !at.After(end); at = w.alarm() {
		w.now = at
		require.True(w.t, w.step(), "an alarm rang for nothing")
		w.settle()
	}
	w.now = end
}

func (w *world) open() (tasks []task.Message) {
	for _, key := range slices.Sorted(maps.Keys(w.tasks)) {
		tasks = append(tasks, w.tasks[key])
	}
	return tasks
}

// answer has the right worker report on a try. It returns a function that delivers the same event again.
func (w *world) answer(m task.Message, result api.Result) (again func()) {
	return w.deliver(m, api.Outcome{Result: result})
}

func (w *world) deliver(m task.Message, outcome api.Outcome) (again func()) {
	a, _ := services.Catalog().Action(m.Action)
	outcome.Run, outcome.Stage, outcome.Try, outcome.Task = m.Run, m.Stage, m.Try, m.ID
	event := api.NewEvent(fmt.Sprint(len(w.log)), a.Service.Name, a.Service.Noun, api.WhatResult, m.Target, outcome)
	event.Time = w.now
	again = func() { w.write(w.run(m.Run).HandleOutcome(w.moment(), a.Service.Noun, event)) }
	again()
	return again
}

// rows returns a run's work by stage and target.
func (w *world) rows(id string) map[[2]string]api.Target {
	rows := map[[2]string]api.Target{}
	for request := (api.TargetsRequest{}); ; {
		page, err := w.run(id).Targets(request)
		require.NoError(w.t, err)
		for _, row := range page.Targets {
			rows[[2]string{row.Stage, row.Name}] = row
		}
		if request.Offset = page.Next; page.Next == 0 {
			return rows
		}
	}
}
