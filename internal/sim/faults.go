package sim

import (
	"fmt"
	"slices"
	"strings"

	"github.com/muster-fleet/muster/internal/maas"
	"github.com/muster-fleet/muster/internal/sim/maassim"
	"github.com/muster-fleet/muster/internal/sim/saltsim"
	"github.com/muster-fleet/muster/internal/sim/virtsim"
	"github.com/muster-fleet/muster/internal/suggest"
	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/plan"
	"github.com/muster-fleet/muster/pkg/worker"
)

// Fault makes a host fail in one stage. Without a stage the host is dead: it stays silent until it times out.
type Fault struct {
	Target, Stage string
	// Once lets a second try succeed.
	Once bool
}

// ParseFault reads NAME[:STAGE], where the name may be short if that leaves no doubt. It may also be that of a
// parent which is no target.
func ParseFault(p *plan.Plan, text string) (Fault, error) {
	var names, stages []string
	for _, t := range p.Targets {
		if names = append(names, t.Name); t.Parent != "" {
			names = append(names, t.Parent)
		}
	}
	slices.Sort(names)
	names = slices.Compact(names)
	fault := Fault{Target: text}
	if i := strings.LastIndex(text, ":"); i >= 0 && !slices.Contains(names, text) {
		fault = Fault{Target: text[:i], Stage: text[i+1:]}
	}
	if !slices.Contains(names, fault.Target) {
		matches := slices.DeleteFunc(slices.Clone(names), func(name string) bool {
			return !strings.HasPrefix(strings.ToLower(name)+".", strings.ToLower(fault.Target)+".")
		})
		if len(matches) == 0 {
			return fault, fmt.Errorf("no target is named %q%s", fault.Target, suggest.Nearest(fault.Target, names))
		}
		if len(matches) > 1 {
			return fault, fmt.Errorf("%s could be %s or %s", fault.Target, matches[0], matches[1])
		}
		fault.Target = matches[0]
	}
	for _, s := range p.Stages {
		if slices.ContainsFunc(s.Targets, func(i int) bool { return p.Targets[i].Name == fault.Target }) {
			stages = append(stages, s.Name)
		}
	}
	if fault.Stage != "" && !slices.Contains(stages, fault.Stage) {
		return fault, fmt.Errorf("%s is in no stage %q%s", fault.Target, fault.Stage, suggest.Nearest(fault.Stage, stages))
	}
	return fault, nil
}

func (f Fault) times() int {
	if f.Once {
		return 1
	}
	return maassim.Always
}

// lay injects the faults that strike before their stage begins, or that no other stage can meet.
func (s *Site) lay(f Fault) {
	if f.Stage == "" {
		s.maas.Inject(f.Target, maassim.HangCommissioning, maassim.Always)
		s.maas.Inject(f.Target, maassim.HangDeploying, maassim.Always)
		s.virt.Inject(f.Target, virtsim.Unreachable, virtsim.Always)
		s.virt.Inject(f.Target, virtsim.FailsToStart, virtsim.Always)
		s.salt.Inject(f.Target, saltsim.NeverRegisters, saltsim.Always)
		return
	}
	h := s.host(f.Target)
	for _, stage := range h.stages {
		if stage.Name != f.Stage {
			continue
		}
		switch stage.Action {
		case action.MAASEnlist.Name:
			s.maas.Inject(f.Target, maassim.RejectEnlistment, f.times())
		case action.MAASWait.Name, action.MAASDeploy.Name:
			fault := maassim.FailDeployment
			if stage.Action == action.MAASWait.Name && h.awaited(stage) != maas.Deployed {
				fault = maassim.FailCommissioning
			}
			s.maas.Inject(f.Target, fault, f.times())
		case action.VMPresent.Name:
			s.virt.Inject(f.Target, virtsim.FailsToStart, f.times())
		case action.SaltRegistered.Name:
			s.salt.Inject(f.Target, saltsim.NeverRegisters, f.times())
		}
	}
}

// fails tells whether a fault is due in a try.
func (s *Site) fails(target, stage string, try int) bool {
	return slices.ContainsFunc(s.Faults, func(f Fault) bool {
		return f.Target == target && (f.Stage == "" || f.Stage == stage) && (!f.Once || try == 1)
	})
}

var jobFaults = map[string]saltsim.Fault{
	action.SaltReachable.Name: saltsim.DoesNotAnswer,
	action.SaltRefresh.Name:   saltsim.RefreshFails,
	action.SaltState.Name:     saltsim.StateFails,
}

// onTry switches a minion's faults on for the stage that is to fail, and off for any other.
func (s *Site) onTry(t *worker.Task) {
	if _, isJob := jobFaults[t.Action]; !isJob {
		return
	}
	for name, fault := range jobFaults {
		times := 0
		if name == t.Action && s.fails(t.Target, t.Stage, t.Try) {
			times = saltsim.Always
		}
		s.salt.Inject(t.Target, fault, times)
	}
}
