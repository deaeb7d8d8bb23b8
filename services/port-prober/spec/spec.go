// Package spec declares port-prober: the action port.wait.
package spec

import (
	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/api"
)

var service = action.Service{Name: "port-prober", Noun: api.NounPort}

// Worker declares port-prober to the catalog of workers.
var Worker = action.Worker{
	Service: service,
	Summary: "TCP ports",
	Actions: []action.Action{Wait.Action()},
}
