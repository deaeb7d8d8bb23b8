package core

import (
	"slices"

	"github.com/muster-fleet/muster/internal/wire/task"
	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/api"
)

// A check (--check) changes nothing, so each of its tries sees the target as it is today, and not as the earlier stages
// would leave it. This file tells the workers which changes they are not seeing.

// maxUnapplied limits the length of a task's list of unapplied changes.
const maxUnapplied = 16

func (w *work) isUnchecked() bool { return w.result.Reason == api.ReasonUnchecked }

// mightChange tells whether a real run would, or might, change the target in this work.
func (w *work) mightChange() bool {
	return w.stage.hasWorker() && (w.result.Changed || (w.isUnchecked() && w.stage.action.Effect == action.Changes))
}

// unapplied returns the changes to the target and its ancestors that a real run would have made before this work.
func (w *work) unapplied() (list []task.Unapplied) {
	for t := w.target; t != nil && w.run.start.Check; t = t.parent {
		for _, earlier := range slices.Backward(t.works) {
			inSameBlock := w.block != nil && earlier.block == w.block && earlier.stage.index < w.stage.index
			isEarlier := inSameBlock || w.topLevel().stage.earlier[earlier.topLevel().stage.index]
			if isEarlier && earlier.mightChange() && len(list) < maxUnapplied {
				list = append(list, task.Unapplied{Stage: earlier.stage.Name, Action: earlier.stage.Action, Target: t.Name})
			}
		}
	}
	return list
}
