package board

import (
	"slices"

	"github.com/muster-fleet/muster/pkg/api"
)

// A report says which targets were rolled back or left out of service, but a record does not. Loading a large report after
// each failure would be slow, so the grid works both out from its cells, by the rules in docs/rollouts.md.

// leave sets RolledBack and OutOfService in the cell of a target that was inside a block or stage, and has just left it.
func (g *grid) leave(cell *Cell) {
	var down bool
	switch stage := g.stages[cell.Stage]; {
	case len(stage.Stages) > 0:
		parts := g.innerCells(cell)
		stages, rollback, always := parts[api.PartStages], parts[api.PartRollback], parts[api.PartAlways]
		cell.RolledBack = slices.ContainsFunc(rollback, wasTried) && !slices.ContainsFunc(rollback, fellShort)
		wentDown := cell.wasDown || slices.ContainsFunc(slices.Concat(stages, rollback), wasTried)
		cameBack := !slices.ContainsFunc(stages, fellShort) || cell.RolledBack
		down = (wentDown && !cameBack) || slices.ContainsFunc(always, fellShort)
	case hasMaxUnavailable(stage):
		down = fellShort(*cell) && !stage.IgnoreErrors
	}
	cell.OutOfService = down && !g.check
}

// innerCells returns a target's cells in the inner stages of a block, by part. A failure in a stage with
// ignore_errors is returned as a success.
func (g *grid) innerCells(block *Cell) map[string][]Cell {
	parts := map[string][]Cell{}
	for _, name := range g.stages[block.Stage].Stages {
		i, found := g.index[cellKey{name, g.targets[block.Target].Name}]
		if !found {
			continue
		}
		cell := g.cells[i]
		stage := g.stages[cell.Stage]
		if cell.Status == api.Failed && stage.IgnoreErrors {
			cell.Status = api.Succeeded
		}
		parts[stage.Part] = append(parts[stage.Part], cell)
	}
	return parts
}

func wasTried(cell Cell) bool { return cell.Started != 0 }

func fellShort(cell Cell) bool { return cell.Status == api.Failed || cell.Status == api.Skipped }

func hasMaxUnavailable(stage api.Stage) bool {
	return stage.Rollout != nil &&
		slices.ContainsFunc(stage.Rollout.Windows, func(w api.Window) bool { return w.Key == "max_unavailable" })
}
