package rehearsal

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/muster-fleet/muster/pkg/action"

	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/plan"
)

const madeUpTargets = 3

// MakeUpTargets makes up the targets that a source would give. Equal queries give the same hosts, and VMs stand on the
// hosts that their query gives. Each has the labels that the plan's limits and windows look for.
func MakeUpTargets(catalog action.Catalog, p *plan.Plan, source plan.Source) (found []api.Found) {
	asksTheSame := func(s plan.Source) bool { return bytes.Equal(s.Query, source.Query) }
	first := p.Unanswered[slices.IndexFunc(p.Unanswered, asksTheSame)]
	for i := 1; i <= madeUpTargets; i++ {
		target := api.Found{Name: shortName(first.Group, i) + ".example"}
		if kind, _ := catalog.Source(source.Kind); kind.StandIn != nil {
			target = kind.StandIn(target.Name, func(suffix string) string { return shortName(source.Group+suffix, i) })
		}
		target.Labels = map[string]string{}
		for _, stage := range p.Stages {
			if !slices.Contains(stage.Unanswered, source.Group) {
				continue
			}
			for _, window := range stage.Concurrency {
				target.Labels[window.Per] = "made-up"
			}
			for _, limit := range stage.Limits {
				target.Labels[limit.Per] = "made-up"
				maps.Copy(target.Labels, limit.Where)
			}
		}
		delete(target.Labels, "")
		delete(target.Labels, "parent")
		found = append(found, target)
	}
	return found
}

func shortName(group string, i int) string {
	return fmt.Sprintf("%s%02d", strings.ToLower(strings.ReplaceAll(group, "_", "-")), i)
}
