// Package edits serves each edit of a model in two forms: as an action for plans, and as a request on the bus.
package edits

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/muster-fleet/muster/internal/model/modeledit"
	"github.com/muster-fleet/muster/internal/service/allow"
	"github.com/muster-fleet/muster/internal/text/suggest"
	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/bus"
	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/reclass/spec"
)

// reasonRefused is the reason code of a try that fails because the model's files do not allow its edit.
const reasonRefused = "edit_refused"

type server struct {
	// serviceCtx ends when the service stops. Actions use it instead of the try's context: an edit is only a few small
	// writes, so the try's deadline should not interrupt it.
	serviceCtx context.Context //nolint:containedctx // see above
	worker     *worker.Worker
	editor     *modeledit.Editor
	requests   map[string]bus.Handler
}

// Handle registers the reclass.* actions with w. It returns the handlers of the equivalent requests, by subject.
func Handle(ctx context.Context, w *worker.Worker, e *modeledit.Editor) map[string]bus.Handler {
	s := &server{serviceCtx: ctx, worker: w, editor: e, requests: map[string]bus.Handler{}}
	register(s, api.SubjectModelNodePresent, spec.NodePresent,
		func(p spec.NodePresentParams, target string) modeledit.Edit {
			p.Name = cmp.Or(p.Name, target)
			return modeledit.NodePresent(p)
		})
	register(s, api.SubjectModelDynamicNodePresent, spec.DynamicNodePresent,
		func(p spec.DynamicNodePresentParams, target string) modeledit.Edit {
			p.Name = cmp.Or(p.Name, target)
			return modeledit.DynamicNodePresent(p)
		})
	register(s, api.SubjectModelNodeAbsent, spec.NodeAbsent,
		func(p spec.NodeAbsentParams, target string) modeledit.Edit {
			p.Name = cmp.Or(p.Name, target)
			return modeledit.NodeAbsent(p)
		})
	register(s, api.SubjectModelClusterMetaPresent, spec.ClusterMetaPresent,
		func(p spec.ClusterMetaPresentParams, target string) modeledit.Edit {
			p.Name = cmp.Or(p.Name, target)
			return modeledit.ClusterMetaPresent(p)
		})
	register(s, api.SubjectModelClusterMetaAbsent, spec.ClusterMetaAbsent,
		func(p spec.ClusterMetaAbsentParams, target string) modeledit.Edit {
			p.Name = cmp.Or(p.Name, target)
			return modeledit.ClusterMetaAbsent(p)
		})
	register(s, api.SubjectModelGenerate, spec.Generate,
		func(p spec.GenerateParams, _ string) modeledit.Edit { return modeledit.Generate(p.DeclaredBy...) })
	return s.requests
}

// register serves one edit as an action and as a request. edit builds the edit from its parameters and the target's
// name. For a request, the target's name is empty.
func register[P any](s *server, subject string, spec action.Spec[P], edit func(p P, target string) modeledit.Edit) {
	worker.Handle(s.worker, spec, time.Second, func(_ context.Context, t *worker.Task, p P) error {
		return s.act(t, edit(p, t.Target))
	})
	s.requests[subject] = func(ctx context.Context, body []byte) (any, error) {
		p, check, err := decode(spec, body)
		if err != nil {
			return nil, api.Errorf(api.CodeBadRequest, "%v", err)
		}
		if err := s.worker.Allow(allow.Actions, spec.Name); err != nil {
			return nil, err
		}
		outcome, err := s.editor.Apply(ctx, edit(p, ""), modeledit.Options{Check: check, Announce: s.worker.Announce})
		if err == nil && s.worker.Allow(allow.Model, allow.WholeModel) != nil {
			maskValues(outcome)
		}
		return outcome, err
	}
}

// act applies an edit for a try, and reports the outcome.
func (s *server) act(t *worker.Task, edit modeledit.Edit) error {
	// All targets share the model's files, and no other worker writes to them.
	t.DependsOn(func(u worker.Unapplied) bool { return u.Uses(api.ModelService + ".") })
	options := modeledit.Options{Check: t.Check, Begin: t.Begin, Announce: s.worker.Announce}
	outcome, err := s.editor.Apply(s.serviceCtx, edit, options)
	switch {
	case errors.Is(err, &api.Error{Code: api.CodeBadRequest}):
		return worker.Fail(api.ReasonInvalid, "%v", err)
	case errors.Is(err, &api.Error{Code: api.CodeConflict}):
		return worker.Fail(reasonRefused, "%v", err)
	case err != nil:
		return err
	}
	maskValues(outcome) // regardless of allow.model, because every viewer can read a run's report
	for key, value := range outcome.Changes {
		t.Record(key, value)
	}
	// In check mode most edits list no changes, to match salt-formula-reclass. But muster only reports a target as
	// changed if its try records a change, so add one.
	if outcome.Changed && len(outcome.Changes) == 0 {
		t.Record("Pending", outcome.Comment)
	}
	t.Say("%s", strings.Join(append([]string{outcome.Comment}, outcome.Warnings...), "; "))
	return nil
}

// decode parses a request's body: a JSON object with the action's parameters and an optional "check" key.
func decode[P any](spec action.Spec[P], body []byte) (p P, check bool, err error) {
	params, err := bus.Decode[action.Params](body)
	if err != nil {
		return p, false, errors.New("the request must be one JSON object")
	}
	valid := []string{"check"}
	for field := range reflect.TypeFor[P]().Fields() {
		key, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		valid = append(valid, key)
	}
	for _, key := range slices.Sorted(maps.Keys(params)) {
		if !slices.Contains(valid, key) {
			return p, false, api.Errorf(api.CodeBadRequest, "unknown key %.80q%s", key, suggest.Nearest(key, valid))
		}
	}
	if raw, given := params["check"]; given && json.Unmarshal(raw, &check) != nil {
		return p, false, errors.New("check: must be true or false")
	}
	p, err = spec.Decode(params)
	return p, check, err
}
