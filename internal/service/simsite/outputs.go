package simsite

import "github.com/muster-fleet/muster/pkg/plan"

// MadeUpOutputs returns a value for each output of a stage that the plan uses. It is for the stages that have no simulated
// backend. The values let every later stage run: true for `when`, false for `unless`, and otherwise 1.
func (s *Site) MadeUpOutputs(stage string) map[string]any {
	outputs := map[string]any{}
	for _, later := range s.Plan.Stages {
		for _, path := range later.Paths {
			name, key, _ := plan.StagePath(path)
			switch {
			case name != stage || key == "":
			case path == later.When || path == later.Unless:
				outputs[key] = path == later.When
			case outputs[key] == nil:
				outputs[key] = 1
			}
		}
	}
	return outputs
}
