package worker

import (
	"sync"

	"github.com/muster-fleet/muster/pkg/api"
)

// shortMessageBytes is the length to which a message is cut if its outcome is too large for the bus.
const shortMessageBytes = 200

// sentEvents holds the events that the coordinator must not miss, so that they can be sent again: the try's result, its
// latest note from Task.Remember, and its latest request for more time.
type sentEvents struct {
	mu                     sync.Mutex
	result, note, moreTime *event
}

func (t *try) outcome(result api.Result) api.Outcome {
	m := t.msg
	return api.Outcome{Run: m.Run, Stage: m.Stage, Try: m.Try, Task: m.ID, Result: result}
}

// report masks the secrets in an outcome, limits its size, and queues it as an event. Before a result, it stores
// the try's output text.
func (t *try) report(what string, outcome api.Outcome) {
	now := t.deadline.now() // the time that storing the text takes must not count against the target
	if what == api.WhatResult {
		hasOwnText := t.task.completeText()
		outcome.HasText = t.requestConsole(outcome.Result) || hasOwnText
	}
	var err error
	outcome.Outputs, err = t.task.scrub.outputs(outcome.Outputs)
	if err != nil {
		outcome = withoutOutputs(outcome, err.Error())
	}
	outcome.Message = t.task.scrub.message(outcome.Message)
	outcome.Changes = t.task.scrub.changes(outcome.Changes)
	outcome.Reason = dropIfTooLong(outcome.Reason)
	t.task.Log.Debug().Str("status", string(outcome.Status)).Str("reason", outcome.Reason).Msg(outcome.Message)
	e, ok := t.w.encode(what, t.msg.Target, now, outcome)
	if !ok {
		return
	}
	for _, smaller := range smallerVersions(outcome) {
		fallback, _ := t.w.encode(what, t.msg.Target, now, smaller)
		e.fallbacks = append(e.fallbacks, fallback.body)
	}
	t.sent.mu.Lock()
	defer t.sent.mu.Unlock()
	switch {
	case what == api.WhatResult:
		t.sent.result = &e
	case what == api.WhatRemember:
		t.sent.note = &e
	case !outcome.Deadline.IsZero():
		t.sent.moreTime = &e
	}
	t.w.outbox.add(e)
}

// smallerVersions returns what to store if the bus refuses an outcome as too large, in order of preference. The changes
// and most of the message are given up first, and the outputs last.
func smallerVersions(outcome api.Outcome) (versions []api.Outcome) {
	if len(outcome.Message) > shortMessageBytes || outcome.Changes != nil {
		outcome.Message, outcome.Changes = shorten(outcome.Message, shortMessageBytes), nil
		versions = append(versions, outcome)
	}
	if outcome.Outputs != nil {
		const message = "the action's outputs do not fit in a message; raise max_msg_size of the stream " + api.StreamEvents
		versions = append(versions, withoutOutputs(outcome, message))
	}
	return versions
}

// withoutOutputs drops an outcome's outputs. A success becomes a failure with the given message, because a later stage
// may depend on the outputs.
func withoutOutputs(outcome api.Outcome, message string) api.Outcome {
	outcome.Outputs = nil
	if outcome.Status == api.Succeeded {
		outcome.Status, outcome.Reason, outcome.Message = api.Failed, api.ReasonWorkerFault, message
	}
	return outcome
}

// reportAgain sends the events in t.sent again. A NATS server that restarts can lose an event that it has acknowledged.
// The coordinator ignores duplicates.
func (t *try) reportAgain() {
	t.sent.mu.Lock()
	defer t.sent.mu.Unlock()
	again := []*event{t.sent.moreTime, t.sent.note}
	if t.sent.result != nil {
		again = []*event{t.sent.result}
	}
	for _, e := range again {
		if e != nil {
			t.w.outbox.add(*e)
		}
	}
}
