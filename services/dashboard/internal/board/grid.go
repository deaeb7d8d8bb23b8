package board

import (
	"strings"
	"time"

	"github.com/muster-fleet/muster/pkg/api"
)

// longestMessage bounds a cell's message, of which a row shows one line. The whole of it is in the host's history.
const longestMessage = 240

// Target is a row of the grid.
type Target struct {
	Name   string            `json:"name"`
	Parent string            `json:"parent,omitempty"`
	Labels map[string]string `json:"labels,omitempty"`
}

// Cell is one target's work in one stage, each named by its index. Times are Unix milliseconds.
type Cell struct {
	Target   int        `json:"target"`
	Stage    int        `json:"stage"`
	Status   api.Status `json:"status"`
	Reason   string     `json:"reason,omitempty"`
	Message  string     `json:"message,omitempty"`
	Attempts int        `json:"attempts,omitempty"`
	Started  int64      `json:"started,omitempty"`
	Finished int64      `json:"finished,omitempty"`

	version uint64 // of the board, when the cell last changed
}

type place struct{ stage, target string }

// grid is a report's rows, kept up to date from the run's log.
type grid struct {
	targets []Target
	cells   []Cell
	index   map[place]int
}

func newGrid(report *api.Report) *grid {
	g := &grid{targets: []Target{}, index: map[place]int{}}
	rows := map[string]int{}
	for column, stage := range report.Stages {
		for _, t := range stage.Targets {
			if _, known := rows[t.Name]; !known {
				rows[t.Name], g.targets = len(g.targets), append(g.targets, Target{t.Name, t.Parent, t.Labels})
			}
			cell := Cell{
				Target: rows[t.Name], Stage: column, Attempts: t.Attempts, Started: millis(t.Started), Finished: millis(t.Finished),
			}
			cell.set(t.Result)
			g.index[place{stage.Name, t.Name}], g.cells = len(g.cells), append(g.cells, cell)
		}
	}
	return g
}

// apply folds a record in. The report may have been ahead of it, so work that has ended stays as it is: only a retry
// opens that again, and the grid is then made anew.
func (g *grid) apply(record api.Record, version uint64) {
	i, found := g.index[place{record.Stage, record.Target}]
	if !found || g.cells[i].Status.Final() {
		return
	}
	cell := &g.cells[i]
	switch {
	case record.Kind == api.KindTry && cell.Status == api.Pending:
		cell.set(api.Result{Status: api.Running})
		cell.Started = millis(record.Time)
	case record.Kind == api.KindNote:
		cell.set(api.Result{Status: cell.Status, Message: record.Message})
	case record.Kind == api.KindAgain && record.Result != nil:
		cell.set(api.Result{Status: api.Running, Message: record.Result.Message})
	case record.Kind == api.KindEnded && record.Result != nil:
		cell.set(*record.Result)
		cell.Finished = millis(record.Time)
	}
	cell.Attempts, cell.version = max(cell.Attempts, record.Try), version
}

func (c *Cell) set(result api.Result) {
	c.Status, c.Reason, c.Message = result.Status, result.Reason, result.Message
	if c.Status == api.Succeeded {
		c.Message = ""
	} else if len(c.Message) > longestMessage {
		c.Message = strings.ToValidUTF8(c.Message[:longestMessage], "") + "…"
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
