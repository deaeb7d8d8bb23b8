package rehearsal

import (
	"maps"
	"slices"

	"github.com/muster-fleet/muster/pkg/action"
)

// Untested returns a sentence for each part of the plan that a rehearsal cannot test.
func (s *Site) Untested() (sentences []string) {
	services := map[string]bool{}
	for _, traits := range s.Plan.Actions {
		services[traits.Service.Name] = true
	}
	delete(services, "") // event.wait has no worker
	for _, service := range slices.Sorted(maps.Keys(services)) {
		sentences = append(sentences, s.UntestedBy(service)...)
	}
	if s.Uses(action.EventWait.Name) {
		sentences = append(sentences, "Events: nobody had to publish what event.wait waits for.")
	}
	for _, stage := range s.Plan.Stages {
		if !HasStandIn(s.Plan.Actions[stage.Action].Service.Name) && len(s.MadeUpOutputs(stage.Name)) > 0 {
			sentences = append(sentences, "Outputs: those of stage "+stage.Name+" were made up.")
		}
	}
	if s.UsesSecrets() {
		sentences = append(sentences, "Secrets: no {secret: …} was read, so it may be missing or wrong.")
	}
	return sentences
}
