package worker

import (
	"maps"
	"slices"
	"sync"

	"github.com/muster-fleet/muster/pkg/api"
)

// terseMessage is what is left of the message of an outcome that the bus will not take whole, in bytes.
const terseMessage = 200

// sent holds the last event of each kind that a try cannot do without: its outcome, a note, a request for more time.
type sent struct {
	mu     sync.Mutex
	byWhat map[string]event
}

func (t *try) outcome(result api.Result) api.Outcome {
	m := t.msg
	return api.Outcome{Run: m.Run, Stage: m.Stage, Try: m.Try, Task: m.ID, Result: result}
}

// report scrubs and bounds an outcome, and queues it.
func (t *try) report(what string, outcome api.Outcome) {
	var err error
	outcome.Outputs, err = t.task.scrub.outputs(outcome.Outputs)
	if err != nil && outcome.Status == api.Succeeded { // a later stage may depend on them
		outcome.Status, outcome.Reason, outcome.Message = api.Failed, api.ReasonWorkerFault, err.Error()
	}
	outcome.Message = t.task.scrub.message(outcome.Message)
	outcome.Changes = t.task.scrub.changes(outcome.Changes)
	outcome.Reason = word(outcome.Reason)
	t.task.Log.Debug().Str("status", string(outcome.Status)).Str("reason", outcome.Reason).Msg(outcome.Message)
	now := t.deadline.now()
	e, ok := t.w.encode(what, t.msg.Target, now, outcome)
	if !ok {
		return
	}
	if len(outcome.Message) > terseMessage || outcome.Changes != nil {
		outcome.Message, outcome.Changes = shorten(outcome.Message, terseMessage), nil
		terse, _ := t.w.encode(what, t.msg.Target, now, outcome)
		e.terse = terse.body
	}
	t.sent.mu.Lock()
	defer t.sent.mu.Unlock()
	if what != api.WhatProgress || !outcome.Deadline.IsZero() {
		if t.sent.byWhat == nil {
			t.sent.byWhat = map[string]event{}
		}
		t.sent.byWhat[what] = e
	}
	t.w.outbox.add(e)
}

// reportAgain repeats what the try cannot do without. A server that has restarted may have lost an event although it had
// acknowledged it, and the coordinator ignores one that it has heard before.
func (t *try) reportAgain() {
	t.sent.mu.Lock()
	defer t.sent.mu.Unlock()
	if result, ended := t.sent.byWhat[api.WhatResult]; ended {
		t.w.outbox.add(result)
		return
	}
	for _, what := range slices.Sorted(maps.Keys(t.sent.byWhat)) {
		t.w.outbox.add(t.sent.byWhat[what])
	}
}
