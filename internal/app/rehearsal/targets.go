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

const targetsPerSource = 3

// MakeUpTargets invents targets for a source that a real run would ask a backend about.
//
// Sources with equal queries get the same hosts. A source of VMs gets VMs whose parents are those hosts. Each target has
// the labels that the plan's limits and windows refer to.
func MakeUpTargets(catalog action.Catalog, p *plan.Plan, source plan.Source) (found []api.Found) {
	hasSameQuery := func(s plan.Source) bool { return bytes.Equal(s.Query, source.Query) }
	first := p.Unanswered[slices.IndexFunc(p.Unanswered, hasSameQuery)]
	for i := 1; i <= targetsPerSource; i++ {
		target := api.Found{Name: shortName(first.Group, i) + ".example"}
		if kind, _ := catalog.Source(source.Kind); kind.StandIn != nil {
			target = kind.StandIn(target.Name, func(suffix string) string { return shortName(source.Group+suffix, i) })
		}
		target.Labels = map[string]string{}
		if source.Hosts != nil {
			target.Vars, target.MadeUp = madeUpVars(source, i), true
		}
		for _, stage := range p.Stages {
			if !slices.Contains(stage.Unanswered, source.Group) {
				continue
			}
			for _, window := range slices.Concat(stage.Concurrency, stage.MaxUnavailable) {
				target.Labels[window.Per] = "made-up"
			}
			for _, limit := range stage.Limits {
				target.Labels[limit.Per] = "made-up"
				target.Labels[limit.MaxFailLabel] = "100"
				maps.Copy(target.Labels, limit.Where)
			}
		}
		// A `per` that is empty or "parent" names no label.
		delete(target.Labels, "")
		delete(target.Labels, "parent")
		found = append(found, target)
	}
	return found
}

// madeUpVars returns a host's parent and labels. The variables of with_vars are left out, since their types are not known.
func madeUpVars(source plan.Source, i int) map[string]any {
	vars := map[string]any{}
	for _, label := range source.Hosts.LabelVars {
		vars[label] = "made-up"
	}
	if source.Hosts.AddressVar != "" {
		vars[source.Hosts.AddressVar] = shortName(source.Group, i) + ".example"
	}
	if source.Hosts.ParentVar != "" {
		vars[source.Hosts.ParentVar] = shortName(source.Group+"-parent", i) + ".example"
	}
	return vars
}

func shortName(group string, i int) string {
	return fmt.Sprintf("%s%02d", strings.ToLower(strings.ReplaceAll(group, "_", "-")), i)
}
