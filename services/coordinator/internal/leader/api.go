package leader

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"time"

	"github.com/muster-fleet/muster/internal/wire/lease"
	"github.com/muster-fleet/muster/internal/wire/sender"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/bus"
	"github.com/muster-fleet/muster/services/coordinator/internal/core"
	"github.com/muster-fleet/muster/services/coordinator/internal/journal"
)

const (
	// A page of runs ends at whichever of these two limits it reaches first.
	listPage  = 200
	listBytes = 512 << 10

	// longestWait limits how long a wait request blocks.
	longestWait = 24 * time.Hour
)

// handlers returns the request handlers by subject: the queries, and the verbs that change runs.
func (l *leader) handlers() map[string]bus.Handler {
	handlers := map[string]bus.Handler{
		api.SubjectRunGet:      bus.JSON(l.get),
		api.SubjectRunList:     bus.JSON(l.list),
		api.SubjectRunTargets:  bus.JSON(l.targets),
		api.SubjectRunWhy:      bus.JSON(l.why),
		api.SubjectRunOptions:  bus.JSON(l.options),
		api.SubjectRunShow:     bus.JSON(l.show),
		api.SubjectRunWait:     bus.JSON(l.wait),
		api.SubjectStoreRepair: bus.JSON(func(context.Context, struct{}) (any, error) { return api.Repaired{}, nil }),
		api.SubjectHostsGet: bus.JSON(func(ctx context.Context, r api.HostsRequest) (any, error) {
			return l.hosts.Page(ctx, r)
		}),
	}
	for _, v := range l.verbs() {
		if v.readOnly || l.Leads != nil {
			handle := func(ctx context.Context, body []byte) (any, error) {
				by, err := l.Senders.OfRequest(bus.Subject(ctx))
				if err != nil {
					return nil, err
				}
				from := origin{by: by}
				answer, err := l.perform(ctx, v, body, from)
				l.recordRefusedRequest(ctx, v, body, from, err)
				return answer, err
			}
			handlers[v.request], handlers[sender.Anyone.Stamp(v.request)] = handle, handle
		}
	}
	for subject, handle := range handlers {
		handlers[subject] = func(ctx context.Context, body []byte) (_ any, err error) {
			defer l.refuseOnPanic(&err)
			return handle(ctx, body)
		}
	}
	return handlers
}

// find returns a live run. For a finished run it returns nil and no error. For an unknown id it returns a refusal.
func (l *leader) find(id string) (*liveRun, error) {
	if _, finished := l.finished[id]; finished || l.runs[id] != nil {
		return l.runs[id], nil
	}
	if id == "" {
		return nil, api.Errorf(api.CodeBadRequest, `name the run, as in {"run": "ID"}`)
	}
	if l.hasSlowCommand(id) {
		return nil, api.Errorf(api.CodeNotFound, "there is no run %.80q yet; a command for it is queued", id)
	}
	return nil, api.Errorf(api.CodeNotFound, "there is no run %.80q", id)
}

// load returns a finished run, or nil if its records cannot be used. A finished run does not change, so load replays it
// outside the loop.
func (l *leader) load(ctx context.Context, id string) (*core.Run, error) {
	if run := l.recent.Load(); run != nil && run.ID() == id {
		return run, nil
	}
	if aside, err := ask(ctx, l, func() (bool, error) { return l.finished[id].Aside, nil }); aside || err != nil {
		return nil, err
	}
	reading, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	replayed, err := journal.Load(reading, l.JS, id)
	if err != nil {
		return nil, err
	}
	if replayed.Unusable == nil {
		l.recent.Store(replayed.Run)
		return replayed.Run, nil
	}
	return nil, l.tell(ctx, func() error {
		last, kept := l.finished[id]
		if !kept {
			return api.Errorf(api.CodeNotFound, "run %s has been purged from the log", id)
		}
		if last.Aside {
			return nil
		}
		// A lagging replica may not have the last records yet.
		if l.onCluster() && l.Clock.Since(last.Time) < staleReadTime {
			return api.Errorf(api.CodeUnavailable, "cannot read run %s yet: %v", id, replayed.Unusable)
		}
		return l.setAside(ctx, id, last, replayed.Unusable)
	})
}

// summary returns the report of a finished run.
func (l *leader) summary(id string) *api.Report {
	report := *l.finished[id].Summary
	report.RetriedBy = l.retriedBy[id]
	return &report
}

// addMissingServices adds to an answer the services that the run needs and that are not running.
func (l *leader) addMissingServices(ctx context.Context, started *api.Started) (*api.Started, error) {
	if report, err := l.report(ctx, started.Run); err == nil {
		started.Missing = report.Missing
	}
	return started, nil
}

func (l *leader) get(ctx context.Context, request api.RunRequest) (any, error) {
	return l.report(ctx, request.Run)
}

func (l *leader) report(ctx context.Context, id string) (*api.Report, error) {
	var needs []string
	report, err := ask(ctx, l, func() (*api.Report, error) {
		run, err := l.find(id)
		if err != nil {
			return nil, err
		}
		if run == nil {
			return l.summary(id), nil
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

// why explains a run or, if the run was retried, its newest retry.
func (l *leader) why(ctx context.Context, request api.RunRequest) (any, error) {
	id, err := ask(ctx, l, func() (string, error) { return l.newest(request.Run), nil })
	if err != nil {
		return nil, err
	}
	report, err := l.report(ctx, id)
	if err != nil {
		return nil, err
	}
	why, err := inspect(ctx, l, id, func(run *core.Run) (*api.Why, error) { return run.Why(report.Missing), nil })
	if why != nil || err != nil {
		return why, err
	}
	report, err = l.report(ctx, id) // the report now says why the run was set aside
	if err != nil {
		return nil, err
	}
	return &api.Why{Run: id, Status: report.Status, Message: report.Message, Causes: []api.Cause{}, Gates: []api.Gate{}}, nil
}

// inspect calls read with a run: in the loop for a live run, and outside the loop for a finished run. It returns nil for
// a run whose records cannot be used.
func inspect[T any](ctx context.Context, l *leader, id string, read func(*core.Run) (*T, error)) (*T, error) {
	answer, err := ask(ctx, l, func() (*T, error) {
		run, err := l.find(id)
		if run == nil {
			return nil, err
		}
		return read(run.Run)
	})
	if answer != nil || err != nil {
		return answer, err
	}
	run, err := l.load(ctx, id)
	if run == nil {
		return nil, err
	}
	return read(run)
}

func (l *leader) list(ctx context.Context, request api.ListRequest) (any, error) {
	runs, err := ask(ctx, l, func() ([]api.Report, error) {
		runs := make([]api.Report, 0, len(l.live)+len(l.finished))
		for _, run := range l.live {
			runs = append(runs, *run.Report())
		}
		for id := range l.finished {
			runs = append(runs, *l.summary(id))
		}
		return runs, nil
	})
	if err != nil {
		return nil, err
	}
	slices.SortFunc(runs, func(a, b api.Report) int { return cmp.Or(b.Started.Compare(a.Started), cmp.Compare(b.Run, a.Run)) })
	first := min(max(request.Offset, 0), len(runs))
	list := api.RunList{Runs: runs[first:]}
	size := 0
	for i := range list.Runs {
		if i == listPage || size > listBytes {
			list.Runs, list.Next = list.Runs[:i], first+i
			break
		}
		list.Runs[i].Stages = nil
		data, _ := json.Marshal(list.Runs[i]) // cannot fail: it holds only plain values
		size += len(data)
	}
	return list, nil
}

func (l *leader) targets(ctx context.Context, request api.TargetsRequest) (any, error) {
	page, err := inspect(ctx, l, request.Run, func(run *core.Run) (*api.TargetsPage, error) { return run.Targets(request) })
	return cmp.Or(page, &api.TargetsPage{Targets: []api.Target{}}), err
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
