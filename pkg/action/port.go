package action

import (
	"regexp"
	"strings"
	"time"
)

// PortWait waits for a TCP port to answer, or to stop answering.
var PortWait = Spec[PortWaitParams]{
	Name: "port.wait", Service: portProber, Effect: Waits, Timeout: 6 * time.Minute,
	Defaults: PortWaitParams{State: "started"},
}

// PortWaitParams are the parameters of port.wait.
type PortWaitParams struct {
	Port int `json:"port"`
	// Host defaults to the target's address, else its name.
	Host string `json:"host"`
	// State is started or stopped. Ansible's present and absent mean the same.
	State string `json:"state"`
	// SearchRegex must match what the port sends once connected. ^ and $ match at each line.
	SearchRegex string `json:"search_regex"`
}

// Validate checks the parameters, and leaves State as started or stopped.
func (p *PortWaitParams) Validate() error {
	if p.Port < 1 || p.Port > 65535 {
		return badKey("port", "needs a number from 1 to 65535")
	}
	switch strings.ToLower(p.State) {
	case "started", "present":
		p.State = "started"
	case "stopped", "absent":
		p.State = "stopped"
	default:
		return badKey("state", "%q is neither started nor stopped", p.State)
	}
	if _, err := regexp.Compile(p.SearchRegex); err != nil {
		return badKey("search_regex", "%v", err)
	}
	if p.SearchRegex != "" && p.State == "stopped" {
		return badKey("search_regex", "a stopped port sends nothing to search")
	}
	return nil
}
