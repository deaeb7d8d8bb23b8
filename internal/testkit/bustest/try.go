package bustest

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"strings"
	"sync"
	"time"

	"github.com/google/uuid"
	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/wire/blob"
	"github.com/muster-fleet/muster/internal/wire/task"
	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/bus"
	"github.com/muster-fleet/muster/pkg/plan"
)

// Try describes one attempt at an action on a target, for a worker to carry out. Only Action and Target are required.
type Try struct {
	Action                action.Action // such as portspec.Wait.Action()
	Target                string
	With                  map[string]any
	Address               string
	Parent, ParentAddress string
	Inputs                map[string]any
	Retry, Check          bool
	// Unapplied lists the earlier stages that a check has not carried out.
	Unapplied []task.Unapplied
	// Notes are what earlier tries stored with Task.Remember.
	Notes map[string]string
	// Format1 makes it a try that was opened before an upgrade from format 1. It replaces Notes.
	Format1 bool
	// Plan is the plan that worker.FromPlan reads. In that plan, the try's stage must have the name "stage". The default
	// plan has only this try's target and stage.
	Plan *plan.Plan
	// Only holds the indexes of the plan's targets that --limit selects.
	Only []int
	// Started is when the target's first try in this stage began. Leave it zero if this is the first try.
	Started time.Time
	// Follows is when the target last finished an earlier stage.
	Follows time.Time
	Login   api.Login
	// Timeout is measured on Bus.Clock, and defaults to an hour. A negative Timeout opens a try whose deadline has passed.
	Timeout time.Duration
	// NoLog is the stage's no_log.
	NoLog bool
	// Together is the try's cohort, in a stage whose targets start at once.
	Together task.Cohort
	// Run defaults to a run of the try's own.
	Run string
}

// Opened is a try that a worker has been given.
type Opened struct {
	b       *Bus
	noun    string
	service string
	notes   *nats.Subscription

	mu  sync.Mutex
	msg task.Message // only Stop, Abort, Notes, Deadline and Sent change
	// closed is set by Close. It prevents a late Task.Remember from reopening the try.
	closed bool
}

// Do opens a try and returns its result.
func (b *Bus) Do(try Try) api.Result {
	b.t.Helper()
	return b.Open(try).Result()
}

// Open opens a try, as the coordinator would.
func (b *Bus) Open(try Try) *Opened {
	b.t.Helper()
	with, err := json.Marshal(try.With)
	require.NoError(b.t, err)
	id, now, timeout := uuid.NewString(), b.Clock.Now(), cmp.Or(try.Timeout, time.Hour)
	o := &Opened{b: b, noun: try.Action.Service.Noun, service: try.Action.Service.Name, msg: task.Message{
		ID: id, Run: cmp.Or(try.Run, id[:8]), Stage: "stage", Action: try.Action.Name, Try: 1,
		Retry: try.Retry, Check: try.Check, Unapplied: try.Unapplied, Target: try.Target, Address: try.Address,
		Parent: try.Parent, ParentAddress: try.ParentAddress, Inputs: try.Inputs, Notes: try.Notes,
		Started: try.Started, Opened: now.Add(min(timeout, 0)), Deadline: now.Add(timeout), Limit: timeout.Abs(),
	}}
	o.msg.NoLog, o.msg.Follows, o.msg.Login, o.msg.Together = try.NoLog, try.Follows, try.Login, try.Together
	if try.Format1 {
		o.msg.Notes = task.Format1Try{Number: o.msg.Try, Opened: o.msg.Opened}.Notes()
	}
	if try.With != nil {
		o.msg.With = []json.RawMessage{with}
	}
	o.storePlan(try, with)
	o.echoNotes()
	o.change(func() {})
	return o
}

// storePlan writes a run's first record, with only the part that a worker reads.
func (o *Opened) storePlan(try Try, with json.RawMessage) {
	p := try.Plan
	if p == nil {
		p = &plan.Plan{
			Targets: []plan.Target{{Name: try.Target, Address: try.Address, Parent: try.Parent}},
			Stages:  []plan.Stage{{Name: o.msg.Stage, Action: try.Action.Name, Targets: []int{0}}},
		}
		require.NoError(o.b.t, json.Unmarshal(with, &p.Stages[0].With))
	}
	subject := api.Record{Run: o.msg.Run, Kind: api.KindStarted}.Subject()
	require.NoError(o.b.t, o.publish(subject, map[string]any{"start": map[string]any{"plan": p, "only": try.Only}}))
}

// echoNotes confirms each call of Task.Remember, as the coordinator would: it sends the stored note back to the worker in
// a task message.
func (o *Opened) echoNotes() {
	notes, err := o.b.Conn.Subscribe(api.EventSubject(o.noun, api.WhatRemember, o.msg.Target), func(m *nats.Msg) {
		var event api.Event[api.Outcome]
		if json.Unmarshal(m.Data, &event) == nil && event.Data.Task == o.msg.ID {
			// If this fails, the worker gets no confirmation, and the test fails with a timeout.
			_ = o.update(func() { o.msg.Notes, _ = o.msg.Notes.With(event.Data.Notes) })
		}
	})
	require.NoError(o.b.t, err)
	o.notes = notes
}

// Notes returns the notes that the worker has stored with Task.Remember. Pass them to the next Try to simulate a retry.
func (o *Opened) Notes() map[string]string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.msg.Notes
}

// Result waits for the try's result, and then closes the try.
func (o *Opened) Result() api.Result {
	o.b.t.Helper()
	defer o.Close()
	return o.await(api.WhatResult, "")
}

// Progress waits for a progress message that contains text, and returns that message.
func (o *Opened) Progress(text string) string {
	o.b.t.Helper()
	return o.await(api.WhatProgress, text).Message
}

// Await waits for a progress event that matches, and returns it.
func (o *Opened) Await(matches func(api.Outcome) bool) api.Outcome {
	o.b.t.Helper()
	outcome, _ := Await(o.b, api.EventSubject(o.noun, api.WhatProgress, o.msg.Target), 0, func(outcome api.Outcome) bool {
		return outcome.Task == o.msg.ID && matches(outcome)
	})
	return outcome
}

// Stop tells the worker that the run is stopping.
func (o *Opened) Stop() { o.change(func() { o.msg.Stop = true }) }

// Abort tells the worker that the run was stopped with `cancel --now`.
func (o *Opened) Abort() { o.change(func() { o.msg.Stop, o.msg.Abort = true, true }) }

// MoveDeadline gives the try a new deadline, as the coordinator does after its own outage or at the worker's request.
func (o *Opened) MoveDeadline(to time.Time) {
	o.change(func() { o.msg.Deadline = to })
}

// Close closes the try, so the worker stops working on it.
func (o *Opened) Close() {
	_ = o.notes.Unsubscribe() // fails only if Close is called twice
	o.change(func() { o.closed = true })
}

func (o *Opened) await(what, text string) api.Result {
	o.b.t.Helper()
	outcome, _ := Await(o.b, api.EventSubject(o.noun, what, o.msg.Target), 0, func(outcome api.Outcome) bool {
		return outcome.Task == o.msg.ID && strings.Contains(outcome.Message, text)
	})
	return outcome.Result
}

func (o *Opened) change(edit func()) { require.NoError(o.b.t, o.update(edit)) }

// update edits the try, and tells the worker.
func (o *Opened) update(edit func()) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	edit()
	o.msg.Sent = o.b.Clock.Now()
	if o.closed {
		return o.b.SendTask(o.service, o.msg.Key().Closing())
	}
	return o.b.SendTask(o.service, o.msg)
}

// SendTask stores a message for the default backend of a worker.
func (b *Bus) SendTask(service string, m task.Message) error {
	bundle := task.Bundle{To: task.Address{Service: service, Backend: task.DefaultBackend, Run: m.Run}}
	bundle.Add(m, 0)
	_, err := b.JS.Publish(b.t.Context(), bundle.To.Subject(), bundle.Encode())
	return err
}

func (o *Opened) publish(subject string, body any) error {
	data, err := json.Marshal(body)
	if err == nil {
		_, err = o.b.JS.Publish(o.b.t.Context(), subject, data)
	}
	return err
}

// Find asks a worker for a source's targets, as the coordinator would. It waits until the worker is active.
func (b *Bus) Find(source action.Source, query any) (found []api.Found, err error) {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.t.Context(), waitTimeout)
	defer cancel()
	subject := task.SourceSubject(source.Service.Name, task.DefaultBackend, source.Name)
	var answer *json.RawMessage
	require.Eventually(b.t, func() bool {
		answer, err = bus.Request[json.RawMessage](ctx, b.Conn, subject, query)
		return !errors.Is(err, &api.Error{Code: api.CodeUnavailable})
	}, waitTimeout, 10*time.Millisecond, "nobody answers %s", subject)
	if err != nil {
		return nil, err
	}
	data, err := blob.Inline(ctx, b.JS, *answer)
	require.NoError(b.t, err)
	require.NoError(b.t, json.Unmarshal(data, &found))
	return found, nil
}
