// Package standin provides the reclass service for rehearsals. It runs the real worker, on a temporary copy of the
// model if the plan edits the model.
package standin

import (
	"cmp"
	"context"
	"errors"
	"os"
	"slices"

	"github.com/muster-fleet/muster/internal/model/modeledit"
	"github.com/muster-fleet/muster/internal/service/simsite"
	"github.com/muster-fleet/muster/pkg/plan"
	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/reclass"
	"github.com/muster-fleet/muster/services/reclass/spec"
)

// model runs the real service. Edits go to the copy, so later stages see them and the real model does not change.
type model struct {
	simsite.Base
	site    *simsite.Site
	copyDir string // empty if the plan does not edit the model
}

// New starts the stand-in.
func New(s *simsite.Site) (simsite.StandIn, error) {
	edits := slices.ContainsFunc(s.Plan.Stages, func(stage plan.Stage) bool {
		return s.Plan.Actions[stage.Action].Service == spec.Worker.Service
	})
	if !edits || s.Model == "" {
		return model{site: s}, nil
	}
	dir, err := os.MkdirTemp("", "muster-model-")
	if err != nil {
		return nil, err
	}
	if err := modeledit.Copy(s.Model, dir); err != nil {
		return nil, errors.Join(err, os.RemoveAll(dir))
	}
	return model{site: s, copyDir: dir}, nil
}

func (m model) Serve(ctx context.Context, w worker.Config) error {
	w.OnTry = m.injectFailure
	return reclass.Run(ctx, reclass.Config{
		Worker:   w,
		Settings: spec.Settings{Model: cmp.Or(m.copyDir, m.site.Model)},
	})
}

// injectFailure fails a try if the rehearsal is set to fail its target in this stage. A host that is only set to be
// dead does not fail, because a dead host can still be written into the model.
func (m model) injectFailure(t *worker.Task) error {
	if m.site.FailsInStage(t) {
		return worker.Fail("edit_refused", "the simulated model refuses the edit")
	}
	return nil
}

func (m model) Close() { _ = os.RemoveAll(m.copyDir) } // a leftover temporary copy does no harm

func (model) Untested() []string {
	return []string{"The model: edits went to a copy, so the real files may not be writable."}
}
