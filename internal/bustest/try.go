package bustest

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"strings"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/blob"
	"github.com/muster-fleet/muster/internal/task"
	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/bus"
)

// Try is a task for a worker. Only Action and Target are required.
type Try struct {
	Action                action.Action // such as action.PortWait.Action()
	Target                string
	With                  map[string]any
	Address               string
	Parent, ParentAddress string
	Fingerprint           string
	Retry, Check          bool
	// Started is when an earlier try of this work was opened, if there was one.
	Started time.Time
	// Timeout is on the bus's clock, and defaults to an hour. A negative one has run out already.
	Timeout time.Duration
}

// Opened is a try that a worker has been given.
type Opened struct {
	b       *Bus
	noun    string
	subject string
	msg     task.Message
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
	o := &Opened{b: b, noun: try.Action.Service.Noun, msg: task.Message{
		V: task.Version, ID: id, Run: id[:8], Stage: "stage", Action: try.Action.Name, Try: 1,
		Retry: try.Retry, Check: try.Check, Target: try.Target, Address: try.Address,
		Parent: try.Parent, ParentAddress: try.ParentAddress, Fingerprint: try.Fingerprint,
		Started: try.Started, Opened: now.Add(min(timeout, 0)), Deadline: now.Add(timeout), Limit: timeout.Abs(),
	}}
	if try.With != nil {
		o.msg.With = []json.RawMessage{with}
	}
	o.subject = task.Subject(try.Action.Service.Name, task.DefaultBackend, o.msg.Run, o.msg.Stage, try.Target)
	o.send(o.msg)
	return o
}

// Result waits for the try's outcome, and closes it.
func (o *Opened) Result() api.Result {
	o.b.t.Helper()
	defer o.Close()
	return o.await(api.WhatResult, "")
}

// Progress waits until the try says that it is waiting for something that contains text, and returns the message.
func (o *Opened) Progress(text string) string {
	o.b.t.Helper()
	return o.await(api.WhatProgress, text).Message
}

// Stop tells the worker that the run is stopping.
func (o *Opened) Stop() {
	o.msg.Stop = true
	o.send(o.msg)
}

// Close takes the try away from the worker.
func (o *Opened) Close() { o.send(task.Message{V: task.Version, Closed: true}) }

func (o *Opened) await(what, text string) api.Result {
	o.b.t.Helper()
	outcome, _ := Await(o.b, api.EventSubject(o.noun, what, o.msg.Target), 0, func(outcome api.Outcome) bool {
		return outcome.Task == o.msg.ID && strings.Contains(outcome.Message, text)
	})
	return outcome.Result
}

func (o *Opened) send(msg task.Message) {
	data, err := json.Marshal(msg)
	if err == nil {
		_, err = o.b.JS.Publish(o.b.t.Context(), o.subject, data)
	}
	require.NoError(o.b.t, err)
}

// Find asks a worker for a source's targets, as the coordinator would. It waits for the worker to be there.
func (b *Bus) Find(source action.Source, query any) (found []api.Found, err error) {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.t.Context(), patience)
	defer cancel()
	subject := task.SourceSubject(source.Service.Name, task.DefaultBackend, source.Name)
	var answer *json.RawMessage
	require.Eventually(b.t, func() bool {
		answer, err = bus.Request[json.RawMessage](ctx, b.Conn, subject, query)
		return !errors.Is(err, &api.Error{Code: api.CodeUnavailable})
	}, patience, 10*time.Millisecond, "nobody answers %s", subject)
	if err != nil {
		return nil, err
	}
	data, err := blob.Inline(ctx, b.JS, *answer)
	require.NoError(b.t, err)
	require.NoError(b.t, json.Unmarshal(data, &found))
	return found, nil
}
