package core

import (
	"encoding/json"
	"time"

	"github.com/muster-fleet/muster/pkg/api"
)

const (
	// maxFailuresListed limits the failed works in a report. Targets pages through all works.
	maxFailuresListed = 20
	// pageBytes is the size at which a page of targets ends. One more row still fits into NATS's 1 MiB message.
	pageBytes = 512 << 10
	// maxReport keeps a report well within one message. The run's finished record holds a report too.
	maxReport = 512 << 10
	maxName   = 1 << 10
)

// Heading returns the part of a run's report that is known when it starts.
func Heading(id string, started time.Time, start *Start) *api.Report {
	return &api.Report{
		Run: id, Name: api.Clip(start.Plan.Name, maxName), Status: api.Running, Check: start.Check,
		Simulated: start.Simulated, RetryOf: start.RetryOf, Started: started,
		StartedBy: start.By, Reason: start.Reason, Labels: start.Labels,
	}
}

// Report returns the state of the run, with its first failures. If there are too many failures to list, those caused by
// a lost parent are left out first.
func (r *Run) Report() *api.Report {
	report := Heading(r.id, r.started, r.start)
	report.Total, report.Lost = r.targetTally.Total(), r.targetTally.Failed
	report.Services, report.Budget = r.workers, r.lossBudget(r.targetTally)
	report.Paused, report.OutOfService = r.phase == paused && !r.Finished(), r.outOfService()
	report.Approvals = r.Approvals()
	if r.isStopping() {
		report.Status, report.Message = api.Stopping, r.stop.Message
	}
	if r.Finished() {
		report.Status, report.Message, report.Finished = r.finished.Status, r.finished.Message, r.finished.Time
	}
	for _, s := range r.stages {
		report.Stages = append(report.Stages, api.Stage{
			Name: s.Name, Action: s.Action, Status: r.status(s), GateOpen: s.gateOpen, Total: s.tally.Total(),
			Succeeded: s.tally.Succeeded, Failed: s.tally.Failed, Skipped: s.tally.Skipped, Running: s.running,
			Unchecked: s.unchecked,
			Ignored:   len(s.works) - s.tally.Total(), IgnoreErrors: s.IgnoreErrors, Targets: []api.Target{},
			After: r.stageNames(s.After), Budgets: s.budgets(),
			Stages: r.stageNames(s.Inner), Block: s.Block, Part: s.Part, Rollout: r.rollout(s),
			Approval: s.describeApproval(),
		})
		if !s.IsBlock() {
			report.Unchecked += s.unchecked
		}
	}
	left := maxFailuresListed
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
	shrink(report)
	return report
}

func (r *Run) stageNames(indexes []int) (names []string) {
	for _, i := range indexes {
		names = append(names, r.stages[i].Name)
	}
	return names
}

// shrink removes details from the stages, the least useful first, until the report fits into maxReport bytes.
func shrink(report *api.Report) {
	keepTightest := func(s *api.Stage) {
		if tightest, ok := s.Tightest(); ok && tightest != s.Budgets[0] {
			s.Budgets = []api.Budget{s.Budgets[0], tightest}
		} else if ok {
			s.Budgets = s.Budgets[:1]
		}
	}
	dropRollout := func(s *api.Stage) {
		if s.Rollout != nil {
			shorten(s.Rollout)
		}
	}
	dropAfter := func(s *api.Stage) { s.After = nil }
	dropBudgets := func(s *api.Stage) { s.Budgets = nil }
	for _, leaveOut := range []func(*api.Stage){dropRollout, keepTightest, dropAfter, dropBudgets} {
		if data, _ := json.Marshal(report); len(data) <= maxReport {
			return
		}
		for i := range report.Stages {
			leaveOut(&report.Stages[i])
		}
	}
}

func (r *Run) status(s *stage) api.Status {
	switch {
	case r.stoppedBy(s):
		return api.Failed
	case s.tally.Unfinished > 0 && s.running+s.tally.Succeeded+s.tally.Failed == 0:
		return api.Pending
	case s.tally.Unfinished > 0:
		return api.Running
	case s.noSlot > 0 && len(s.MaxUnavailable) > 0:
		return api.Failed
	case s.stopped > 0:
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
		RolledBack: w.done() && w.rolledBack(), OutOfService: w.isOutOfService(),
	}
	if at := w.position(); at != nil {
		row.At = at.stage.Name
	}
	if row.Changes == nil {
		row.Changes = map[string]any{}
	}
	return row
}

// Targets returns one page of the run's works, in stage order.
func (r *Run) Targets(request api.TargetsRequest) (*api.TargetsPage, error) {
	if request.Stage != "" && r.stageNamed(request.Stage) == nil {
		return nil, api.Errorf(api.CodeNotFound, "run %s has no stage %.80q", r.id, request.Stage)
	}
	switch request.Status {
	case "", api.Pending, api.Running, api.Succeeded, api.Failed, api.Ignored, api.Skipped:
	default:
		return nil, api.Errorf(api.CodeBadRequest,
			"status must be pending, running, succeeded, failed, ignored or skipped, not %.80q", request.Status)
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
			data, _ := json.Marshal(row) // cannot fail: the changes and outputs were decoded from JSON
			page.Targets, size = append(page.Targets, row), size+len(data)
		}
		base += len(s.works)
	}
	return page, nil
}
