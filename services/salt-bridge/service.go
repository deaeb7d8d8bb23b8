// Package saltbridge serves the salt.* actions and sources through salt-api, and publishes what the master sees of
// its minions.
package saltbridge

import (
	"context"
	"net/http"

	"github.com/muster-fleet/muster/pkg/action"

	"github.com/muster-fleet/muster/internal/backend/salt"
	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/salt-bridge/internal/bridge"
	"github.com/muster-fleet/muster/services/salt-bridge/spec"
)

// Config configures the service.
type Config struct {
	Worker worker.Config
	spec.Settings
	// HTTPClient, if set, replaces the default one. It cannot be combined with CAFile.
	HTTPClient *http.Client
}

// Serve is Run with the settings that w holds.
func Serve(ctx context.Context, w worker.Config) error {
	settings, err := action.ReadSettings[spec.Settings](w.Settings)
	if err != nil {
		return err
	}
	return Run(ctx, Config{Worker: w, Settings: settings})
}

// Run serves until ctx ends. It returns at once if the configuration is unusable, but outlasts any fault of Salt's.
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
