package rehearsal

import (
	"fmt"
	"slices"
	"strings"

	"github.com/muster-fleet/muster/internal/service/simsite"
	"github.com/muster-fleet/muster/internal/text/suggest"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/plan"
)

// ParseFault parses a value of --fail, which is NAME or NAME:STAGE. NAME is a target, or a target's parent that is not a
// target itself. A short name such as kvm02 stands for kvm02.dc1.example, if only one name matches.
func ParseFault(p *plan.Plan, text string) (simsite.Fault, error) {
	var names, stages []string
	for _, t := range p.Targets {
		names = append(names, t.Name)
		if t.Parent != "" {
			names = append(names, t.Parent)
		}
	}
	slices.Sort(names)
	names = slices.Compact(names)
	fault := simsite.Fault{Target: text}
	if i := strings.LastIndex(text, ":"); i >= 0 && !slices.Contains(names, text) {
		fault = simsite.Fault{Target: text[:i], Stage: text[i+1:]}
	}
	if !slices.Contains(names, fault.Target) {
		matches := slices.DeleteFunc(slices.Clone(names), func(name string) bool {
			return !strings.HasPrefix(strings.ToLower(name)+".", strings.ToLower(fault.Target)+".")
		})
		if len(matches) == 0 {
			return fault, fmt.Errorf("no target is named %q%s", fault.Target, suggest.Nearest(fault.Target, names))
		}
		if len(matches) > 1 {
			return fault, fmt.Errorf("%s could be %s or %s; give the full name", fault.Target, matches[0], matches[1])
		}
		fault.Target = matches[0]
	}
	for _, s := range p.Stages {
		if slices.ContainsFunc(s.Targets, func(i int) bool { return p.Targets[i].Name == fault.Target }) {
			stages = append(stages, s.Name)
		}
	}
	if fault.Stage != "" && !slices.Contains(stages, fault.Stage) {
		return fault, fmt.Errorf("%s does not take part in a stage named %q%s",
			fault.Target, fault.Stage, suggest.Nearest(fault.Stage, stages))
	}
	if stage := stageNamed(p, fault.Stage); stage.IsBlock() {
		return fault, fmt.Errorf("%s is a block; name one of its stages, such as %s:%s",
			stage.Name, fault.Target, p.Stages[stage.Inner[0]].Name)
	}
	return fault, nil
}

// UnreachedFaults returns a warning for each fault in a rollback stage that will not run, because no fault makes the target
// fail in that block's `stages`.
func UnreachedFaults(p *plan.Plan, faults []simsite.Fault) (warnings []string) {
	for _, fault := range faults {
		stage := stageNamed(p, fault.Stage)
		startsRollback := func(other simsite.Fault) bool {
			failing := stageNamed(p, other.Stage)
			inStages := failing.Block == stage.Block && failing.Part == api.PartStages
			return other.Target == fault.Target && (other.Stage == "" || inStages)
		}
		if stage.Part == api.PartRollback && !slices.ContainsFunc(faults, startsRollback) {
			first := p.Stages[stageNamed(p, stage.Block).Inner[0]]
			warnings = append(warnings, fmt.Sprintf("the rollback stage %s runs only after a failure; add one, as with --fail %s:%s",
				stage.Name, fault.Target, first.Name))
		}
	}
	return warnings
}

// stageNamed returns the stage of that name, or the zero Stage.
func stageNamed(p *plan.Plan, name string) plan.Stage {
	if i := slices.IndexFunc(p.Stages, func(s plan.Stage) bool { return s.Name == name }); i >= 0 {
		return p.Stages[i]
	}
	return plan.Stage{}
}
