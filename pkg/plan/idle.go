package plan

import (
	"bytes"
	"encoding/json"
	"maps"
	"slices"

	"github.com/muster-fleet/muster/pkg/action"
)

// maxIdleBytes limits how much of a plan's stored form IdleOverrides builds again, over all overrides.
const maxIdleBytes = 8 << 20

// IdleOverrides returns a warning for each of the latest options' overrides that makes no difference to the plan. built is
// the result of Build for these inputs.
//
// It builds the plan again without each override in turn. So the larger the plan, the fewer of the overrides it tries.
func (d *Document) IdleOverrides(built *Plan, inputs Inputs) (warnings []*Error) {
	if len(d.options) == 0 || len(d.options[len(d.options)-1].Set) == 0 {
		return nil
	}
	options := slices.Clone(d.options)
	latest := &options[len(options)-1]
	overrides, with := latest.Set, built.effect()
	for i, override := range overrides[:min(len(overrides), maxIdleBytes/(len(with)+len(d.text)))] {
		latest.Set = slices.Delete(slices.Clone(overrides), i, i+1)
		document, err := Read("", d.text, options...)
		if err != nil {
			continue
		}
		if without, err := document.Build(inputs); err == nil && bytes.Equal(without.effect(), with) {
			const message = "this changes nothing. The plan has that value already, or each stage or target has its own"
			warnings = append(warnings, &Error{File: overrideName(override), Message: message})
		}
	}
	return warnings
}

// effect returns the plan as JSON, without the stages' parameters that every target replaces with its own.
func (p *Plan) effect() []byte {
	clone := *p
	clone.Stages = slices.Clone(p.Stages)
	for i, s := range clone.Stages {
		clone.Stages[i].With = action.Params{}
		maps.Copy(clone.Stages[i].With, s.With)
		maps.DeleteFunc(clone.Stages[i].With, func(key string, _ json.RawMessage) bool {
			usesIt := func(target int) bool { return p.Targets[target].With[s.Name][key] == nil }
			return len(s.Unanswered) == 0 && !slices.ContainsFunc(s.Targets, usesIt)
		})
	}
	data, _ := json.Marshal(&clone) // cannot fail: a plan holds plain values and JSON
	return data
}
