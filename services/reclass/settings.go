package reclass

import (
	"context"
	"errors"

	"github.com/muster-fleet/muster/internal/service/settings"
	"github.com/muster-fleet/muster/internal/wire/task"
	"github.com/muster-fleet/muster/pkg/worker"
)

// Serve is Run with the Config that the settings describe.
func Serve(ctx context.Context, s *settings.Settings, w worker.Config) error {
	if w.Backend != "" && w.Backend != task.DefaultBackend { // its requests have no `via`, so two would both answer
		return errors.New("a bus has one model, so the reclass service takes no backend, and its stages no via")
	}
	return Run(ctx, Config{Worker: w, Model: s.Model, Classify: s.Reclass.Classify})
}
