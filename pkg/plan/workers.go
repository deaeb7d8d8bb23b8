package plan

import (
	"cmp"
	"slices"

	"github.com/muster-fleet/muster/internal/wire/task"
	"github.com/muster-fleet/muster/pkg/api"
)

// Worker returns the worker that serves a stage, named as in a report: "maas-watcher", or "maas-watcher/east" if the stage
// has a `via`. It returns "" for event.wait, which has no worker.
func (p *Plan) Worker(s *Stage) string {
	service := p.Actions[s.Action].Service.Name
	if service == "" {
		return ""
	}
	return task.Worker(service, cmp.Or(s.Via, task.DefaultBackend))
}

// Workers returns the sorted names of the workers that a run of the plan needs. The argument only restricts the run to some
// targets: it holds their sorted indexes, as Select returns them. If it is empty, all targets take part.
func (p *Plan) Workers(only []int) (names []string) {
	takesPart := func(target int) bool {
		_, found := slices.BinarySearch(only, target)
		return found || len(only) == 0
	}
	for _, source := range p.Unanswered {
		if source.Service != "" {
			names = append(names, task.Worker(source.Service, cmp.Or(source.Via, task.DefaultBackend)))
		}
	}
	for i, s := range p.Stages {
		notNeeded := map[int]bool{}
		mark(notNeeded, s.NotNeeded)
		hasWork := len(s.Unanswered) > 0 || slices.ContainsFunc(s.Targets, func(i int) bool { return takesPart(i) && !notNeeded[i] })
		if worker := p.Worker(&p.Stages[i]); worker != "" && hasWork {
			names = append(names, worker)
		}
	}
	if p.UsesModel && len(names) > 0 {
		names = append(names, api.ModelService)
	}
	slices.Sort(names)
	return slices.Compact(names)
}
