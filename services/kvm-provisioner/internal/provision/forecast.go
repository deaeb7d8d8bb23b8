package provision

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/plan"
	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/kvm-provisioner/spec"
)

// forecast says what the rest of the plan does to the VMs of one stage, and to their hypervisors. A check uses it to judge
// vm.present after stages that have not run. vm.absent uses it to find out whether the VM could be made again.
type forecast struct {
	plan *plan.Plan
	// current is the index of the try's stage.
	current int
	isCheck bool
	// earlier holds Plan.Earlier for each stage.
	earlier [][]bool
	// order lists the stages so that each comes after those that it follows. It leaves out blocks and rollback stages.
	order []int
	// targets holds each target's index, by name.
	targets map[string]int
	// stagesOf lists the stages that act on each target, in the same order as order.
	stagesOf map[int][]int
	// leftOut holds the targets that --limit leaves out.
	leftOut map[int]bool
	// creations has an entry for each vm.present stage that is the current stage, or follows it.
	creations map[int]*creationForecast
}

// creationForecast describes the hypervisors at the time when one vm.present stage runs.
type creationForecast struct {
	// vms holds the VMs that the plan has made or removed by then, by daemonKey and then by name.
	vms map[string]map[string]plannedVM
	// afterOtherChanges is true if a stage between the current stage and this one changes hosts other than this stage's
	// VMs. Such a stage might add a bridge to a hypervisor, or start the image server.
	afterOtherChanges bool
}

// plannedVM says what the plan does to a VM.
type plannedVM struct {
	// memoryMiB is the memory of the VM that the plan makes, or 0 if the plan only removes the VM.
	memoryMiB uint
	// removed is true if the plan removes the VM that exists today. removedInTime adds that the removal is sure to be over
	// before the vm.present stage begins on any target.
	removed, removedInTime bool
}

func (p *Provisioner) forecast(ctx context.Context, t *worker.Task) (*forecast, error) {
	return worker.FromLimitedPlan(ctx, t, func(fullPlan *plan.Plan, only []int) *forecast {
		f := newForecast(fullPlan, t.Stage, only)
		f.isCheck = t.Check
		for _, i := range f.order {
			if f.is(i, spec.Present.Name) && (i == f.current || f.earlier[i][f.current]) {
				f.creations[i] = f.forecastCreation(i, p.daemonKey)
			}
		}
		return f
	})
}

func newForecast(p *plan.Plan, stage string, only []int) *forecast {
	f := &forecast{
		plan: p, targets: map[string]int{}, stagesOf: map[int][]int{}, leftOut: map[int]bool{},
		creations: map[int]*creationForecast{},
	}
	f.current = f.stageIndex(stage)
	depth := make([]int, len(p.Stages)) // a stage follows more stages than any stage before it does
	for i, s := range p.Stages {
		f.earlier = append(f.earlier, p.Earlier(i))
		for _, follows := range f.earlier[i] {
			if follows {
				depth[i]++
			}
		}
		if !s.IsBlock() && (s.Part != api.PartRollback || i == f.current) {
			f.order = append(f.order, i)
		}
	}
	slices.SortStableFunc(f.order, func(a, b int) int { return cmp.Compare(depth[a], depth[b]) })
	for _, i := range f.order {
		for _, target := range workingTargets(p.Stages[i]) {
			f.stagesOf[target] = append(f.stagesOf[target], i)
		}
	}
	for i, target := range p.Targets {
		f.targets[target.Name], f.leftOut[i] = i, len(only) > 0
	}
	for _, i := range only {
		f.leftOut[i] = false
	}
	return f
}

func (f *forecast) stageIndex(name string) int {
	return slices.IndexFunc(f.plan.Stages, func(s plan.Stage) bool { return s.Name == name })
}

// is tells whether a stage has the action, and uses the same backend as the current stage.
func (f *forecast) is(stage int, action string) bool {
	s := &f.plan.Stages[stage]
	return s.Action == action && s.Via == f.plan.Stages[f.current].Via
}

// param decodes one of a VM's parameters in a stage. It leaves value alone if the plan does not give the parameter.
func (f *forecast) param(stage int, vm, key string, value any) {
	_ = json.Unmarshal(f.plan.Params(stage, f.targets[vm])[key], value)
}

// knows is false if one of these parameters of a VM needs a value from the run, such as an output.
func (f *forecast) knows(stage int, vm string, keys ...string) bool {
	s, target := &f.plan.Stages[stage], f.targets[vm]
	written, known := action.Merge(s.With, f.plan.Targets[target].With[s.Name]), f.plan.Params(stage, target)
	return !slices.ContainsFunc(keys, func(key string) bool { return written[key] != nil && known[key] == nil })
}

// isConditional tells whether a VM goes through a stage only if a value from the run satisfies `when` or `unless`.
func (f *forecast) isConditional(stage int, vm string) bool {
	s := &f.plan.Stages[stage]
	_, err := f.plan.Targets[f.targets[vm]].Needed(s, func(string) (any, error) { return nil, errors.ErrUnsupported })
	return err != nil || s.Block != "" && f.isConditional(f.stageIndex(s.Block), vm)
}

// later returns the stages that act on a VM after the current stage, in the order in which they run.
func (f *forecast) later(vm string) []int {
	return slices.DeleteFunc(slices.Clone(f.stagesOf[f.targets[vm]]), func(i int) bool { return !f.earlier[i][f.current] })
}

// forecastCreation works out the state in which a vm.present stage finds the hypervisors. It counts the VMs of stages that
// run side by side with that stage too, because they compete for the same memory.
func (f *forecast) forecastCreation(creation int, daemonKey func(string) string) *creationForecast {
	c := &creationForecast{vms: map[string]map[string]plannedVM{}}
	isOwn := func(target int) bool { return slices.Contains(f.stagesOf[target], creation) }
	for _, i := range f.order {
		s, before := f.plan.Stages[i], f.earlier[creation][i]
		removes, creates := f.is(i, spec.Absent.Name) && before, f.is(i, spec.Present.Name) && !f.earlier[i][creation]
		if !removes && !creates {
			changes := f.plan.Actions[s.Action].Effect == action.Changes && !strings.HasPrefix(s.Action, "vm.")
			isBetween := before && f.earlier[i][f.current]
			if changes && isBetween && slices.ContainsFunc(s.Targets, func(t int) bool { return !isOwn(t) }) {
				c.afterOtherChanges = true
			}
			continue
		}
		inTime := f.endsBefore(i, creation) || !slices.ContainsFunc(s.Targets, isOwn)
		if removes && inTime && !f.isCheck && f.earlier[f.current][i] {
			continue // the stage is over, so the hypervisor shows which VMs it has really removed
		}
		for _, target := range workingTargets(s) {
			if f.leftOut[target] && i != creation { // vm.present counts its own stage's VMs even outside --limit
				continue
			}
			name, daemon := f.plan.Targets[target].Name, daemonKey(f.plan.Targets[target].Parent)
			if c.vms[daemon] == nil {
				c.vms[daemon] = map[string]plannedVM{}
			}
			planned := c.vms[daemon][name]
			if creates {
				var memory action.Size
				f.param(i, name, "memory", &memory)
				planned.memoryMiB = inMiB(memory)
			} else {
				planned = plannedVM{removed: true, removedInTime: inTime && !f.isConditional(i, name)}
			}
			c.vms[daemon][name] = planned
		}
	}
	return c
}

// endsBefore tells whether a barrier makes every target finish the stage first before any target begins the stage second.
func (f *forecast) endsBefore(first, second int) bool {
	s := f.plan.Stages[first]
	if s.Block == "" {
		return s.Barrier
	}
	return s.Block != f.plan.Stages[second].Block && f.plan.Stages[f.stageIndex(s.Block)].Barrier
}

// memoryNeeds returns the memory that each VM on a hypervisor would take, in MiB. inUse is what each takes today. In atEnd,
// every removal is over. In meanwhile, a VM whose removal may come too late still takes its old memory, if that is more.
func (c *creationForecast) memoryNeeds(daemon string, inUse map[string]uint) (atEnd, meanwhile map[string]uint) {
	atEnd, meanwhile = map[string]uint{}, map[string]uint{}
	maps.Copy(atEnd, inUse)
	for name, planned := range c.vms[daemon] {
		if _, running := inUse[name]; planned.removed || !running {
			atEnd[name] = planned.memoryMiB
		}
	}
	for name, need := range atEnd {
		if need == 0 {
			delete(atEnd, name)
		}
		if !c.vms[daemon][name].removedInTime {
			need = max(need, inUse[name])
		}
		if need > 0 {
			meanwhile[name] = need
		}
	}
	return atEnd, meanwhile
}
