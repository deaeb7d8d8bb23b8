package core

import (
	"encoding/json"

	"github.com/muster-fleet/muster/pkg/api"
)

const (
	firstFailures = 20
	// pageBytes keeps a page of targets well within a message.
	pageBytes = 512 << 10
)

// Report returns how the run stands, with its first failures. Failures that follow from a parent's come last.
func (r *Run) Report() *api.Report {
	report := &api.Report{
		Run: r.id, Name: r.start.Plan.Name, Status: api.Running, Check: r.start.Check, Simulated: r.start.Simulated,
		RetryOf: r.start.RetryOf, Started: r.started, Total: r.whole.Total(), Lost: r.whole.Failed, Services: r.services(false),
		Budget: r.lossBudget(r.whole),
	}
	if r.stop != nil {
		report.Status, report.Message = api.Stopping, r.stop.Message
	}
	if r.Finished() {
		report.Status, report.Finished = r.finished.Status, r.finished.Time
	}
	for _, s := range r.stages {
		var after []string
		for _, i := range s.After {
			after = append(after, r.stages[i].Name)
		}
		report.Stages = append(report.Stages, api.Stage{
			Name: s.Name, Action: s.Action, Status: r.status(s), GateOpen: s.gate, Total: s.tally.Total(),
			Succeeded: s.tally.Succeeded, Failed: s.tally.Failed, Skipped: s.tally.Skipped, Running: s.running,
			Ignored: len(s.works) - s.tally.Total(), IgnoreErrors: s.IgnoreErrors, Targets: []api.Target{},
			After: after, Budgets: s.budgets(),
		})
	}
	left := firstFailures
	for _, itself := range []bool{true, false} {
		for _, s := range r.stages {
			for i := 0; s.tally.Failed > 0 && left > 0 && i < len(s.works); i++ {
				if w := s.works[i]; w.result.Status == api.Failed && w.failedItself() == itself {
					row := w.row()
					row.Changes, row.Labels = nil, nil
					report.Stages[s.index].Targets = append(report.Stages[s.index].Targets, row)
					left--
				}
			}
		}
	}
	return report
}

func (r *Run) status(s *stage) api.Status {
	switch {
	case r.stop != nil && r.stop.Stage == s.Name:
		return api.Failed
	case s.tally.Unfinished > 0 && s.running+s.tally.Succeeded+s.tally.Failed == 0:
		return api.Pending
	case s.tally.Unfinished > 0:
		return api.Running
	case s.cut > 0:
		return api.Skipped
	case s.tally.Failed > 0 && !s.IgnoreErrors:
		return api.Degraded
	case s.tally.Skipped > 0 && s.tally.Skipped == s.tally.Total():
		return api.Skipped
	}
	return api.Succeeded
}

func (w *work) row() api.Target {
	row := api.Target{
		Name: w.target.Name, Parent: w.target.Parent, Labels: w.target.Labels,
		Result: w.result, Attempts: w.attempts, Started: w.started, Finished: w.finished,
	}
	if row.Changes == nil {
		row.Changes = map[string]any{}
	}
	return row
}

// Targets returns one page of the run's work.
func (r *Run) Targets(request api.TargetsRequest) (*api.TargetsPage, error) {
	if request.Stage != "" && r.stageNamed(request.Stage) == nil {
		return nil, api.Errorf(api.CodeNotFound, "run %s has no stage %.80q", r.id, request.Stage)
	}
	switch request.Status {
	case "", api.Pending, api.Running, api.Succeeded, api.Failed, api.Ignored, api.Skipped:
	default:
		return nil, api.Errorf(api.CodeBadRequest, "a target is pending, running, succeeded, failed, ignored or skipped")
	}
	page, base, size := &api.TargetsPage{Targets: []api.Target{}}, 0, 0
	for _, s := range r.stages {
		for i := max(request.Offset-base, 0); i < len(s.works) && (request.Stage == "" || request.Stage == s.Name); i++ {
			if request.Status != "" && request.Status != s.works[i].result.Status {
				continue
			}
			if size > pageBytes {
				page.Next = base + i
				return page, nil
			}
			row := s.works[i].row()
			row.Stage = s.Name
			data, _ := json.Marshal(row) // its changes came from JSON
			page.Targets, size = append(page.Targets, row), size+len(data)
		}
		base += len(s.works)
	}
	return page, nil
}
