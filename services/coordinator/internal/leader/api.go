package leader

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/muster-fleet/muster/internal/lease"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/bus"
	"github.com/muster-fleet/muster/services/coordinator/internal/core"
	"github.com/muster-fleet/muster/services/coordinator/internal/journal"
)

const (
	listPage    = 200
	longestWait = 24 * time.Hour
)

func (l *leader) handlers() map[string]bus.Handler {
	handlers := map[string]bus.Handler{
		api.SubjectRunGet:     bus.JSON(func(ctx context.Context, r api.RunRequest) (any, error) { return l.report(ctx, r.Run) }),
		api.SubjectRunList:    bus.JSON(l.list),
		api.SubjectRunTargets: bus.JSON(l.targets),
		api.SubjectRunWhy:     bus.JSON(l.why),
		api.SubjectRunWait:    bus.JSON(l.wait),
		api.SubjectHostsGet: bus.JSON(func(ctx context.Context, r api.HostsRequest) (any, error) {
			return l.fleet.Page(ctx, r, l.Clock.Now())
		}),
	}
	handlers[api.SubjectRunStart] = func(ctx context.Context, body []byte) (any, error) {
		started, err := l.start(ctx, body, origin{})
		return l.warn(ctx, started, err)
	}
	handlers[api.SubjectRunRetry] = bus.JSON(func(ctx context.Context, r api.RetryRequest) (any, error) {
		started, err := l.retry(ctx, r, origin{})
		return l.warn(ctx, started, err)
	})
	if l.Leads == nil { // it can still tell whether a start or a retry would join a run
		return handlers
	}
	handlers[api.SubjectRunCancel] = bus.JSON(func(ctx context.Context, r api.RunRequest) (any, error) {
		if err := l.cancel(ctx, r.Run, origin{}); err != nil {
			return nil, err
		}
		return l.report(ctx, r.Run)
	})
	return handlers
}

// find returns a run that is under way, nil for one that has finished, and otherwise a refusal.
func (l *leader) find(id string) (*liveRun, error) {
	if _, finished := l.finished[id]; finished || l.runs[id] != nil {
		return l.runs[id], nil
	}
	if id == "" {
		return nil, api.Errorf(api.CodeBadRequest, `name the run, as in {"run": "ID"}`)
	}
	return nil, api.Errorf(api.CodeNotFound, "there is no run %.80q", id)
}

// load returns a finished run. It no longer changes, so it is read outside the loop.
func (l *leader) load(ctx context.Context, id string) (*core.Run, error) {
	if run := l.recent.Load(); run != nil && run.ID() == id {
		return run, nil
	}
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	run, _, err := journal.Replay(ctx, l.JS, id, &core.Locks{})
	if err == nil {
		l.recent.Store(run)
	}
	return run, err
}

// warn adds to the answer for a run which of the services that it needs are not there.
func (l *leader) warn(ctx context.Context, started *api.Started, err error) (*api.Started, error) {
	if err != nil {
		return nil, err
	}
	if report, err := l.report(ctx, started.Run); err == nil {
		started.Missing = report.Missing
	}
	return started, nil
}

func (l *leader) report(ctx context.Context, id string) (*api.Report, error) {
	var needs []string
	report, err := ask(ctx, l, func() (*api.Report, error) {
		run, err := l.find(id)
		if run == nil {
			return l.finished[id].Summary, err
		}
		needs = run.Needs()
		return run.Report(), nil
	})
	if err != nil || l.Leads == nil {
		return report, err
	}
	for _, service := range needs {
		if held, err := lease.Held(ctx, l.JS, service); err == nil && !held {
			report.Missing = append(report.Missing, service)
		}
	}
	return report, nil
}

func (l *leader) why(ctx context.Context, request api.RunRequest) (any, error) {
	report, err := l.report(ctx, request.Run)
	if err != nil {
		return nil, err
	}
	return inspect(ctx, l, request.Run, func(run *core.Run) (*api.Why, error) { return run.Why(report.Missing), nil })
}

// inspect calls look with a run: in the loop while it is under way, and outside once it has finished.
func inspect[T any](ctx context.Context, l *leader, id string, look func(*core.Run) (*T, error)) (*T, error) {
	answer, err := ask(ctx, l, func() (*T, error) {
		run, err := l.find(id)
		if run == nil {
			return nil, err
		}
		return look(run.Run)
	})
	if answer != nil || err != nil {
		return answer, err
	}
	run, err := l.load(ctx, id)
	if err != nil {
		return nil, err
	}
	return look(run)
}

func (l *leader) list(ctx context.Context, request api.ListRequest) (any, error) {
	runs, err := ask(ctx, l, func() ([]api.Report, error) {
		runs := make([]api.Report, 0, len(l.live)+len(l.finished))
		for _, run := range l.live {
			runs = append(runs, *run.Report())
		}
		for _, rec := range l.finished {
			runs = append(runs, *rec.Summary)
		}
		return runs, nil
	})
	if err != nil {
		return nil, err
	}
	slices.SortFunc(runs, func(a, b api.Report) int { return cmp.Or(b.Started.Compare(a.Started), cmp.Compare(b.Run, a.Run)) })
	first := min(max(request.Offset, 0), len(runs))
	list := api.RunList{Runs: runs[first:]}
	if len(list.Runs) > listPage {
		list.Runs, list.Next = list.Runs[:listPage], first+listPage
	}
	for i := range list.Runs {
		list.Runs[i].Stages = nil
	}
	return list, nil
}

func (l *leader) targets(ctx context.Context, request api.TargetsRequest) (any, error) {
	return inspect(ctx, l, request.Run, func(run *core.Run) (*api.TargetsPage, error) { return run.Targets(request) })
}

func (l *leader) wait(ctx context.Context, request api.WaitRequest) (any, error) {
	timeout, err := time.ParseDuration(cmp.Or(request.Timeout, longestWait.String()))
	if err != nil {
		return nil, api.Errorf(api.CodeBadRequest, `timeout must be a duration such as "30s"`)
	}
	if !slices.Contains([]string{"", "json", "text"}, request.Format) {
		return nil, api.Errorf(api.CodeBadRequest, `format must be "json" or "text"`)
	}
	run, err := ask(ctx, l, func() (*liveRun, error) { return l.find(request.Run) })
	if err != nil {
		return nil, err
	}
	if run != nil {
		select {
		case <-run.ended:
		case <-time.After(min(timeout, longestWait)):
		case <-ctx.Done():
		}
	}
	report, err := l.report(ctx, request.Run)
	if err == nil && request.Format == "text" {
		return []byte(report.Status), nil
	}
	return report, err
}
