// Package saltbridge is the worker for Salt. It serves the salt.* actions and the Salt sources through salt-api, and
// publishes events when minions register or become reachable.
package saltbridge

import (
	"context"
	"net/http"

	"github.com/muster-fleet/muster/internal/backend/salt"
	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/salt-bridge/internal/bridge"
	"github.com/muster-fleet/muster/services/salt-bridge/spec"
)

// Config configures the service.
type Config struct {
	Worker worker.Config
	spec.Settings
	// HTTPClient, if set, replaces the default HTTP client. It cannot be combined with CAFile.
	HTTPClient *http.Client
}

// Serve reads the Salt settings from w.Settings and calls Run.
func Serve(ctx context.Context, w worker.Config) error {
	settings, err := action.ReadSettings[spec.Settings](w.Settings)
	if err != nil {
		return err
	}
	return Run(ctx, Config{Worker: w, Settings: settings})
}

// Run serves until ctx ends. It returns an error immediately if the configuration is invalid. It keeps running when
// Salt is down or returns errors.
func Run(ctx context.Context, cfg Config) error {
	w := worker.New(cfg.Worker, spec.Worker.Service)
	w.Conceal(cfg.Password)
	client, err := salt.New(salt.Config{
		URL: cfg.URL, Username: cfg.Username, Password: cfg.Password, EAuth: cfg.EAuth,
		CAFile: cfg.CAFile, HTTPClient: cfg.HTTPClient, OnToken: func(token string) { w.Conceal(token) },
	})
	if err != nil {
		return err
	}
	defer client.Close()
	bridge.Attach(w, client, bridge.Options{Classify: cfg.Classify})
	return w.Run(ctx)
}
