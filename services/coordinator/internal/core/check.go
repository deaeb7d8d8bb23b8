package core

import (
	"slices"

	"github.com/muster-fleet/muster/internal/wire/task"
	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/api"
)

// A check (--check) changes nothing, so each of its tries sees the target as it is today, and not as the earlier stages
// would leave it. This file tells the workers which changes they are not seeing.

const maxUnapplied = task.MaxUnapplied

func (w *work) isUnchecked() bool { return w.result.Reason == api.ReasonUnchecked }

// mightChange tells whether a real run would, or might, change the target in this work.
func (w *work) mightChange() bool {
	return w.stage.hasWorker() && (w.result.Changed || (w.isUnchecked() && w.stage.action.Effect == action.Changes))
}

// follows tells whether a real run would have finished a stage, for this work's target, before it began this work.
func (w *work) follows(s *stage) bool {
	if s.Block != "" && s.Block == w.stage.Block {
		return s.index < w.stage.index
	}
	top := s.index
	for w.run.stages[top].Block != "" { // inner stages follow their block
		top--
	}
	return w.topLevel().stage.earlier[top]
}

// unapplied returns what a real run would have done before this work: first to the target and its ancestors, and then to
// other targets.
func (w *work) unapplied() (list []task.Unapplied) {
	if !w.run.start.Check {
		return nil
	}
	listed := map[*stage]bool{}
	for t := w.target; t != nil; t = t.parent {
		for _, earlier := range slices.Backward(t.works) {
			s, changes := earlier.stage, earlier.mightChange()
			if (changes || earlier.isUnchecked()) && !s.IsBlock() && w.follows(s) {
				list = append(list, task.Unapplied{Stage: s.Name, Action: s.Action, Target: t.Name, Waits: !changes})
				listed[s] = true
			}
		}
	}
	for _, s := range slices.Backward(w.run.stages) {
		if s.mightChange > 0 && !listed[s] && w.follows(s) {
			list = append(list, task.Unapplied{Stage: s.Name, Action: s.Action})
		}
	}
	return list[:min(len(list), maxUnapplied)]
}
