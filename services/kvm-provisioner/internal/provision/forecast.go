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
	addresses addressBook
}

// creationForecast describes the hypervisors at the time when one vm.present stage runs.
type creationForecast struct {
	// vms holds the VMs that the plan has made or removed by then, by daemonKey and then by name.
	vms map[string]map[string]plannedVM
}

// plannedVM says what the plan does to a VM.
type plannedVM struct {
	// memoryMiB is the memory of the VM that the plan makes, or 0 if the plan only removes the VM.
	memoryMiB uint
	// removed is true if the plan removes the VM that exists today. removedInTime adds that the removal is sure to be over
	// before the vm.present stage begins on any target.
	removed, removedInTime bool
	// removedIn is the block or stage that removes the VM, and turns gives the order of its targets. isSure is false if the
	// removal has a condition.
	removedIn int
	turns     *turns
	isSure    bool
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
		creations: map[int]*creationForecast{}, addresses: addressBook{lock: make(chan struct{}, 1)},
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

// topLevel returns the index of an inner stage's block. For any other stage it returns the same index.
func (f *forecast) topLevel(stage int) int {
	if block := f.plan.Stages[stage].Block; block != "" {
		return f.stageIndex(block)
	}
	return stage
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

// isInMAAS tells whether the plan has a MAAS stage for a VM.
func (f *forecast) isInMAAS(vm string) bool {
	return slices.ContainsFunc(f.stagesOf[f.targets[vm]], func(i int) bool {
		return strings.HasPrefix(f.plan.Stages[i].Action, "maas.")
	})
}

// changesHostBefore tells whether a stage that is not over yet changes a hypervisor before a later stage.
// Such a stage might add a bridge or install firmware.
func (f *forecast) changesHostBefore(later int, host string) bool {
	target, isTarget := f.targets[host]
	if !isTarget {
		return false
	}
	changes := func(i int) bool {
		name := f.plan.Stages[i].Action
		return f.earlier[later][i] && !f.earlier[f.current][i] && f.plan.Actions[name].Effect == action.Changes &&
			!hasPrefix(name, leaveHostAlone)
	}
	return !f.leftOut[target] && slices.ContainsFunc(f.stagesOf[target], changes)
}

// modelMayChange tells whether a stage may see another model than the current stage does. In a check no edit has been made.
func (f *forecast) modelMayChange(stage int) bool {
	return slices.ContainsFunc(f.order, func(i int) bool {
		name := f.plan.Stages[i].Action
		return strings.HasPrefix(name, api.ModelService+".") && f.plan.Actions[name].Effect == action.Changes &&
			f.earlier[stage][i] && (f.isCheck || !f.earlier[f.current][i])
	})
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
			continue
		}
		inTime := f.endsBefore(i, creation) || !slices.ContainsFunc(s.Targets, isOwn)
		if removes && inTime && !f.isCheck && f.earlier[f.current][i] {
			continue // the stage is over, so the hypervisor shows which VMs it has really removed
		}
		order := f.newTurns(&f.plan.Stages[f.topLevel(i)])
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
				isSure := !f.isConditional(i, name)
				planned = plannedVM{
					removed: true, removedInTime: inTime && isSure, removedIn: f.topLevel(i), turns: order, isSure: isSure,
				}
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

// memoryNeeds holds the memory that each VM on a hypervisor would take, in MiB.
type memoryNeeds struct {
	// In atEnd, every removal is over. In atBest, those that can come before one VM's turn are over. In atWorst, only those
	// that are sure to be.
	atEnd, atBest, atWorst map[string]uint
	// late names the VMs that take more memory in atBest than in atEnd, and slow those that do in atWorst. removedIn is the
	// block or stage that removes one of them.
	late, slow []string
	removedIn  int
}

// memoryNeeds works out the needs at the time when a vm.present stage makes one VM. inUse is what each VM takes today.
func (f *forecast) memoryNeeds(creation int, vm, daemon string, inUse map[string]uint) memoryNeeds {
	n := memoryNeeds{atEnd: map[string]uint{}, atBest: map[string]uint{}, atWorst: map[string]uint{}}
	vms := f.creations[creation].vms[daemon]
	names := slices.Concat(slices.Collect(maps.Keys(vms)), slices.Collect(maps.Keys(inUse)))
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		planned, today := vms[name], inUse[name]
		atEnd := today
		if planned.removed || today == 0 {
			atEnd = planned.memoryMiB
		}
		atBest, atWorst := atEnd, atEnd
		if planned.removed && !planned.removedInTime && name != vm {
			atBest, atWorst = f.meanwhile(creation, vm, name, planned, today)
		}
		if atBest > atEnd {
			n.late = append(n.late, name)
		}
		if atWorst > atEnd {
			n.slow, n.removedIn = append(n.slow, name), planned.removedIn
		}
		n.atEnd[name], n.atBest[name], n.atWorst[name] = atEnd, atBest, atWorst
	}
	return n
}

// meanwhile returns the least and the most memory that another VM, which the plan removes, takes while vm is made.
func (f *forecast) meanwhile(creation int, vm, other string, planned plannedVM, today uint) (atBest, atWorst uint) {
	own, others, larger := f.targets[vm], f.targets[other], max(planned.memoryMiB, today)
	holdsItUp := planned.removedIn == f.topLevel(f.current) // the other VM may be waiting for this try's slot
	switch {
	case planned.turns.precedes(others, own) && f.isCheck && planned.isSure:
		return planned.memoryMiB, planned.memoryMiB
	case planned.turns.precedes(others, own) && !f.isCheck: // it has had its turn
		return larger, larger
	case planned.turns.precedes(own, others) && holdsItUp && (today > 0 || planned.removedIn == f.topLevel(creation)):
		return today, today
	}
	return planned.memoryMiB, larger
}
