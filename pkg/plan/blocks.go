package plan

import (
	"slices"

	"go.yaml.in/yaml/v3"

	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/api"
)

// blockParts are the keys that hold a block's inner stages, in the order in which they run.
var blockParts = []string{api.PartStages, api.PartRollback, api.PartAlways}

// IsBlock tells whether the stage has inner stages in place of an action.
func (s *Stage) IsBlock() bool { return len(s.Inner) > 0 }

// Earlier returns, by index, whether each stage comes before the given stage, directly or not. For an inner stage, those
// are the block's earlier stages, and the block's own `stages` that precede it. If a block is earlier, so are its
// `stages`.
func (p *Plan) Earlier(stage int) []bool {
	earlier := make([]bool, len(p.Stages))
	var visit func(i int)
	markInner := func(block, before int) {
		for _, i := range p.Stages[block].Inner {
			earlier[i] = i < before && p.Stages[i].Part == api.PartStages
		}
	}
	visit = func(i int) {
		for _, before := range p.Stages[i].After {
			if !earlier[before] {
				earlier[before] = true
				markInner(before, len(p.Stages))
				visit(before)
			}
		}
	}
	top := p.topLevel(stage)
	markInner(top, stage)
	visit(top)
	return earlier
}

// topLevel returns the index of an inner stage's block. For any other stage it returns the same index.
func (p *Plan) topLevel(stage int) int {
	for p.Stages[stage].Block != "" {
		stage--
	}
	return stage
}

// readBlock adds a block, and then its inner stages.
func (p *parser) readBlock(s Stage, source stageSource) {
	block := len(p.plan.Stages)
	p.addStage(s, source)
	for _, part := range blockParts {
		list := source.fields[part]
		p.refuseVariable(list, "the stages")
		if list != nil && list.Kind != yaml.SequenceNode {
			p.fail(list, "%s must be a list: start each stage with a dash", part)
			continue
		}
		if part == api.PartStages && len(items(list)) == 0 {
			p.fail(source.node, "block %s needs at least one stage under stages", s.Name)
		}
		for _, n := range items(list) {
			p.plan.Stages[block].Inner = append(p.plan.Stages[block].Inner, len(p.plan.Stages))
			inner := stageSource{node: n, fields: p.stageFields(n, innerStage)}
			p.addStage(p.readAction(Stage{Block: s.Name, Part: part, MaxFail: "100"}, &inner), inner)
		}
	}
}

// defaultBarriers sets Barrier where the plan does not, if the stage's action has a rule for deciding.
func (p *parser) defaultBarriers() {
	if p.failed() {
		return
	}
	views := make([]action.Stage, len(p.plan.Stages))
	for i := range views {
		views[i] = p.plan.view(&p.plan.Stages[i])
	}
	for i, source := range p.stages {
		top := p.plan.topLevel(i)
		s := &p.plan.Stages[top]
		declined := p.stages[top].fields["barrier"] != nil && !s.Barrier
		if source.action.Barrier == nil || declined {
			continue
		}
		// A block's own barrier comes after its last inner stage, so `barrier: true` does not help here.
		if end := top + len(s.Inner); s.IsBlock() && source.action.Barrier(views[i], views[i+1:end+1]) {
			p.fail(source.node, "stage %s must end for every target before the next stages begin, which a block cannot do. "+
				"Move it out of block %s, or accept the risk with barrier: false on the block", p.plan.Stages[i].Name, s.Name)
		}
		s.Barrier = s.Barrier || source.action.Barrier(views[i], views[i+1:])
	}
}

func (p *Plan) view(s *Stage) action.Stage {
	shared := s.With
	if len(s.Paths) > 0 {
		shared = nil // each target gets all of its parameters as its own
	}
	return action.Stage{Action: s.Action, Via: s.Via, With: shared, Targets: func(yield func(int, action.Params) bool) {
		ignored := map[int]bool{}
		mark(ignored, s.Ignored)
		for _, i := range s.Targets {
			own := p.Targets[i].With[s.Name]
			if len(s.Paths) > 0 {
				own, _, _ = p.Targets[i].sampleParams(s, findUnknown)
			}
			if !ignored[i] && !yield(i, own) {
				return
			}
		}
	}}
}

// warnAboutSerial warns of two changing stages in a row with the same serial or max_unavailable. Their author probably
// expects each target to pass through both before others begin, as in an Ansible play.
func (p *parser) warnAboutSerial() {
	changes := func(s Stage) bool { return !s.ReadOnly && p.plan.Actions[s.Action].Effect == action.Changes }
	warned := map[int]bool{}
	for i, s := range p.plan.Stages {
		for _, j := range s.After {
			before := p.plan.Stages[j]
			key := sharedPacing(before, s)
			if key == "" || !changes(s) || !changes(before) || !p.plan.mayShareTargets(s, before) {
				continue
			}
			warned[i] = true
			if !warned[j] { // one warning is enough for a chain of such stages
				p.warn(p.stages[i].node, "stages %s and %s have the same %s, but each counts for itself, so %[1]s does "+
					"not wait for %[2]s. To take a few targets at a time through both, put them in a block; see docs/concepts/rollouts.md",
					before.Name, s.Name, key)
			}
		}
	}
}

// sharedPacing returns "serial" or "max_unavailable" if two stages set that key to the same value, and otherwise "".
func sharedPacing(a, b Stage) string {
	switch {
	case len(a.Serial) > 0 && slices.Equal(a.Serial, b.Serial):
		return "serial"
	case len(a.MaxUnavailable) > 0 && slices.Equal(a.MaxUnavailable, b.MaxUnavailable):
		return "max_unavailable"
	}
	return ""
}

// mayShareTargets tells whether two stages have a target in common, or could have once their sources have answered.
func (p *Plan) mayShareTargets(a, b Stage) bool {
	inA := make([]bool, len(p.Targets))
	for _, i := range a.Targets {
		inA[i] = true
	}
	return len(a.Unanswered)+len(b.Unanswered) > 0 || slices.ContainsFunc(b.Targets, func(i int) bool { return inA[i] })
}

func (p *parser) warn(n *yaml.Node, format string, args ...any) {
	p.plan.Warnings = append(p.plan.Warnings, p.errorAt(n, format, args...))
}
