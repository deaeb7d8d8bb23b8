package rehearsal

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/plan"
)

const standIns = 3

// StandIns makes up the targets that a source would give. Equal queries give the same hosts, and VMs stand on the
// hosts that their query gives. Each has the labels that the plan's limits and windows look for.
func StandIns(p *plan.Plan, source plan.Source) (found []api.Found) {
	asksTheSame := func(s plan.Source) bool { return bytes.Equal(s.Query, source.Query) }
	first := p.Unanswered[slices.IndexFunc(p.Unanswered, asksTheSame)]
	for i := 1; i <= standIns; i++ {
		target := api.Found{Name: standInName(first.Group, i), Labels: map[string]string{}}
		switch source.Kind {
		case "salt_control":
			target.Name, target.Parent = standInName(source.Group+"-vm", i), target.Name
		case "k8s":
			target.Name = fmt.Sprintf("pod/default/%s", strings.TrimSuffix(standInName(source.Group, i), ".example"))
		}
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

func standInName(group string, i int) string {
	return fmt.Sprintf("%s%02d.example", strings.ToLower(strings.ReplaceAll(group, "_", "-")), i)
}
