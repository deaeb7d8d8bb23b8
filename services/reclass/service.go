// Package reclass keeps a reclass model: it answers questions about it, edits it for plans and requests, and can
// classify the minions that ask.
package reclass

import (
	"context"
	"errors"
	"maps"

	"github.com/muster-fleet/muster/internal/model/modeledit"
	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/reclass/internal/classify"
	"github.com/muster-fleet/muster/services/reclass/internal/edits"
	"github.com/muster-fleet/muster/services/reclass/internal/lookup"
)

// Config configures the service.
type Config struct {
	Worker worker.Config
	// Model is the model's directory. Each answer reflects the edits made before the request, whoever made them.
	Model string
	// Classify lets minions add themselves to the model, and take themselves out.
	Classify bool
	// Fault, if set, is asked before each edit of a plan, and what it returns is the outcome. It is for rehearsals.
	Fault func(*worker.Task) error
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
	w := worker.New(cfg.Worker, action.ReclassGenerate.Service)
	requests := edits.Handle(ctx, w, editor, cfg.Fault)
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
