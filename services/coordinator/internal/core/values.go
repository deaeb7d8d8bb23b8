package core

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/plan"
)

// The values of a plan's ${{ }} come from the results in the run's records, and from nothing else. So a replay finds the
// same values, and no record needs to hold them.

// errNotChecked marks a value that a check cannot know, because it has not made the change that would give the value.
var errNotChecked = errors.New("is known only in a real run")

// lookUp is the plan.Lookup for a work that is about to start.
func (w *work) lookUp(path string) (any, error) {
	switch path {
	case plan.PathRun:
		return w.run.id, nil
	case plan.PathAddress:
		return cmp.Or(w.target.address(), w.target.Name), nil
	case plan.PathFailed:
		return w.block.failure != nil || !w.block.gotThrough(), nil
	}
	name, output, _ := plan.StagePath(path)
	earlier, err := w.run.find(Ref{name, w.target.Name})
	if err != nil {
		return nil, err
	}
	if w.run.start.Check && earlier.hidesFromCheck(output) {
		return nil, fmt.Errorf("%s %w", path, errNotChecked)
	}
	if output == "" {
		return earlier.hasChanged(), nil
	}
	if value := earlier.result.Outputs[output]; value != nil {
		if data, _ := json.Marshal(value); bytes.Contains(data, []byte(api.Mask)) {
			return nil, fmt.Errorf("the output %.80s of stage %s held a secret, which has been masked", output, name)
		}
		if hasRoundedNumber(value) {
			return nil, fmt.Errorf("the output %.80s of stage %s is too large for a number; give it as text", output, name)
		}
		return value, nil
	}
	if earlier.result.Status != api.Succeeded {
		return nil, fmt.Errorf("stage %s gave no output %.80s, since its result is %s", name, output, earlier.result.Status)
	}
	return nil, fmt.Errorf("stage %s gave no output %.80s", name, output)
}

// hasRoundedNumber tells whether a value from JSON holds a number whose last digits a float64 may have lost.
func hasRoundedNumber(value any) bool {
	switch value := value.(type) {
	case float64:
		return math.Abs(value) >= 1<<53
	case []any:
		return slices.ContainsFunc(value, hasRoundedNumber)
	case map[string]any:
		return hasRoundedNumber(slices.Collect(maps.Values(value)))
	}
	return false
}

// hasChanged tells whether the work has changed its target, or may have: its outcome is unknown.
func (w *work) hasChanged() bool {
	return w.result.Changed || w.changedBefore || w.result.Reason == api.ReasonOutcomeUnknown ||
		slices.ContainsFunc(w.inner, (*work).hasChanged)
}

// carriesChange tells whether a retry must remember that the work has changed its target. Suppose that an upgrade
// installs a package and then fails. Its retry finds nothing left to change, but the restart that depends on it is
// still needed.
func (w *work) carriesChange() bool {
	if !w.hasChanged() {
		return false
	}
	isOwed := func(later *work) bool {
		return later.result.Status != api.Succeeded && slices.ContainsFunc(later.stage.Paths, func(path string) bool {
			name, output, ok := plan.StagePath(path)
			return ok && output == "" && (name == w.stage.Name || name == w.stage.Block)
		})
	}
	return w.result.Status != api.Succeeded || slices.ContainsFunc(w.target.works, isOwed)
}

// faultyStage returns the earlier stage whose output was missing or unsuitable, if that is why the work has failed.
func (w *work) faultyStage() (source *stage) {
	noteStage := func(path string) (any, error) {
		source = nil
		if name, output, _ := plan.StagePath(path); output != "" {
			source = w.run.stageNamed(name)
		}
		return w.lookUp(path)
	}
	if w.wasTried() || w.result.Reason != api.ReasonInvalid {
		return nil
	}
	if _, err := w.target.Needed(w.stage.Stage, noteStage); err != nil {
		return source
	}
	if _, err := w.target.Values(w.stage.Stage, noteStage); err != nil {
		return source
	}
	return nil
}

// hidesFromCheck tells whether a real run of this work might give another value for an output than the check has found. The
// empty output stands for the result's Changed.
func (w *work) hidesFromCheck(output string) bool {
	if output != "" {
		return w.result.Changed || w.isUnchecked()
	}
	return w.isUnchecked() && (w.stage.IsBlock() || w.stage.action.Effect == action.Changes)
}

// checkConditions returns the result for a work that `when` or `unless` leaves out, or cannot decide. It returns nil if the
// work is needed. A target that is out of service is always needed, since only the stage can bring it back.
func (w *work) checkConditions() *api.Result {
	if w.isOutOfService() {
		return nil
	}
	needed, err := w.target.Needed(w.stage.Stage, w.lookUp)
	if err == nil && !needed {
		return &api.Result{Status: api.Ignored, Reason: api.ReasonNotNeeded}
	}
	return resultOfLookup(err)
}

// checkValues returns the result for a work whose parameters need a value that is missing or unsuitable, or nil.
func (w *work) checkValues() *api.Result {
	_, err := w.target.Values(w.stage.Stage, w.lookUp)
	return resultOfLookup(err)
}

func resultOfLookup(err error) *api.Result {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, errNotChecked):
		return &api.Result{Status: api.Succeeded, Reason: api.ReasonUnchecked, Message: api.Clip(err.Error(), maxMessage)}
	}
	return &api.Result{Status: api.Failed, Reason: api.ReasonInvalid, Message: api.Clip(err.Error(), maxMessage)}
}

// noteUsedOutputs tells each stage which of its outputs the other stages use.
func (r *Run) noteUsedOutputs() {
	for _, s := range r.stages {
		for _, path := range s.Paths {
			if name, output, ok := plan.StagePath(path); ok && output != "" {
				source := r.stageNamed(name)
				source.usedOutputs = append(source.usedOutputs, output)
			}
		}
	}
}

// valuesCost returns the most bytes that the values of a work can take in its task.
func (w *work) valuesCost() (cost int) {
	const perValue = 300 // enough for a name or an address
	if len(w.stage.Paths) == 0 {
		return 0
	}
	sources := map[string]bool{}
	for _, path := range w.stage.Paths {
		cost += len(path) + perValue
		if name, output, _ := plan.StagePath(path); output != "" && !sources[name] {
			sources[name] = true
			cost += api.MaxOutputs
		}
	}
	for _, value := range w.target.Labels {
		cost += len(value)
	}
	return cost
}
