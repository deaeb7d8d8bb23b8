// Package client starts, follows, pauses, retries and cancels runs from Go. If the coordinator refuses a request, the
// error is an *api.Error.
//
// If no coordinator answers, the client repeats the request for 40 seconds, which is long enough for a standby to take
// over. If the cause is a problem with NATS, the error describes that problem. Wait and Watch keep trying until their
// context ends or the connection is closed.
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

	"github.com/muster-fleet/muster/internal/process/backoff"
	"github.com/muster-fleet/muster/internal/text/quickjson"
	"github.com/muster-fleet/muster/internal/wire/blob"
	"github.com/muster-fleet/muster/internal/wire/runid"
	"github.com/muster-fleet/muster/internal/wire/servers"
	"github.com/muster-fleet/muster/internal/wire/store"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/bus"
)

const (
	// retryFor is how long an unanswered request is repeated.
	retryFor = 40 * time.Second
	// A frozen coordinator never answers, so most requests time out soon and are repeated. A request that starts a run or
	// replays a run's log needs longer.
	shortTimeout = 5 * time.Second
	longTimeout  = 20 * time.Second
	// healthCheckInterval is the time between health checks of NATS while a request goes unanswered.
	healthCheckInterval = 3 * time.Second
	// maxInlinePlan is the size of the largest plan that is sent in the request itself.
	maxInlinePlan = 256 << 10
)

var errUnavailable = &api.Error{Code: api.CodeUnavailable}

// Client sends requests to the coordinator that is active. It is safe for concurrent use.
type Client struct {
	// OnDelay, if set, is called with the cause when a request has gone unanswered for a second and is being repeated. It
	// is called again whenever the cause changes.
	OnDelay func(error)

	js jetstream.JetStream
}

// New returns a client that uses conn. Get a connection from [bus.Connect].
func New(conn *nats.Conn) *Client {
	js, _ := jetstream.New(conn) // only an option can make it fail
	return &Client{js: js}
}

// request sends a request, and repeats it while no coordinator is available. The request must be safe to repeat.
func request[Answer any](ctx context.Context, c *Client, subject string, body any) (*Answer, error) {
	began := time.Now()
	nextCheck := began.Add(time.Second)
	delay := backoff.New(5*time.Millisecond, 500*time.Millisecond)
	var cause error
	for {
		answer, err := requestOnce[Answer](ctx, c, subject, body)
		if err != nil && c.js.Conn().IsClosed() {
			return nil, nats.ErrConnectionClosed
		}
		if !errors.Is(err, errUnavailable) {
			return answer, err
		}
		if time.Now().After(nextCheck) {
			cause = c.explainDelay(ctx, err, cause)
			nextCheck = time.Now().Add(healthCheckInterval)
		}
		if time.Since(began) > retryFor {
			return nil, cmp.Or(cause, err)
		}
		select {
		case <-ctx.Done():
			if cause != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) {
				return nil, fmt.Errorf("%s: %w", cause.Error(), ctx.Err())
			}
			return nil, ctx.Err()
		case <-time.After(delay.Next()):
		}
	}
}

// explainDelay returns the cause of an unanswered request: a problem with NATS if there is one, and otherwise err. It
// calls OnDelay if the cause differs from previous.
func (c *Client) explainDelay(ctx context.Context, err, previous error) error {
	servers.Doubt(c.js.Conn(), err)
	unhealthy := store.CheckHealth(ctx, c.js)
	if unhealthy != nil {
		err = api.Errorf(api.CodeUnavailable, "%v", unhealthy)
	} else if lost := servers.Degraded(ctx, c.js.Conn()); lost != "" {
		err = api.Errorf(api.CodeUnavailable, "%v; %s", err, lost)
	}
	if ctx.Err() != nil {
		return previous
	}
	if c.OnDelay != nil && (previous == nil || previous.Error() != err.Error()) {
		c.OnDelay(err)
	}
	return err
}

// requestOnce sends a request once, with a timeout that suits its subject.
func requestOnce[Answer any](ctx context.Context, c *Client, subject string, body any) (*Answer, error) {
	timeout := shortTimeout
	switch subject {
	case api.SubjectRunStart, api.SubjectRunRetry, api.SubjectRunTargets, api.SubjectRunWhy, api.SubjectStoreRepair,
		api.SubjectRunOptions, api.SubjectRunShow:
		timeout = longTimeout
	case api.SubjectRunApprove: // it is never repeated, so its one try gets all the time
		timeout = retryFor
	}
	if deadline, ok := ctx.Deadline(); ok && subject == api.SubjectRunStart {
		timeout = time.Until(deadline)
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return bus.Request[Answer](ctx, c.js.Conn(), subject, body)
}

// Plan converts the text of a plan, in YAML or JSON, to a value for api.StartRequest.Plan.
func Plan(text []byte) json.RawMessage {
	data, _ := json.Marshal(string(text))
	return data
}

// Start starts a run, or joins the existing run with the same id. A plan that is too large for a message is uploaded to
// the object store first.
//
// If the plan takes targets from a backend, the answer may take up to two minutes. To wait that long, give ctx a
// deadline. Without a deadline, each attempt times out after 20 seconds.
func (c *Client) Start(ctx context.Context, start api.StartRequest) (*api.Started, error) {
	if start.ID == "" {
		start.ID = runid.New() // chosen here, so that a repeated request does not start a second run
	}
	if err := c.uploadLarge(ctx, &start.Plan, &start.PlanRef, &start.Attachments); err != nil {
		return nil, err
	}
	return request[api.Started](ctx, c, api.SubjectRunStart, start)
}

// uploadLarge moves a request's plan and attachments to the object store, if they are too large for a message.
func (c *Client) uploadLarge(
	ctx context.Context, plan *json.RawMessage, ref *string, attachments *json.RawMessage,
) (err error) {
	if len(*plan) > maxInlinePlan {
		text := string(*plan)
		_ = json.Unmarshal(*plan, &text) // a plan that is a JSON object stays as it is
		if *ref, err = blob.Put(ctx, c.js, []byte(text)); err != nil {
			return fmt.Errorf("upload the plan: %w", err)
		}
		*plan = nil
	}
	if *attachments, err = blob.Outline(ctx, c.js, *attachments); err != nil {
		return fmt.Errorf("upload the plan's attachments: %w", err)
	}
	return nil
}

// Upload stores a file for a run that is about to start, and returns the file's hash for api.Attachments. The file is
// deleted with the run, or after an hour if the run never starts.
func (c *Client) Upload(ctx context.Context, run string, content []byte) (hash string, err error) {
	hash = blob.Name(content)
	return hash, blob.Files.Put(ctx, c.js, blob.FileName(run, hash), content)
}

// Retry runs failed targets again. The request is not repeated if it goes unanswered, because an unfinished run would
// carry it out twice.
func (c *Client) Retry(ctx context.Context, retry api.RetryRequest) (*api.Started, error) {
	if _, err := c.Get(ctx, retry.Run); err != nil { // Get waits for a coordinator to be active
		return nil, err
	}
	if err := c.uploadLarge(ctx, &retry.Plan, &retry.PlanRef, &retry.Attachments); err != nil {
		return nil, err
	}
	return requestOnce[api.Started](ctx, c, api.SubjectRunRetry, retry)
}

// Options returns the overrides and variables that a correction of the run's plan would keep.
func (c *Client) Options(ctx context.Context, run string) (*api.RunOptions, error) {
	return request[api.RunOptions](ctx, c, api.SubjectRunOptions, api.RunRequest{Run: run})
}

// Show returns the plan of a run as it was written, with its variables and overrides.
func (c *Client) Show(ctx context.Context, run string) (*api.Submitted, error) {
	whole, err := request[api.Submitted](ctx, c, api.SubjectRunShow, api.ShowRequest{Run: run})
	for err == nil && whole.Next != 0 {
		page, err := request[api.Submitted](ctx, c, api.SubjectRunShow, api.ShowRequest{Run: run, Offset: whole.Next})
		if err != nil {
			return nil, err
		}
		whole.Plan, whole.Next = whole.Plan+page.Plan, page.Next
	}
	return whole, err
}

// Cancel stops a run. It does not wait for the changes that are under way, or for the targets inside a block to leave it.
func (c *Client) Cancel(ctx context.Context, run string) (*api.Report, error) {
	return c.CancelWith(ctx, api.CancelRequest{Run: run})
}

// CancelNow is Cancel, but the targets inside a block skip to the block's rollback and always stages.
func (c *Client) CancelNow(ctx context.Context, run string) (*api.Report, error) {
	return c.CancelWith(ctx, api.CancelRequest{Run: run, Now: true})
}

// CancelWith is Cancel with a whole request, which can give a reason.
func (c *Client) CancelWith(ctx context.Context, cancel api.CancelRequest) (*api.Report, error) {
	return request[api.Report](ctx, c, api.SubjectRunCancel, cancel)
}

// Pause keeps a run from starting anything new. The targets inside a block go on to its end.
func (c *Client) Pause(ctx context.Context, run string) (*api.Report, error) {
	return c.PauseWith(ctx, api.SteerRequest{Run: run})
}

// PauseWith is Pause with a whole request, which can give a reason.
func (c *Client) PauseWith(ctx context.Context, pause api.SteerRequest) (*api.Report, error) {
	return request[api.Report](ctx, c, api.SubjectRunPause, pause)
}

// Resume ends a pause. It does nothing to a run that is not paused.
func (c *Client) Resume(ctx context.Context, run string) (*api.Report, error) {
	return c.ResumeWith(ctx, api.SteerRequest{Run: run})
}

// ResumeWith is Resume with a whole request, which can give a reason.
func (c *Client) ResumeWith(ctx context.Context, resume api.SteerRequest) (*api.Report, error) {
	return request[api.Report](ctx, c, api.SubjectRunResume, resume)
}

// Approve answers a request for approval that is open now. It is not repeated if it goes unanswered, because the run may
// have opened its next request by then.
func (c *Client) Approve(ctx context.Context, approval api.ApproveRequest) (*api.Report, error) {
	if _, err := c.Get(ctx, approval.Run); err != nil { // Get waits for a coordinator to be active
		return nil, err
	}
	report, err := requestOnce[api.Report](ctx, c, api.SubjectRunApprove, approval)
	if errors.Is(err, errUnavailable) && c.js.Conn().IsClosed() {
		return nil, nats.ErrConnectionClosed
	}
	return report, err
}

// Repair sets aside the runs that a damaged store has affected, so that the coordinator can serve the other runs again.
func (c *Client) Repair(ctx context.Context) (*api.Repaired, error) {
	return request[api.Repaired](ctx, c, api.SubjectStoreRepair, struct{}{})
}

// Get returns a run's counts and its first failures.
func (c *Client) Get(ctx context.Context, run string) (*api.Report, error) {
	return request[api.Report](ctx, c, api.SubjectRunGet, api.RunRequest{Run: run})
}

// Why returns the causes of a run's failures and waits, and what its closed gates are waiting for. If the run is
// unfinished and NATS has a problem, that problem is the first cause, with the subject "nats".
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

// Wait waits for a run to end, and returns the same report as Get.
func (c *Client) Wait(ctx context.Context, run string) (*api.Report, error) {
	for {
		report, err := request[api.Report](ctx, c, api.SubjectRunWait, api.WaitRequest{Run: run, Timeout: "3s"})
		if (err == nil && report.Status.Final()) || (err != nil && !errors.Is(err, errUnavailable)) {
			return report, err
		}
	}
}

// Report is like Get, but lists every target of every stage. For an unfinished run, the targets may be more recent than
// the counts.
func (c *Client) Report(ctx context.Context, run string) (*api.Report, error) {
	report, err := c.Get(ctx, run)
	if err != nil {
		return nil, err
	}
	stages := map[string]*api.Stage{}
	for i := range report.Stages {
		stage := &report.Stages[i]
		stage.Targets, stages[stage.Name] = make([]api.Target, 0, max(stage.Total+stage.Ignored, 0)), stage
	}
	next := api.TargetsRequest{Run: run}
	for {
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
			// Reading the targets may have shown the coordinator that the run's records are lost. A new report says so.
			if latest, err := c.Get(ctx, run); err == nil {
				report.Message = latest.Message
			}
		}
		if page.Next == 0 {
			return report, nil
		}
		next.Offset = page.Next
	}
}

// Runs returns every run, newest first and without its stages.
func (c *Client) Runs(ctx context.Context) ([]api.Report, error) {
	runs := []api.Report{}
	var next api.ListRequest
	for {
		page, err := request[api.RunList](ctx, c, api.SubjectRunList, next)
		if err != nil {
			return nil, err
		}
		runs = append(runs, page.Runs...)
		if page.Next == 0 {
			return runs, nil
		}
		next.Offset = page.Next
	}
}

// Hosts returns the hosts whose names match a glob. An empty glob matches all hosts.
func (c *Client) Hosts(ctx context.Context, match string) ([]api.Host, error) {
	fleet, err := c.Fleet(ctx, match)
	if err != nil {
		return nil, err
	}
	return fleet.Hosts, nil
}

// Fleet is like Hosts, but also says which backends can be asked. It joins all pages into one.
func (c *Client) Fleet(ctx context.Context, match string) (*api.HostsPage, error) {
	fleet := &api.HostsPage{Hosts: []api.Host{}}
	next := api.HostsRequest{Match: match}
	for {
		page, err := request[api.HostsPage](ctx, c, api.SubjectHostsGet, next)
		if err != nil {
			return nil, err
		}
		fleet.Hosts, fleet.Backends = append(fleet.Hosts, page.Hosts...), append(fleet.Backends, page.Backends...)
		if page.Next == "" {
			return fleet, nil
		}
		next.After = page.Next
	}
}

// Watch calls handle once for each record of a run, in order and starting with the first. It returns when the run has
// finished.
func (c *Client) Watch(ctx context.Context, run string, handle func(api.Record)) error {
	if _, err := c.Get(ctx, run); err != nil {
		return err
	}
	query := store.Query{Stream: api.StreamLog, Subjects: api.RunSubjects(run)}
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	_ = store.Persist(ctx, func() error {
		return store.Follow(ctx, c.js, query, func(m store.Message) error {
			query.After = m.Sequence // where to resume after an error
			var record api.Record
			if err := quickjson.Unmarshal(m.Data, &record); err == nil {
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
