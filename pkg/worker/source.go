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

// Supply makes find answer for a source of targets, once for each run that names it, before that run starts.
// With Fail it says that the query is at fault; any other error means that the backend could not be asked.
// Either way the run is refused. The targets should come in an order that does not change from one call to the next.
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
		if _, isAnswer := errors.AsType[*answer](err); isAnswer {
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
