// Package client starts, follows and steers runs from Go. A refusal is an *api.Error.
//
// A request that no coordinator answers is repeated for as long as a standby may need to take over.
// If the bus itself is at fault, the error names that fault.
// Wait and Watch go on until their context ends or the connection is closed.
package client

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/muster-fleet/muster/internal/wire/blob"
	"github.com/muster-fleet/muster/internal/wire/runid"
	"github.com/muster-fleet/muster/internal/wire/servers"
	"github.com/muster-fleet/muster/internal/wire/store"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/bus"
)

const (
	patience = 40 * time.Second
	// A request to a leader that has frozen is never answered, so it is soon made again. One that starts a run or
	// replays one has longer.
	quickAnswer = 5 * time.Second
	slowAnswer  = 20 * time.Second
	// checkInterval is the pause between checks of the bus, while a request goes unanswered.
	checkInterval = 3 * time.Second
	inlinePlan    = 256 << 10
)

var errUnavailable = &api.Error{Code: api.CodeUnavailable}

// Client talks to whichever coordinator leads. It is safe for concurrent use.
type Client struct {
	// OnDelay, if set, is called when a request has gone unanswered for a second and is being repeated.
	// It is called again if the cause changes.
	OnDelay func(error)

	js jetstream.JetStream
}

// New returns a client on a connection, such as bus.Connect gives.
func New(conn *nats.Conn) *Client {
	js, _ := jetstream.New(conn) // only an option can make it fail
	return &Client{js: js}
}

// request is for what is safe to ask twice.
func request[Answer any](ctx context.Context, c *Client, subject string, body any) (*Answer, error) {
	began := time.Now()
	nextCheck, cause := began.Add(time.Second), error(nil)
	for pause := 5 * time.Millisecond; ; pause = min(2*pause, 500*time.Millisecond) {
		answer, err := requestOnce[Answer](ctx, c, subject, body)
		if err != nil && c.js.Conn().IsClosed() {
			return nil, nats.ErrConnectionClosed
		}
		if !errors.Is(err, errUnavailable) {
			return answer, err
		}
		if time.Now().After(nextCheck) {
			cause = c.explainDelay(ctx, err, cause)
			nextCheck = time.Now().Add(checkInterval)
		}
		if time.Since(began) > patience {
			return nil, cmp.Or(cause, err)
		}
		select {
		case <-ctx.Done():
			if cause != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) {
				return nil, fmt.Errorf("%s: %w", cause.Error(), ctx.Err())
			}
			return nil, ctx.Err()
		case <-time.After(pause):
		}
	}
}

// explainDelay returns the fault of the bus, if it has one, and otherwise the request's own error.
func (c *Client) explainDelay(ctx context.Context, err, before error) error {
	servers.Doubt(c.js.Conn(), err)
	fault := store.CheckHealth(ctx, c.js)
	if fault != nil {
		err = api.Errorf(api.CodeUnavailable, "%v", fault)
	} else if lost := servers.Degraded(ctx, c.js.Conn()); lost != "" {
		err = api.Errorf(api.CodeUnavailable, "%v; %s", err, lost)
	}
	if ctx.Err() != nil {
		return before
	}
	if c.OnDelay != nil && (before == nil || before.Error() != err.Error()) {
		c.OnDelay(err)
	}
	return err
}

func requestOnce[Answer any](ctx context.Context, c *Client, subject string, body any) (*Answer, error) {
	limit := quickAnswer
	switch subject {
	case api.SubjectRunStart, api.SubjectRunRetry, api.SubjectRunTargets, api.SubjectRunWhy, api.SubjectStoreRepair:
		limit = slowAnswer
	}
	if deadline, ok := ctx.Deadline(); ok && subject == api.SubjectRunStart {
		limit = time.Until(deadline)
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	return bus.Request[Answer](ctx, c.js.Conn(), subject, body)
}

// Plan returns the text of a plan, in YAML or JSON, as api.StartRequest takes it.
func Plan(text []byte) json.RawMessage {
	data, _ := json.Marshal(string(text))
	return data
}

// Start starts a run, or joins the one with that id. A plan that is too large for a message goes through the store.
// A slow backend may take two minutes to answer for a source: to allow for that, give ctx a deadline.
func (c *Client) Start(ctx context.Context, start api.StartRequest) (*api.Started, error) {
	if start.ID == "" {
		start.ID = runid.New() // so that asking again starts no second run
	}
	if len(start.Plan) > inlinePlan {
		text := string(start.Plan)
		_ = json.Unmarshal(start.Plan, &text) // a plan that is a JSON object stays as it is
		name, err := blob.Put(ctx, c.js, []byte(text))
		if err != nil {
			return nil, fmt.Errorf("upload the plan: %w", err)
		}
		start.Plan, start.PlanRef = nil, name
	}
	var err error
	if start.Attachments, err = blob.Outline(ctx, c.js, start.Attachments); err != nil {
		return nil, fmt.Errorf("upload the plan's attachments: %w", err)
	}
	return request[api.Started](ctx, c, api.SubjectRunStart, start)
}

// Upload stores a file for the run that is about to start under this id, and returns its hash for api.Attachments.
// The file goes when the run does, or after an hour if no such run starts.
func (c *Client) Upload(ctx context.Context, run string, content []byte) (hash string, err error) {
	hash = blob.Name(content)
	return hash, blob.Files.Put(ctx, c.js, blob.FileName(run, hash), content)
}

// Retry gives failed targets another go. It is asked only once, since each retry of a live run counts.
func (c *Client) Retry(ctx context.Context, retry api.RetryRequest) (*api.Started, error) {
	if _, err := c.Get(ctx, retry.Run); err != nil { // which outwaits a takeover
		return nil, err
	}
	return requestOnce[api.Started](ctx, c, api.SubjectRunRetry, retry)
}

// Cancel stops a run. It does not wait for the changes that are under way.
func (c *Client) Cancel(ctx context.Context, run string) (*api.Report, error) {
	return request[api.Report](ctx, c, api.SubjectRunCancel, api.RunRequest{Run: run})
}

// Repair lets a coordinator that refuses a damaged store go on without the runs that the damage affects.
func (c *Client) Repair(ctx context.Context) (*api.Repaired, error) {
	return request[api.Repaired](ctx, c, api.SubjectStoreRepair, struct{}{})
}

// Get returns a run's counts and its first failures.
func (c *Client) Get(ctx context.Context, run string) (*api.Report, error) {
	return request[api.Report](ctx, c, api.SubjectRunGet, api.RunRequest{Run: run})
}

// Why returns the causes of a run's failures and waits, and what its closed gates are waiting for.
// While the run goes on, a fault of the bus is the first cause, with "nats" as its subject.
func (c *Client) Why(ctx context.Context, run string) (*api.Why, error) {
	why, err := request[api.Why](ctx, c, api.SubjectRunWhy, api.RunRequest{Run: run})
	if err != nil || why.Status.Final() {
		return why, err
	}
	var message string
	if err := store.CheckHealth(ctx, c.js); err != nil {
		message = err.Error()
	} else {
		message = servers.Degraded(ctx, c.js.Conn())
	}
	if message != "" {
		nobody := api.Names{First: []string{}}
		why.Causes = slices.Insert(why.Causes, 0, api.Cause{
			Status: api.Running, Reason: api.ReasonNoService, Subject: "nats", Message: message, Targets: nobody, Children: nobody,
			Advice: "Check the servers:", Command: "muster doctor",
		})
	}
	return why, ctx.Err()
}

// Wait is Get, once the run has ended.
func (c *Client) Wait(ctx context.Context, run string) (*api.Report, error) {
	for {
		report, err := request[api.Report](ctx, c, api.SubjectRunWait, api.WaitRequest{Run: run, Timeout: "3s"})
		if (err == nil && report.Status.Final()) || (err != nil && !errors.Is(err, errUnavailable)) {
			return report, err
		}
	}
}

// Report is Get with every target of every stage. While the run goes on, the targets may be ahead of the counts.
func (c *Client) Report(ctx context.Context, run string) (*api.Report, error) {
	report, err := c.Get(ctx, run)
	if err != nil {
		return nil, err
	}
	stages := map[string]*api.Stage{}
	for i := range report.Stages {
		stage := &report.Stages[i]
		stage.Targets, stages[stage.Name] = []api.Target{}, stage
	}
	for next := (api.TargetsRequest{Run: run}); ; {
		page, err := request[api.TargetsPage](ctx, c, api.SubjectRunTargets, next)
		if err != nil {
			return nil, err
		}
		for _, target := range page.Targets {
			if stage := stages[target.Stage]; stage != nil {
				target.Stage = ""
				stage.Targets = append(stage.Targets, target)
			}
		}
		if next.Offset == 0 && len(page.Targets) == 0 && report.Status.Final() {
			// The coordinator may just have found that the run has lost its records. The report now says so.
			if latest, err := c.Get(ctx, run); err == nil {
				report.Message = latest.Message
			}
		}
		if next.Offset = page.Next; page.Next == 0 {
			return report, nil
		}
	}
}

// Runs returns every run, newest first and without its stages.
func (c *Client) Runs(ctx context.Context) ([]api.Report, error) {
	runs := []api.Report{}
	for next := (api.ListRequest{}); ; {
		page, err := request[api.RunList](ctx, c, api.SubjectRunList, next)
		if err != nil {
			return nil, err
		}
		if runs, next.Offset = append(runs, page.Runs...), page.Next; page.Next == 0 {
			return runs, nil
		}
	}
}

// Hosts returns the hosts whose names match a glob, or all of them if it is empty.
func (c *Client) Hosts(ctx context.Context, match string) ([]api.Host, error) {
	hosts := []api.Host{}
	for next := (api.HostsRequest{Match: match}); ; {
		page, err := request[api.HostsPage](ctx, c, api.SubjectHostsGet, next)
		if err != nil {
			return nil, err
		}
		if hosts, next.After = append(hosts, page.Hosts...), page.Next; page.Next == "" {
			return hosts, nil
		}
	}
}

// Watch passes each record of a run to handle, once and in order, from the first. It returns after the last.
func (c *Client) Watch(ctx context.Context, run string, handle func(api.Record)) error {
	if _, err := c.Get(ctx, run); err != nil {
		return err
	}
	query := store.Query{Stream: api.StreamLog, Subjects: api.RunSubjects(run)}
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	_ = store.Persist(ctx, func() error {
		return store.Follow(ctx, c.js, query, func(m store.Message) error {
			var record api.Record
			if query.After = m.Sequence; json.Unmarshal(m.Data, &record) == nil {
				handle(record)
			}
			if record.Kind == api.KindFinished {
				return store.ErrEnough
			}
			return nil
		})
	}, func(error) {
		if c.js.Conn().IsClosed() {
			stop(nats.ErrConnectionClosed)
		}
	})
	return context.Cause(ctx)
}
