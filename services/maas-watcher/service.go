// Package maaswatcher serves the maas.* actions and the maas source, and publishes the status of every machine that
// MAAS has. It never deletes a machine, and only maas.release changes one that is Deployed.
package maaswatcher

import (
	"context"
	"net/http"
	"strings"
	"time"

	"github.com/muster-fleet/muster/internal/backend/maas"
	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/maas-watcher/internal/fleet"
	"github.com/muster-fleet/muster/services/maas-watcher/internal/machine"
)

// interval is how often a waiting try looks at what is known, which asks nothing of MAAS. A change wakes it at once.
const interval = 15 * time.Second

// Config configures the service.
type Config struct {
	Worker worker.Config
	// URL is the region's, such as http://maas.example:5240/MAAS.
	URL string
	// APIKey is consumer_key:token_key:token_secret. Enlisting and commissioning need an administrator's.
	APIKey string
	// CAFile, if set, holds the authorities that MAAS's certificate is checked against, in PEM.
	CAFile string
	// HTTPClient, if set, replaces the network. CAFile must then be empty.
	HTTPClient *http.Client

	// EventsInterval paces the query for new events. The default is 3s.
	EventsInterval time.Duration
	// ReconcileInterval paces the search for changes that left no event, among the machines that runs wait for.
	// The default is 30s.
	ReconcileInterval time.Duration
	// ListInterval paces the list of the whole fleet. The default is 15m.
	ListInterval time.Duration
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
	w := worker.New(cfg.Worker, action.MAASWait.Service)
	for part := range strings.SplitSeq(cfg.APIKey, ":") { // requests carry them apart
		w.Conceal(part)
	}
	machines := fleet.New(client, w, fleet.Pace{
		Events: cfg.EventsInterval, Reconcile: cfg.ReconcileInterval, List: cfg.ListInterval,
	})
	w.Watch(machines.Watch)
	w.Doctor(client.Describe)
	actions := machine.NewActions(client, machines, w)
	worker.Handle(w, action.MAASEnlist, interval, actions.Enlist)
	worker.Handle(w, action.MAASWait, interval, actions.Wait)
	worker.Handle(w, action.MAASConfigure, interval, actions.Configure)
	worker.Handle(w, action.MAASDeploy, interval, actions.Deploy)
	worker.Handle(w, action.MAASRelease, interval, actions.Release)
	worker.Supply(w, action.MAASMachines, actions.Find)
	return w.Run(ctx)
}
