package rehearsal

import (
	"cmp"
	"context"
	"errors"
	"os"
	"slices"

	"github.com/muster-fleet/muster/internal/app/embedded"
	"github.com/muster-fleet/muster/internal/model/modeledit"
	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/plan"
	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/reclass"
)

// model is the real service. If the plan edits the model, it has a copy, in which later stages see those edits.
type model struct {
	inert
	site *Site
	copy string
}

func (s *Site) startModel() (backend, error) {
	edits := slices.ContainsFunc(s.Plan.Stages, func(stage plan.Stage) bool {
		a, _ := action.Find(stage.Action)
		return a.Service.Name == embedded.Model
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

func (m model) serve(ctx context.Context, w worker.Config) error {
	return reclass.Run(ctx, reclass.Config{Worker: w, Model: cmp.Or(m.copy, m.site.Model), Fault: m.fault})
}

// fault fails a stage that is to fail. A host that is merely dead can still be written into the model.
func (m model) fault(t *worker.Task) error {
	if slices.ContainsFunc(m.site.Faults, func(f Fault) bool { return f.Stage != "" && f.due(t.Target, t.Stage, t.Try) }) {
		return worker.Fail("edit_refused", "the simulated model refuses the edit")
	}
	return nil
}

func (m model) close() { _ = os.RemoveAll(m.copy) } // it is only a copy
