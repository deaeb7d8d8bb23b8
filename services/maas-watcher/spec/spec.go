// Package spec declares maas-watcher: the maas.* actions, the maas source and the settings.
package spec

import (
	"time"

	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/api"
)

var service = action.Service{Name: "maas-watcher", Noun: api.NounMachine}

// Worker declares the service's actions, source and settings.
var Worker = action.Worker{
	Service: service,
	Summary: "MAAS",
	Actions: []action.Action{
		Enlist.Action(), Wait.Action(), Configure.Action(), Deploy.Action(), Release.Action(),
	},
	Sources:  []action.Source{Source.Source()},
	Settings: action.SettingsOf[Settings](),
}

// Settings say how to reach a MAAS, and how often to poll it.
type Settings struct {
	// URL is the address of the region controller, such as http://maas.example:5240/MAAS.
	URL string `setting:"maas.url,required,site"`
	// APIKey is consumer_key:token_key:token_secret. Enlisting and commissioning need an administrator's key.
	APIKey string `setting:"maas.api_key,required,secret,site"`
	// CAFile is a PEM file with the certificate authorities to trust instead of the system's.
	CAFile string `setting:"maas.ca_file,path"`
	// EventsInterval is the time between queries for new events. The default is 3s.
	EventsInterval time.Duration `setting:"maas.events_interval" min:"100ms"`
	// ReconcileInterval is the time between checks of the machines that runs wait for. The check finds changes that left
	// no event. The default is 30s.
	ReconcileInterval time.Duration `setting:"maas.reconcile_interval" min:"1s"`
	// ListInterval is the time between listings of all machines. The default is 15m.
	ListInterval time.Duration `setting:"maas.list_interval" min:"1s"`
}
