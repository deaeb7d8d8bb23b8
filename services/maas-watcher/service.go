// Package maaswatcher serves the maas.* actions and the maas source, and publishes the status of every machine in MAAS.
// It never deletes a machine. Only maas.release changes a machine that is Deployed.
package maaswatcher

import (
	"context"
	"net/http"
	"strings"
	"time"

	"github.com/muster-fleet/muster/internal/backend/maas"
	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/maas-watcher/internal/actions"
	"github.com/muster-fleet/muster/services/maas-watcher/internal/machines"
	"github.com/muster-fleet/muster/services/maas-watcher/spec"
)

// lookInterval is how often a waiting try checks the cached record of its machine. A check of the cache sends no
// request to MAAS. A change of status wakes the try at once.
const lookInterval = 15 * time.Second

// Config configures the service.
type Config struct {
	Worker worker.Config
	spec.Settings
	// HTTPClient, if set, is used instead of the default client. CAFile must then be empty.
	HTTPClient *http.Client
}

// Serve reads the MAAS settings from w, and calls Run.
func Serve(ctx context.Context, w worker.Config) error {
	settings, err := action.ReadSettings[spec.Settings](w.Settings)
	if err != nil {
		return err
	}
	return Run(ctx, Config{Worker: w, Settings: settings})
}

// Run serves until ctx ends. It returns an error only for invalid settings. If MAAS does not respond, Run keeps
// retrying.
func Run(ctx context.Context, cfg Config) error {
	client, err := maas.NewClient(maas.Config{
		URL: cfg.URL, APIKey: cfg.APIKey, CAFile: cfg.CAFile, HTTPClient: cfg.HTTPClient,
	})
	if err != nil {
		return err
	}
	if cfg.HTTPClient == nil {
		defer client.Close()
	}
	w := worker.New(cfg.Worker, spec.Worker.Service)
	for part := range strings.SplitSeq(cfg.APIKey, ":") { // requests contain each part of the key separately
		w.Conceal(part)
	}
	tracker := machines.NewTracker(client, w, machines.Intervals{
		Events: cfg.EventsInterval, Reconcile: cfg.ReconcileInterval, List: cfg.ListInterval,
	})
	w.Watch(tracker.Watch)
	w.Doctor(client.Describe)
	handlers := actions.New(client, tracker, w)
	worker.Handle(w, spec.Enlist, lookInterval, handlers.Enlist)
	worker.Handle(w, spec.Wait, lookInterval, handlers.Wait)
	worker.Handle(w, spec.Configure, lookInterval, handlers.Configure)
	worker.Handle(w, spec.Deploy, lookInterval, handlers.Deploy)
	worker.Handle(w, spec.Release, lookInterval, handlers.Release)
	worker.Supply(w, spec.Source, handlers.Find)
	return w.Run(ctx)
}
