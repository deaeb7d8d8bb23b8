// Package saltbridge serves the salt.* actions and sources through salt-api, and publishes what the master sees of
// its minions.
package saltbridge

import (
	"context"
	"net/http"

	"github.com/muster-fleet/muster/internal/backend/salt"
	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/salt-bridge/internal/bridge"
)

// Config configures the service.
type Config struct {
	Worker worker.Config
	// URL is salt-api's, such as https://salt.example:8000.
	URL, Username, Password string
	// EAuth is the master's external_auth backend. The default is pam.
	EAuth string
	// CAFile holds the PEM certificates to trust in place of the system's.
	CAFile string
	// HTTPClient, if set, replaces the default one. It cannot be combined with CAFile.
	HTTPClient *http.Client
	// Classify publishes the reclass/minion/classify and declassify events that minions send.
	Classify bool
}

// Run serves until ctx ends. It returns at once if the configuration is unusable, but outlasts any fault of Salt's.
func Run(ctx context.Context, cfg Config) error {
	w := worker.New(cfg.Worker, action.SaltState.Service)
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
