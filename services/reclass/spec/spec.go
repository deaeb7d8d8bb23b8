// Package spec declares the reclass worker: its reclass.* actions and its settings.
//
// # Reasons
//
// Each of the six edits fails as `edit_refused` if the model's files do not allow it, as when it would change other data
// through a YAML anchor. It fails as `invalid` if its parameters are at fault.
//
// # Events
//
// The service publishes each change under `muster.event.model`, without its values. It may lose an event if it is killed
// just after a write.
//
//   - `node.NAME` and `cluster_meta.NAME` have the `file`, and a `state` of `created`, `updated` or `deleted`.
//   - `classified.MINION` and `declassified.MINION` answer a minion's request. They have `result`, `comment`, `changed`,
//     `warnings`, and the request's `sequence`.
//   - `classification.minions` has `enabled`, and the sequence `after` which requests count. It is sent daily while
//     classification is on, and when classification is switched off.
package spec

import (
	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/api"
)

var service = action.Service{Name: api.ModelService, Noun: api.NounModel}

// Worker declares the reclass worker for the catalogue.
var Worker = action.Worker{
	Service: service,
	Summary: "the reclass model",
	Actions: []action.Action{
		NodePresent.Action(), DynamicNodePresent.Action(), NodeAbsent.Action(),
		ClusterMetaPresent.Action(), ClusterMetaAbsent.Action(), Generate.Action(),
	},
	Settings: action.SettingsOf[Settings](),
}

// Settings say where the model is, and whether minions may edit it.
type Settings struct {
	// Model is the model's directory. The muster command reads this setting too.
	Model string `setting:"model,required,path,site"`
	// Classify lets minions add themselves to the model, and remove themselves.
	Classify bool `setting:"reclass.classify"`
}
