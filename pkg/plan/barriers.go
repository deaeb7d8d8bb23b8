package plan

import "github.com/muster-fleet/muster/pkg/action"

// defaultBarriers sets Barrier on each stage that has no `barrier` key, if the stage's action has a rule for deciding.
func (p *parser) defaultBarriers() {
	if p.failed() {
		return
	}
	stages := make([]action.Stage, len(p.plan.Stages))
	for i := range stages {
		stages[i] = p.plan.view(&p.plan.Stages[i])
	}
	for i, source := range p.stages {
		if source.action.Barrier != nil && source.fields["barrier"] == nil {
			p.plan.Stages[i].Barrier = source.action.Barrier(stages[i], stages[i+1:])
		}
	}
}

func (p *Plan) view(s *Stage) action.Stage {
	return action.Stage{Action: s.Action, Via: s.Via, With: s.With, Targets: func(yield func(int, action.Params) bool) {
		ignored := map[int]bool{}
		mark(ignored, s.Ignored)
		for _, i := range s.Targets {
			if !ignored[i] && !yield(i, p.Targets[i].With[s.Name]) {
				return
			}
		}
	}}
}
