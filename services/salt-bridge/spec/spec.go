// Package spec declares salt-bridge: the salt.* actions, the sources and the settings.
//
// # Reasons
//
// After a `timeout`, the message says whether the key was missing, the minion was silent or the job was still running.
// `unreachable` means that salt-api did not answer or refused the login: run `muster doctor`.
//
// # Events
//
// Each subject is `muster.event.minion.WHAT.<id>`, where WHAT is one of these:
//   - `registered`: the minion's key is accepted.
//   - `unregistered`: its accepted key was deleted or rejected.
//   - `reachable`: it answers a ping, for the first time or since it connected or fell silent.
//   - `unreachable`: it was reachable, and has missed a ping. Idle minions are not polled.
//   - `classify`: it sent `reclass/minion/classify`. The event's data, up to 64 KiB, is `node_data`.
//   - `declassify`: it sent `reclass/minion/declassify`, with no `name` but its own.
//
// The worker publishes `registered` and `reachable` for the existing minions when it starts, and checks both again after a
// break in Salt's event stream. It also lists the keys every minute, and reopens a stream that is silent for three.
//
// The last two events need `salt.classify`, and are lost if the minion sends them while the stream is down. Their `<id>` is
// the sender that the master names, never a name from the data.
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
	// URL is the address of salt-api, such as https://salt.example:8000. Redirects are not followed.
	URL string `setting:"salt.url,required,site"`
	// Username is the user that muster logs in as. It logs in again whenever its token is refused.
	Username string `setting:"salt.username,required,site"`
	// Password is the password of that user.
	Password string `setting:"salt.password,required,secret"`
	// EAuth is the master's external_auth backend. The default is pam.
	EAuth string `setting:"salt.eauth"`
	// CAFile is a file of PEM certificates to trust instead of the system's certificates.
	CAFile string `setting:"salt.ca_file,path"`
	// Classify publishes the reclass/minion/classify and declassify events that minions send. Read [whom classification
	// trusts](../model-edits.md#classifying-new-minions) before you turn it on.
	Classify bool `setting:"salt.classify"`
}
