package board

import (
	"strings"
	"time"

	"github.com/muster-fleet/muster/pkg/api"
)

// maxMessageBytes limits a cell's message, because a row shows only one line. The host's history has the full message.
const maxMessageBytes = 240

// Target is a row of the grid.
type Target struct {
	Name   string            `json:"name"`
	Parent string            `json:"parent,omitempty"`
	Labels map[string]string `json:"labels,omitempty"`
}

// Cell is the state of one target in one stage. Target and Stage are indexes into the grid's targets and the report's
// stages. Times are in Unix milliseconds.
type Cell struct {
	Target   int        `json:"target"`
	Stage    int        `json:"stage"`
	Status   api.Status `json:"status"`
	Reason   string     `json:"reason,omitempty"`
	Message  string     `json:"message,omitempty"`
	Attempts int        `json:"attempts,omitempty"`
	Started  int64      `json:"started,omitempty"`
	Finished int64      `json:"finished,omitempty"`
	// Changed, RolledBack and OutOfService are as in an api.Target.
	Changed      bool `json:"changed,omitempty"`
	RolledBack   bool `json:"rolled_back,omitempty"`
	OutOfService bool `json:"out_of_service,omitempty"`

	version uint64 // the board's version when the cell last changed
}

type cellKey struct{ stage, target string }

// grid is the table of a run's targets and stages. It is built from a report, and then updated from the run's log.
type grid struct {
	// stages are the report's stages, without their targets.
	stages  []api.Stage
	targets []Target
	cells   []Cell
	index   map[cellKey]int
}

func newGrid(report *api.Report) *grid {
	g := &grid{targets: []Target{}, index: map[cellKey]int{}}
	rows := map[string]int{}
	for column, stage := range report.Stages {
		for _, t := range stage.Targets {
			if _, known := rows[t.Name]; !known {
				rows[t.Name] = len(g.targets)
				g.targets = append(g.targets, Target{t.Name, t.Parent, t.Labels})
			}
			cell := Cell{
				Target: rows[t.Name], Stage: column, Attempts: t.Attempts,
				Started: millis(t.Started), Finished: millis(t.Finished), RolledBack: t.RolledBack, OutOfService: t.OutOfService,
			}
			cell.set(t.Result)
			g.index[cellKey{stage.Name, t.Name}] = len(g.cells)
			g.cells = append(g.cells, cell)
		}
		stage.Targets = nil
		g.stages = append(g.stages, stage)
	}
	return g
}

// apply updates the grid from one record. It never changes a finished cell, because the record may be older than the
// report that the grid was built from. Only a retry reopens a finished cell, and a retry rebuilds the whole grid.
func (g *grid) apply(record api.Record, version uint64) {
	i, found := g.index[cellKey{record.Stage, record.Target}]
	if !found || g.cells[i].Status.Final() {
		return
	}
	cell := &g.cells[i]
	switch {
	case record.Kind == api.KindEntered || (record.Kind == api.KindTry && cell.Status == api.Pending):
		cell.set(api.Result{Status: api.Running})
		cell.Started = millis(record.Time)
		cell.OutOfService = false
	case record.Kind == api.KindNote:
		cell.set(api.Result{Status: cell.Status, Message: record.Message})
	case record.Kind == api.KindAgain && record.Result != nil:
		cell.set(api.Result{Status: api.Running, Message: record.Result.Message})
	case record.Kind == api.KindEnded && record.Result != nil:
		cell.set(*record.Result)
		cell.Finished = millis(record.Time)
		cell.RolledBack, cell.OutOfService = record.RolledBack, record.OutOfService
	}
	cell.Attempts, cell.version = max(cell.Attempts, record.Try), version
}

func (c *Cell) set(result api.Result) {
	c.Status, c.Reason, c.Message, c.Changed = result.Status, result.Reason, result.Message, result.Changed
	if c.Status == api.Succeeded && c.Reason != api.ReasonUnchecked {
		c.Message = ""
	} else if len(c.Message) > maxMessageBytes {
		c.Message = strings.ToValidUTF8(c.Message[:maxMessageBytes], "") + "…"
	}
}

func (g *grid) changedSince(version uint64) (cells []Cell) {
	for i := range g.cells {
		if g.cells[i].version > version {
			cells = append(cells, g.cells[i])
		}
	}
	return cells
}

func millis(t time.Time) int64 {
	if t.IsZero() {
		return 0
	}
	return t.UnixMilli()
}
