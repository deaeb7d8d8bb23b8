// Package spec declares the reclass worker: its reclass.* actions and its settings.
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
