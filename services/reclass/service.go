// Package reclass is the worker for a reclass model. It answers requests for the model's values, and edits the model
// for plans and requests. It can also classify minions, which means adding them to the model when they ask.
package reclass

import (
	"context"
	"errors"
	"maps"

	"github.com/muster-fleet/muster/internal/model/modeledit"
	"github.com/muster-fleet/muster/internal/wire/task"
	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/reclass/internal/classify"
	"github.com/muster-fleet/muster/services/reclass/internal/edits"
	"github.com/muster-fleet/muster/services/reclass/internal/lookup"
	"github.com/muster-fleet/muster/services/reclass/spec"
)

// Config configures the service.
type Config struct {
	Worker worker.Config
	spec.Settings
}

// Serve reads the service's settings from w, and calls Run.
func Serve(ctx context.Context, w worker.Config) error {
	// Requests to this service do not name a backend, so a second worker would answer the same requests as the first.
	if w.Backend != "" && w.Backend != task.DefaultBackend {
		return errors.New("the reclass service cannot run as a named backend, because a bus has one model; " +
			"start it without a backend, and remove via from its stages")
	}
	settings, err := action.ReadSettings[spec.Settings](w.Settings)
	if err != nil {
		return err
	}
	return Run(ctx, Config{Worker: w, Settings: settings})
}

// Run serves until ctx ends. It fails at once if the model cannot be opened.
func Run(ctx context.Context, cfg Config) error {
	if cfg.Model == "" {
		return errors.New("the reclass service needs a model; set MUSTER_MODEL to its directory")
	}
	editor, err := modeledit.New(cfg.Model)
	if err != nil {
		return err
	}
	w := worker.New(cfg.Worker, spec.Worker.Service)
	requests := edits.Handle(ctx, w, editor)
	maps.Copy(requests, lookup.Handlers(cfg.Model, w.Allow))
	for subject, handle := range requests {
		w.Answer(subject, handle)
	}
	w.Doctor(func(context.Context) (string, error) { return lookup.Examine(cfg.Model) })
	if cfg.Classify {
		w.Watch(func(ctx context.Context) error { return classify.Serve(ctx, cfg.Worker.Conn, w, editor) })
	} else {
		w.Watch(func(ctx context.Context) error { return classify.SwitchOff(ctx, cfg.Worker.Conn, w) })
	}
	return w.Run(ctx)
}
