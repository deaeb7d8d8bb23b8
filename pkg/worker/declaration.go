package worker

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/muster-fleet/muster/internal/wire/task"
)

// checkDeclaration returns an error if the worker does not serve what it has declared. Without this check, a missing
// action would be noticed only in the middle of a run, after earlier stages had made their changes.
func (w *Worker) checkDeclaration() error {
	declared := w.cfg.Declaration
	if declared == nil {
		return nil
	}
	if w.service != declared.Service {
		return fmt.Errorf("worker.New was given the service %+v, but the declaration has %+v", w.service, declared.Service)
	}
	var errs []error
	for _, a := range declared.Actions {
		if _, handled := w.handlers[a.Name]; !handled {
			errs = append(errs, fmt.Errorf("the action %s is declared, but worker.Handle was not called for it", a.Name))
		}
	}
	for _, source := range declared.Sources {
		if w.requests[task.SourceSubject(w.service.Name, w.cfg.Backend, source.Name)] == nil {
			errs = append(errs, fmt.Errorf("the source %s is declared, but worker.Supply was not called for it", source.Name))
		}
	}
	return errors.Join(errs...)
}

// secretSettings returns the values of the settings that the declaration marks as secret.
func (cfg Config) secretSettings() (values []string) {
	if cfg.Declaration == nil {
		return nil
	}
	for _, setting := range cfg.Declaration.Settings {
		if value := cfg.Settings[setting.Key]; setting.Secret && value != "" {
			values = append(values, value)
		}
	}
	return values
}

// callServe calls serve, and masks the secret settings in its error. The Worker's own masking is not enough, because
// serve may fail before it has created a Worker.
func callServe(ctx context.Context, serve Serve, cfg Config) error {
	err := serve(ctx, cfg)
	for _, secret := range cfg.secretSettings() {
		if err != nil && strings.Contains(err.Error(), secret) {
			err = errors.New(strings.ReplaceAll(err.Error(), secret, mask))
		}
	}
	return err
}
