// Package spec declares salt-bridge: the salt.* actions, the sources and the settings.
package spec

import (
	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/api"
)

var service = action.Service{Name: "salt-bridge", Noun: api.NounMinion}

// Worker declares salt-bridge to the catalog of workers.
var Worker = action.Worker{
	Service: service,
	Summary: "Salt",
	Actions: []action.Action{
		Registered.Action(), Reachable.Action(), Refresh.Action(), State.Action(), Highstate.Action(),
		Call.Action(), Reboot.Action(), KeyAbsent.Action(),
	},
	Sources:  []action.Source{Source.Source(), ControlSource.Source()},
	Settings: action.SettingsOf[Settings](),
}

// Settings say how to reach salt-api.
type Settings struct {
	// URL is the address of salt-api, such as https://salt.example:8000.
	URL      string `setting:"salt.url,required,site"`
	Username string `setting:"salt.username,required,site"`
	Password string `setting:"salt.password,required,secret"`
	// EAuth is the master's external_auth backend. The default is pam.
	EAuth string `setting:"salt.eauth"`
	// CAFile is a file of PEM certificates to trust instead of the system's certificates.
	CAFile string `setting:"salt.ca_file,path"`
	// Classify publishes the reclass/minion/classify and declassify events that minions send.
	Classify bool `setting:"salt.classify"`
}
