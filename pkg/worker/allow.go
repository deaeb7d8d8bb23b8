package worker

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/muster-fleet/muster/internal/service/allow"
	"github.com/muster-fleet/muster/internal/text/brief"
	"github.com/muster-fleet/muster/internal/wire/task"
)

// Allow returns an error if the operator's allow lists ([Config.Allow]) forbid a name. For example, call Allow("images",
// url) before downloading an image. The worker already checks actions, sources, secrets and model values.
//
// A [Func] that returns the error, wrapped or not, fails the try at once, even under --check.
func (w *Worker) Allow(kind, name string) error {
	if w.cfg.Allow == nil {
		return nil
	}
	if err := w.cfg.Allow(kind, name); err != nil {
		return allow.Refusal("%s: %v", w.name(), err)
	}
	return nil
}

// checkPlan checks everything that a plan will ask of this worker, before the run starts. Otherwise a run could go on
// for an hour before its last stage was refused.
func (w *Worker) checkPlan(_ context.Context, question task.AllowQuestion) (any, error) {
	const shown = 3
	var refusals []string
	for _, kind := range slices.Sorted(maps.Keys(question)) {
		for _, name := range question[kind] {
			if err := w.Allow(kind, name); err != nil {
				refusals = append(refusals, err.Error())
			}
		}
	}
	if len(refusals) > 0 {
		return nil, allow.Refusal("%s", strings.Join(brief.List(refusals, shown), "\n"))
	}
	return struct{}{}, nil
}
