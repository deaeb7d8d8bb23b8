package action

import (
	"time"

	"github.com/muster-fleet/muster/pkg/api"
)

// EventWait waits until anyone publishes muster.event.custom.<event>.<target>.
// It needs no worker: the coordinator serves it.
var EventWait = Spec[EventWaitParams]{Name: "event.wait", Effect: Waits, Timeout: time.Hour, Outputs: []string{AnyOutput}}

// EventWaitParams are the parameters of event.wait.
type EventWaitParams struct {
	// Event is the <event> in the subject, such as burn-in.
	Event string `json:"event"`
}

// Validate checks the parameters.
func (p *EventWaitParams) Validate() error {
	if err := api.CheckToken(p.Event); err != nil {
		return BadKey("event", "%v", err)
	}
	return nil
}
