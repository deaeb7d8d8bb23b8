package bridge

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/muster-fleet/muster/internal/backend/salt"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/salt-bridge/spec"
)

// callFunction implements salt.call.
func (b *bridge) callFunction(ctx context.Context, t *worker.Task, p spec.CallParams) error {
	if err := b.allow(p.Needs()); err != nil {
		return err
	}
	if t.Check {
		if err := b.reachable(ctx, t, spec.ReachableParams{}); err != nil {
			return err
		}
		return worker.Unchecked("would call %s, for which Salt has no dry run", p.Function)
	}
	w := jobSpec{function: p.Function, args: p.Args, kwargs: p.Kwargs, activity: "running " + p.Function, once: true}
	for j := currentJob(t); ; j.next() {
		answer, err := b.advanceJob(ctx, t, j, w)
		if j.published || err == nil {
			t.Record("called", p.Function) // Salt does not say whether a function has changed anything
		}
		if err != nil {
			return err
		}
		writeOutput(t, j, answer)
		switch {
		case answer.Code == 0:
			t.Say("%s returned code 0", p.Function)
			if p.Output {
				outputValue(t, p.Function, answer)
			}
			return nil
		case j.fromEarlierTry:
			// The failed job belongs to the previous try. This try is the retry, so it calls the function again.
		default:
			noteFailure(ctx, t, j)
			return worker.Fail(spec.ReasonCallFailed, "%s %s", p.Function, describeFailure(t, j, answer))
		}
	}
}

// outputValue makes a function's return value an output. A value that cannot be an output does not fail the try, because
// a retry would call the function again. A stage that needs the output fails instead.
func outputValue(t *worker.Task, function string, answer salt.Return) {
	encoded, err := json.Marshal(map[string]any{spec.ValueOutput: answer.Value})
	if err != nil || len(encoded) > api.MaxOutputs || answer.IsTrimmed() {
		t.Say("%s returned code 0, but its value is too large to be an output", function)
		return
	}
	t.Output(spec.ValueOutput, answer.Value)
}

// describeFailure gives a failed job's code and id, and its cause if that is safe to show.
func describeFailure(t *worker.Task, j *job, answer salt.Return) string {
	text := fmt.Sprint("returned code ", answer.Code)
	if cause := answer.Cause(); cause != "" && !t.NoLog() {
		text += ": " + cause
	}
	return fmt.Sprintf("%s (job %s)", text, j.id)
}
