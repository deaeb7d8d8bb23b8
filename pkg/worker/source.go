package worker

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/muster-fleet/muster/internal/process/panics"
	"github.com/muster-fleet/muster/internal/service/allow"
	"github.com/muster-fleet/muster/internal/wire/blob"
	"github.com/muster-fleet/muster/internal/wire/task"
	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/api"
)

// Supply registers find as a source of targets, so that a plan can take its targets from the backend. find is called
// before each run that names the source, and has a little under two minutes. It should return the targets in a stable
// order.
//
// If the query is wrong, find returns an error from [Fail]. Any other error means that the backend could not be asked.
// In both cases the run does not start.
func Supply[Q any](w *Worker, spec action.SourceSpec[Q], find func(ctx context.Context, query Q) ([]api.Found, error)) {
	subject := task.SourceSubject(w.service.Name, w.cfg.Backend, spec.Name)
	w.Answer(subject, func(ctx context.Context, body []byte) (any, error) {
		if err := w.Allow(allow.Actions, allow.SourcePrefix+spec.Name); err != nil {
			return nil, err
		}
		query, err := spec.Decode(body)
		if err != nil {
			return nil, api.Errorf(api.CodeBadPlan, "%v", err)
		}
		asking, cancel := context.WithTimeout(ctx, task.SourceTimeout-5*time.Second)
		defer cancel()
		found, err := find(asking, query)
		if panics.Is(err) {
			return nil, err
		}
		if _, isBadQuery := errors.AsType[*statusError](err); isBadQuery {
			return nil, api.Errorf(api.CodeBadPlan, "%s", w.scrub().message(err.Error()))
		}
		if err != nil {
			return nil, api.Errorf(api.CodeBackend, "%s", w.scrub().message(err.Error()))
		}
		data, err := json.Marshal(found)
		if err != nil {
			return nil, err
		}
		return blob.Outline(ctx, w.js, data)
	})
}
