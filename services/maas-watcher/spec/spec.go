// Package spec declares maas-watcher: the maas.* actions, the maas source and the settings.
//
// # Reasons
//
// `mismatch` means that the machine is not the one that the plan means, or differs from the plan, or that MAAS accepted a
// write and does not show it. `timeout` and `unreachable` are decided by a last, fresh read of the machine. An outage of
// MAAS before that read fails no target.
//
// # Events
//
// `muster.event.machine.status.<name>` is published for every machine when the worker starts, and at each change.
//
//   - `state` is the machine's status, and `message` is MAAS's message. `address` is set for a Deployed machine.
//   - `previous` is the state that this worker published last. A status that passed between two reads does not appear.
//   - A machine that MAAS no longer lists has the state `Absent`. The worker notices that at its next full listing: when it
//     starts, after an outage, or after `maas.list_interval`.
//   - `<name>` is MAAS's full name. Once a plan has used another name for the machine, the event is also published under
//     that name, with MAAS's name in `same_as`. `muster hosts` then shows the plan's name.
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
	// URL is the address of the region controller, such as http://maas.example:5240/MAAS. Redirects are not followed.
	URL string `setting:"maas.url,required,site"`
	// APIKey is the key that `maas apikey --username NAME` prints. Enlisting, commissioning and configuring need an
	// administrator's key.
	APIKey string `setting:"maas.api_key,required,secret,site"`
	// CAFile is a PEM file with the certificate authorities to trust instead of the system's.
	CAFile string `setting:"maas.ca_file,path"`
	// EventsInterval is the time between queries for new events. The default is 3s. Every 30s, the last two minutes are
	// read again, because events can appear out of order.
	EventsInterval time.Duration `setting:"maas.events_interval" min:"100ms"`
	// ReconcileInterval is the time between checks of the machines that runs wait for. The check finds changes that left no
	// event. The default is 30s. MAAS before 3.3 refuses this check, which the worker logs. A machine that has not been
	// read for ten intervals is read in any case.
	ReconcileInterval time.Duration `setting:"maas.reconcile_interval" min:"1s"`
	// ListInterval is the time between listings of all machines. The default is 15m. Only a listing shows a machine that
	// was deleted, or added as New.
	ListInterval time.Duration `setting:"maas.list_interval" min:"1s"`
}
