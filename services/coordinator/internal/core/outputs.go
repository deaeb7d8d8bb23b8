package core

import (
	"cmp"
	"encoding/json"
	"fmt"

	"github.com/muster-fleet/muster/pkg/api"
)

// maxInput is the size limit of an output that a later action takes as an input, in bytes of JSON. The log keeps such an
// output even when it is nearly full, so every run reserves room for it.
const maxInput = 512

// learn keeps a result's address and outputs for the target's later tries and stages.
func (t *target) learn(result api.Result) {
	t.reported.address = cmp.Or(result.Address, t.reported.address)
	if len(result.Outputs) == 0 {
		return
	}
	t.reported.inputs = merge(t.reported.inputs, t.usedOutputs(result.Outputs))
}

// inputKeys returns the inputs of all the target's actions. A key may appear more than once.
func (t *target) inputKeys() (keys []string) {
	for _, w := range t.works {
		keys = append(keys, w.stage.action.Inputs...)
	}
	return keys
}

// tooLarge replaces an output that is larger than maxInput, so that the action which needs it fails and does not run
// without it.
const tooLarge = "(too large for an input)"

// usedOutputs returns those outputs that one of the target's actions takes as an input.
func (t *target) usedOutputs(outputs map[string]any) (used map[string]any) {
	for _, key := range t.inputKeys() {
		if value, ok := outputs[key]; ok {
			if data, _ := json.Marshal(value); len(data) > maxInput {
				value = tooLarge
			}
			used = merge(used, map[string]any{key: value})
		}
	}
	return used
}

// neededOutputs returns those of the work's outputs that a later stage needs, as an input or for a ${{ }}.
func (w *work) neededOutputs(outputs map[string]any) map[string]any {
	needed := w.target.usedOutputs(outputs)
	for _, key := range w.stage.usedOutputs {
		if value, ok := outputs[key]; ok {
			needed = merge(needed, map[string]any{key: value})
		}
	}
	return needed
}

// checkInputs returns the result for a work whose input is too large, or nil.
func (w *work) checkInputs() *api.Result {
	for _, key := range w.stage.action.Inputs {
		if w.target.reported.inputs[key] == tooLarge {
			message := fmt.Sprintf("the input %s, from an earlier stage's output, has more than %d bytes", key, maxInput)
			return &api.Result{Status: api.Failed, Reason: api.ReasonInvalid, Message: message}
		}
	}
	return nil
}

// inputs returns the outputs of the target's earlier results that the work's action asks for.
func (w *work) inputs() (inputs map[string]any) {
	for _, key := range w.stage.action.Inputs {
		if value, ok := w.target.reported.inputs[key]; ok {
			inputs = merge(inputs, map[string]any{key: value})
		}
	}
	return inputs
}

// mergeOutputs adds a try's outputs to those of the earlier tries, within api.MaxOutputs. If both do not fit together, it
// keeps only the newer outputs. If the newer outputs alone are too large, it keeps only the older ones.
func mergeOutputs(older, newer map[string]any) map[string]any {
	if len(newer) == 0 {
		return older
	}
	for _, outputs := range []map[string]any{merge(older, newer), newer} {
		if data, _ := json.Marshal(outputs); len(data) <= api.MaxOutputs {
			return outputs
		}
	}
	return older
}
