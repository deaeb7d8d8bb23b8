// Package standin plays reclass in rehearsals: the real worker on a copy of the model.
package standin

import (
	"cmp"
	"context"
	"errors"
	"os"
	"slices"

	"github.com/muster-fleet/muster/internal/service/simsite"
	"github.com/muster-fleet/muster/services/reclass/spec"

	"github.com/muster-fleet/muster/internal/model/modeledit"
	"github.com/muster-fleet/muster/pkg/plan"
	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/reclass"
)

// model is the real service. If the plan edits the model, it has a copy, in which later stages see those edits.
type model struct {
	simsite.Base
	site *simsite.Site
	copy string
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
	return model{site: s, copy: dir}, nil
}

func (m model) Serve(ctx context.Context, w worker.Config) error {
	w.OnTry = m.fault
	return reclass.Run(ctx, reclass.Config{
		Worker:   w,
		Settings: spec.Settings{Model: cmp.Or(m.copy, m.site.Model)},
	})
}

// fault fails a stage that is to fail. A host that is merely dead can still be written into the model.
func (m model) fault(t *worker.Task) error {
	if m.site.FailsInStage(t) {
		return worker.Fail("edit_refused", "the simulated model refuses the edit")
	}
	return nil
}

func (m model) Close() { _ = os.RemoveAll(m.copy) } // it is only a copy
