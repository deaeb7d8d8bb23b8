// Package maaswatcher serves the maas.* actions and the maas source, and publishes the status of every machine that
// MAAS has. It never deletes a machine, and only maas.release changes one that is Deployed.
package maaswatcher

import (
	"context"
	"net/http"
	"strings"
	"time"

	"github.com/muster-fleet/muster/pkg/action"

	"github.com/muster-fleet/muster/internal/backend/maas"
	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/maas-watcher/internal/fleet"
	"github.com/muster-fleet/muster/services/maas-watcher/internal/machine"
	"github.com/muster-fleet/muster/services/maas-watcher/spec"
)

// interval is how often a waiting try looks at what is known, which asks nothing of MAAS. A change wakes it at once.
const interval = 15 * time.Second

// Config configures the service.
type Config struct {
	Worker worker.Config
	spec.Settings
	// HTTPClient, if set, replaces the network. CAFile must then be empty.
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

// Run serves until ctx ends. It returns an error only for settings that cannot be right: a MAAS that does not answer
// is asked again.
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
	for part := range strings.SplitSeq(cfg.APIKey, ":") { // requests carry them apart
		w.Conceal(part)
	}
	machines := fleet.New(client, w, fleet.Pace{
		Events: cfg.EventsInterval, Reconcile: cfg.ReconcileInterval, List: cfg.ListInterval,
	})
	w.Watch(machines.Watch)
	w.Doctor(client.Describe)
	actions := machine.NewActions(client, machines, w)
	worker.Handle(w, spec.Enlist, interval, actions.Enlist)
	worker.Handle(w, spec.Wait, interval, actions.Wait)
	worker.Handle(w, spec.Configure, interval, actions.Configure)
	worker.Handle(w, spec.Deploy, interval, actions.Deploy)
	worker.Handle(w, spec.Release, interval, actions.Release)
	worker.Supply(w, spec.Source, actions.Find)
	return w.Run(ctx)
}
