// Package edits offers each edit of a model twice: as an action for plans, and as a request.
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

// reasonRefused is why a target fails when the model's files do not allow its edit.
const reasonRefused = "edit_refused"

type server struct {
	// life ends with the service. An edit is a few small writes, so a try's deadline does not cut it short.
	life     context.Context //nolint:containedctx // see above
	worker   *worker.Worker
	editor   *modeledit.Editor
	requests map[string]bus.Handler
}

// Handle gives a worker the model actions, and returns the requests that do the same.
func Handle(ctx context.Context, w *worker.Worker, e *modeledit.Editor) map[string]bus.Handler {
	s := &server{life: ctx, worker: w, editor: e, requests: map[string]bus.Handler{}}
	offer(s, api.SubjectModelNodePresent, spec.NodePresent,
		func(p spec.NodePresentParams, target string) modeledit.Edit {
			p.Name = cmp.Or(p.Name, target)
			return modeledit.NodePresent(p)
		})
	offer(s, api.SubjectModelDynamicNodePresent, spec.DynamicNodePresent,
		func(p spec.DynamicNodePresentParams, target string) modeledit.Edit {
			p.Name = cmp.Or(p.Name, target)
			return modeledit.DynamicNodePresent(p)
		})
	offer(s, api.SubjectModelNodeAbsent, spec.NodeAbsent,
		func(p spec.NodeAbsentParams, target string) modeledit.Edit {
			p.Name = cmp.Or(p.Name, target)
			return modeledit.NodeAbsent(p)
		})
	offer(s, api.SubjectModelClusterMetaPresent, spec.ClusterMetaPresent,
		func(p spec.ClusterMetaPresentParams, target string) modeledit.Edit {
			p.Name = cmp.Or(p.Name, target)
			return modeledit.ClusterMetaPresent(p)
		})
	offer(s, api.SubjectModelClusterMetaAbsent, spec.ClusterMetaAbsent,
		func(p spec.ClusterMetaAbsentParams, target string) modeledit.Edit {
			p.Name = cmp.Or(p.Name, target)
			return modeledit.ClusterMetaAbsent(p)
		})
	offer(s, api.SubjectModelGenerate, spec.Generate,
		func(struct{}, string) modeledit.Edit { return modeledit.Generate() })
	return s.requests
}

// offer serves one edit. A request has no target.
func offer[P any](s *server, subject string, spec action.Spec[P], edit func(p P, target string) modeledit.Edit) {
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
			withhold(outcome)
		}
		return outcome, err
	}
}

func (s *server) act(t *worker.Task, edit modeledit.Edit) error {
	options := modeledit.Options{Check: t.Check, Begin: t.Begin, Announce: s.worker.Announce}
	outcome, err := s.editor.Apply(s.life, edit, options)
	switch {
	case errors.Is(err, &api.Error{Code: api.CodeBadRequest}):
		return worker.Fail(api.ReasonInvalid, "%v", err)
	case errors.Is(err, &api.Error{Code: api.CodeConflict}):
		return worker.Fail(reasonRefused, "%v", err)
	case err != nil:
		return err
	}
	withhold(outcome) // whatever is allowed, since any viewer reads a report
	for key, value := range outcome.Changes {
		t.Record(key, value)
	}
	if outcome.Changed && len(outcome.Changes) == 0 { // the formula's checks have none, but a report needs one
		t.Record("Pending", outcome.Comment)
	}
	t.Say("%s", strings.Join(append([]string{outcome.Comment}, outcome.Warnings...), "; "))
	return nil
}

// decode reads a request: an action's parameters, and check.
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
