package leader

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"

	"github.com/muster-fleet/muster/internal/text/brief"
	"github.com/muster-fleet/muster/internal/text/textfile"

	"github.com/google/uuid"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/muster-fleet/muster/internal/wire/blob"
	"github.com/muster-fleet/muster/internal/wire/runid"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/bus"
	"github.com/muster-fleet/muster/pkg/plan"
	"github.com/muster-fleet/muster/services/coordinator/internal/core"
	"github.com/muster-fleet/muster/services/coordinator/internal/journal"
)

func (l *leader) start(ctx context.Context, body []byte, from origin) (*api.Started, error) {
	request, err := decodeStart(body)
	if err != nil {
		return nil, err
	}
	request.ID = cmp.Or(request.ID, runid.New())
	if err := checkID(request.ID); err != nil {
		return nil, err
	}
	if err := api.CheckLabels(request.Labels); err != nil {
		return nil, api.Errorf(api.CodeBadRequest, "%v", err)
	}
	started, err := l.startOrJoin(ctx, request, from)
	if len(request.Attachments) > 0 && errors.Is(err, &api.Error{Code: api.CodeConflict}) {
		// If the same request came twice at once, each copy sealed its files with a different key, and so they seemed to
		// differ. A second attempt uses the key of the run that has started.
		return l.startOrJoin(ctx, request, from)
	}
	return started, err
}

func checkID(id string) error {
	if err := api.CheckToken(id); err != nil {
		return api.Errorf(api.CodeBadRequest, "a run's id: %v", err)
	}
	return nil
}

func (l *leader) startOrJoin(ctx context.Context, request api.StartRequest, from origin) (*api.Started, error) {
	id := request.ID
	text, warnings, err := l.planText(ctx, request, from)
	if err != nil {
		return nil, err
	}
	var attached api.Attachments
	if err := l.decodeLarge(ctx, from, from.uploader(), request.Attachments, &attached); err != nil {
		return nil, err
	}
	start := &core.Start{Check: request.Check, Simulated: l.Simulated, Labels: request.Labels}
	if start.FileKey, err = l.sealFiles(ctx, id, attached.Files, from); err != nil {
		return nil, err
	}
	document, err := plan.Read("plan", text, api.Options{Set: request.Set, Vars: request.Vars, VarFiles: attached.VarFiles})
	if err != nil {
		return nil, api.Errorf(api.CodeBadPlan, "%v", err)
	}
	if start.Plan, err = l.build(document, plan.Inputs{Attached: &attached}); err != nil {
		return nil, err
	}
	if sources := start.Plan.Unanswered; len(sources) > 0 {
		// The digest leaves out the sources' answers. So repeating the request joins the run, even if the answers have changed.
		start.Digest = digest(start.Plan, request.Limit, start.Check)
		join := func() (*api.Started, error) { return l.join(id, start.Digest) }
		if joined, err := ask(ctx, l, join); joined != nil || err != nil {
			return joined, err
		}
		if attached.Groups, err = l.askSources(ctx, sources, attached.Groups, from); err != nil {
			return nil, err
		}
		if start.Plan, err = l.build(document, plan.Inputs{Attached: &attached}); err != nil {
			return nil, err
		}
	}
	for _, warning := range start.Plan.Warnings {
		warnings = append(warnings, warning.Error())
	}
	if request.Limit != "" {
		var unmatched []string
		if start.Only, unmatched, err = start.Plan.Select(request.Limit); err != nil {
			return nil, api.Errorf(api.CodeBadRequest, "%v", err)
		}
		warnings, start.Limit = append(warnings, unmatched...), api.Clip(request.Limit, maxLimitShown)
	}
	if start.Plan.UsesFiles || start.FileKey != "" {
		start.Files = id
	}
	if start.Digest == "" {
		start.Digest = digest(start.Plan, start.Only, start.Check)
	}
	start.Submission, _ = json.Marshal(document.Submission(start.Plan, attached)) // it holds only values from JSON
	started, err := l.begin(ctx, id, start, request.Confirm, from.command(api.VerbRun, request.Reason), from)
	if err == nil {
		started.Warnings = append(started.Warnings, firstWarnings(warnings)...)
	}
	return started, err
}

// firstWarnings shortens the warnings, so that the answer to a start request fits in one message.
func firstWarnings(all []string) (first []string) {
	const maxWarnings, maxLength = 100, 1 << 10
	for _, warning := range all[:min(len(all), maxWarnings)] {
		first = append(first, api.Clip(warning, maxLength))
	}
	if len(all) > maxWarnings {
		first = append(first, brief.More(len(all)-maxWarnings)+" warnings")
	}
	return first
}

// build checks a plan. It refuses a plan that names a file which was not uploaded with it.
func (l *leader) build(document *plan.Document, inputs plan.Inputs) (*plan.Plan, error) {
	const useCLI = "no service opens a path, so this file must be uploaded. " +
		"Use `muster run PLAN`, or `muster retry --plan PLAN`"
	inputs.Catalog = l.Catalog
	p, err := document.Build(inputs)
	if err != nil {
		return nil, api.Errorf(api.CodeBadPlan, "%v", err)
	}
	p.Warnings = append(p.Warnings, document.IdleOverrides(p, inputs)...)
	if len(p.Unread) > 0 {
		return nil, api.Errorf(api.CodeBadPlan, "plan:%d: %s", p.Unread[0].Line, useCLI)
	}
	for _, source := range p.Unanswered {
		if source.Service == "" {
			return nil, api.Errorf(api.CodeBadPlan, "plan:%d: %s", source.Line, useCLI)
		}
	}
	return p, nil
}

// decodeStart reads a StartRequest. The body may also be a bare plan: anything but a JSON object, or an object that has
// the key stages or targets.
func decodeStart(body []byte) (api.StartRequest, error) {
	body = textfile.Decode(body)
	var keys map[string]json.RawMessage
	if json.Unmarshal(body, &keys) != nil || keys["stages"] != nil || keys["targets"] != nil {
		text, err := json.Marshal(string(body))
		return api.StartRequest{Plan: text}, err
	}
	return bus.Decode[api.StartRequest](body)
}

// planText returns the plan that a request holds or names, and the warnings that come with it.
func (l *leader) planText(ctx context.Context, request api.StartRequest, from origin) ([]byte, []string, error) {
	switch inline, stored := len(request.Plan) > 0, request.PlanRef != ""; {
	case !request.Model && request.Site+request.VMs != "":
		return nil, nil, api.Errorf(api.CodeBadRequest, `site and vms go only with "model": true`)
	case inline && !stored && !request.Model:
		var text string
		if json.Unmarshal(request.Plan, &text) == nil {
			return []byte(text), nil, nil
		}
		return request.Plan, nil, nil
	case stored && !inline && !request.Model:
		ctx, cancel := from.readLimit(ctx)
		defer cancel()
		text, err := blob.Large.GetFrom(ctx, l.JS, from.uploader(), request.PlanRef)
		if errors.Is(err, jetstream.ErrObjectNotFound) {
			err = api.Errorf(api.CodeNotFound, "%s has no object named %.80q", api.BucketBlobs, request.PlanRef)
		}
		if errors.Is(err, blob.ErrMisnamed) {
			err = api.Errorf(api.CodeBadRequest, "plan_ref %.80q: %v. A plan's own text goes under plan",
				request.PlanRef, blob.ErrMisnamed)
		}
		return text, nil, err
	case request.Model && !inline && !stored:
		return l.modelPlan(ctx, api.ModelPlanRequest{Site: request.Site, VMs: request.VMs}, from)
	}
	return nil, nil, api.Errorf(api.CodeBadRequest, "a run needs exactly one of plan, plan_ref and model")
}

// modelPlan asks the reclass service for its model's plan. Nobody reads the answer to a published command, so the warning
// that a plan may lack hosts would be lost. Such a command is refused.
func (l *leader) modelPlan(ctx context.Context, request api.ModelPlanRequest, from origin) ([]byte, []string, error) {
	answer, err := askService[api.ModelPlan](ctx, l, from, api.ModelService, api.SubjectModelPlan, request)
	if err != nil {
		return nil, nil, err
	}
	if answer.Incomplete && from.isCommand() {
		return nil, nil, api.Errorf(api.CodeBadPlan, "the model's plan may lack machines or VMs, because some nodes do not "+
			"resolve. To run it as it is, read its warnings at %s, and then send the start as a request, or publish the "+
			"plan itself", api.SubjectModelPlan)
	}
	return []byte(answer.Plan), answer.Warnings, nil
}

// digest identifies what a request asks for. It leaves out the actions' traits, which come from the catalogue and not
// from the request, so that a run can still be joined after an upgrade.
func digest(p *plan.Plan, limit any, check bool) string {
	asked := *p
	asked.Actions = nil
	return hash(&asked, limit, check)
}

func hash(parts ...any) string {
	data, _ := json.Marshal(parts) // plain values and JSON
	return blob.Name(data)
}

// join returns the answer for an existing run that has this id and digest. It returns nil if no run has the id.
func (l *leader) join(id, digest string) (*api.Started, error) {
	finished, exists := l.finished[id]
	known := finished.Digest
	if live := l.runs[id]; live != nil {
		known, exists = live.Start().Digest, true
	}
	switch {
	case !exists && l.Leads == nil:
		return nil, api.Errorf(api.CodeNotFound, "there is no run %s to join, and this store is open only for reading", id)
	case !exists:
		return nil, nil
	case known != digest:
		return nil, api.Errorf(api.CodeConflict,
			"run %s exists with another plan, variables, limit or check; choose another id", id)
	}
	joined := &api.Started{Run: id, Joined: true, Ended: finished.Time}
	if !joined.Ended.IsZero() {
		joined.Warnings = []string{api.RepeatNotice(id, joined.Ended, l.Clock.Now())}
	}
	return joined, nil
}

// begin starts a run, or joins the run that has this id. It does the slow work, such as storing blobs, outside the
// leader's loop.
func (l *leader) begin(
	ctx context.Context, id string, start *core.Start, confirm string, command *api.Command, from origin,
) (_ *api.Started, err error) {
	id = cmp.Or(id, runid.New())
	if err := checkID(id); err != nil {
		return nil, err
	}
	if err := l.checkApprovable(start); err != nil {
		return nil, err
	}
	if start.Events, err = journal.EventsBefore(ctx, l.JS, from.stored); err != nil {
		return nil, err
	}
	start.UID, start.By, start.Reason = uuid.NewString(), command.By, command.Reason
	rec := core.Started(id, l.Clock.Now().UTC(), start)
	rec.Command = command
	run, err := core.New(rec, &l.locks) // the run touches the locks only later, in the loop
	if err != nil {
		return nil, api.Errorf(api.CodeBadPlan, "%v", err)
	}
	unconfirmed := l.checkConfirmed(run, run.ToDo(), confirm)
	joinOrAdmit := func() (*api.Started, error) {
		if joined, err := l.join(id, start.Digest); joined != nil || err != nil {
			return joined, err
		}
		if joined, err := l.joinRetry(start); joined != nil || err != nil {
			return joined, err
		}
		return nil, cmp.Or(unconfirmed, l.admit(run.Room()+journal.InlineRecord))
	}
	if joined, err := ask(ctx, l, joinOrAdmit); joined != nil || err != nil {
		return joined, err
	}
	for _, layer := range run.LargeParams() {
		if _, err := blob.Put(ctx, l.JS, layer); err != nil {
			return nil, journal.RefuseIfFull(err)
		}
	}
	entry, err := journal.Encode(ctx, l.JS, &rec)
	if err != nil {
		return nil, err
	}
	return ask(ctx, l, func() (*api.Started, error) {
		if joined, err := joinOrAdmit(); joined != nil || err != nil {
			return joined, err
		}
		l.markDone(from)
		l.journal.Add(entry, nil)
		l.Log.Info().Str("run", id).Msg("run started")
		if start.RetryOf != "" {
			l.retriedBy[start.RetryOf] = id
		}
		live := l.adopt(run, l.journal.Last())
		live.held = from.slow
		return &api.Started{Run: id}, l.deliverMissedSignals(ctx, live)
	})
}
