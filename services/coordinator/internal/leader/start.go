package leader

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/google/uuid"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/muster-fleet/muster/internal/blob"
	"github.com/muster-fleet/muster/internal/runid"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/bus"
	"github.com/muster-fleet/muster/pkg/plan"
	"github.com/muster-fleet/muster/services/coordinator/internal/core"
	"github.com/muster-fleet/muster/services/coordinator/internal/journal"
)

// modelPatience bounds the wait for the reclass service, which may be starting together with this one.
const modelPatience = 20 * time.Second

func (l *leader) start(ctx context.Context, body []byte, from origin) (*api.Started, error) {
	request, err := decodeStart(body)
	if err != nil {
		return nil, err
	}
	text, warnings, err := l.planText(ctx, request, from)
	if err != nil {
		return nil, err
	}
	start := &core.Start{Check: request.Check, Simulated: l.Simulated}
	if start.Plan, err = plan.Parse("plan", text, request.Set...); err != nil {
		return nil, api.Errorf(api.CodeBadPlan, "%v", err)
	}
	if request.Limit != "" {
		var unmatched []string
		if start.Only, unmatched, err = start.Plan.Select(request.Limit); err != nil {
			return nil, api.Errorf(api.CodeBadRequest, "%v", err)
		}
		warnings = append(warnings, unmatched...)
	}
	start.Digest = digest(start.Plan, start.Only, start.Check)
	started, err := l.begin(ctx, request.ID, start, from)
	if err == nil {
		started.Warnings = warnings
	}
	return started, err
}

// decodeStart takes a body for a plan unless it is a JSON object without a plan's keys.
func decodeStart(body []byte) (api.StartRequest, error) {
	body = bytes.TrimPrefix(body, []byte("\uFEFF"))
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
	case inline && !stored && !request.Model:
		var text string
		if json.Unmarshal(request.Plan, &text) == nil {
			return []byte(text), nil, nil
		}
		return request.Plan, nil, nil
	case stored && !inline && !request.Model:
		text, err := blob.Get(ctx, l.JS, request.PlanRef)
		if errors.Is(err, jetstream.ErrObjectNotFound) {
			err = api.Errorf(api.CodeNotFound, "%s has no object named %.80q", api.BucketBlobs, request.PlanRef)
		}
		return text, nil, err
	case request.Model && !inline && !stored:
		answer, err := l.askModel(ctx, from)
		if err != nil {
			return nil, nil, err
		}
		return []byte(answer.Plan), answer.Warnings, nil
	}
	return nil, nil, api.Errorf(api.CodeBadRequest, "a run needs exactly one of plan, plan_ref and model")
}

// askModel is patient only for a command, whose sender is not there to ask again.
func (l *leader) askModel(ctx context.Context, from origin) (*api.ModelPlan, error) {
	ctx, cancel := context.WithTimeout(ctx, modelPatience)
	defer cancel()
	for {
		answer, err := bus.Request[api.ModelPlan](ctx, l.JS.Conn(), api.SubjectModelPlan, struct{}{})
		if !errors.Is(err, &api.Error{Code: api.CodeUnavailable}) {
			return answer, err
		}
		if from.sequence == 0 || ctx.Err() != nil {
			return nil, api.Errorf(api.CodeUnavailable, "the reclass service does not answer; is it running, with MUSTER_MODEL set?")
		}
		select {
		case <-time.After(time.Second):
		case <-ctx.Done():
		}
	}
}

func digest(parts ...any) string {
	data, _ := json.Marshal(parts) // plain values and JSON
	return blob.Name(data)
}

// begin starts a run, or joins the one that has this id. What is slow happens before the loop is asked.
func (l *leader) begin(ctx context.Context, id string, start *core.Start, from origin) (_ *api.Started, err error) {
	id = cmp.Or(id, runid.New())
	if err := api.CheckToken(id); err != nil {
		return nil, api.Errorf(api.CodeBadRequest, "a run's id: %v", err)
	}
	if start.Events, err = l.lastEvent(ctx, from.stored); err != nil {
		return nil, err
	}
	start.UID = uuid.NewString()
	rec := core.Started(id, l.Clock.Now().UTC(), start)
	run, err := core.New(rec, &l.locks) // which it does not touch until it has decided something
	if err != nil {
		return nil, api.Errorf(api.CodeBadPlan, "%v", err)
	}
	vet := func() (joined bool, err error) {
		known := l.finished[id].Digest
		if live := l.runs[id]; live != nil {
			known = live.Start().Digest
		}
		if known == "" && l.Leads == nil {
			return false, api.Errorf(api.CodeNotFound, "there is no run %s to join, and this store is open only for reading", id)
		}
		if known == "" {
			return false, l.admit(run.Room() + journal.InlineRecord)
		}
		if known != start.Digest {
			return false, api.Errorf(api.CodeConflict, "run %s exists with another plan, limit or check; choose another id", id)
		}
		return true, nil
	}
	if joined, err := ask(ctx, l, vet); joined || err != nil {
		return &api.Started{Run: id, Joined: true}, err
	}
	for _, layer := range run.LargeParams() {
		if _, err := blob.Put(ctx, l.JS, layer); err != nil {
			return nil, blobError(err)
		}
	}
	message, err := journal.Encode(ctx, l.JS, &rec)
	if err != nil {
		return nil, blobError(err)
	}
	return ask(ctx, l, func() (*api.Started, error) {
		if joined, err := vet(); joined || err != nil {
			return &api.Started{Run: id, Joined: true}, err
		}
		l.take(from)
		l.journal.Add(message, nil)
		l.Log.Info().Str("run", id).Msg("run started")
		return &api.Started{Run: id}, l.signalMissed(ctx, l.adopt(run, l.journal.Last()))
	})
}
