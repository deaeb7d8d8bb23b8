// Package maaswatcher serves maas.enlist, maas.wait and maas.deploy, and publishes the status of every machine that
// MAAS has. It never changes a Deployed machine, and never deletes one.
package maaswatcher

import (
	"context"
	"net/http"
	"time"

	"github.com/muster-fleet/muster/internal/maas"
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
	machines := fleet.New(client, w)
	w.Watch(machines.Watch)
	actions := machine.NewActions(client, machines, w)
	worker.Handle(w, action.MAASEnlist, interval, actions.Enlist)
	worker.Handle(w, action.MAASWait, interval, actions.Wait)
	worker.Handle(w, action.MAASDeploy, interval, actions.Deploy)
	return w.Run(ctx)
}
