package spec

import (
	"net/netip"
	"regexp"
	"strings"
	"time"

	"github.com/muster-fleet/muster/pkg/action"
)

// Wait waits for a TCP port to answer, or to stop answering.
var Wait = action.Spec[WaitParams]{
	Name: "port.wait", Service: service, Effect: action.Waits, Timeout: 6 * time.Minute,
	Defaults: WaitParams{State: "started", Sleep: action.Duration(time.Second), ConnectTimeout: action.Duration(5 * time.Second)},
}

// WaitParams are the parameters of port.wait.
type WaitParams struct {
	Port int `json:"port"`
	// Host defaults to the target's address, else its name.
	Host string `json:"host"`
	// State is started or stopped. Ansible's present and absent mean the same.
	State string `json:"state"`
	// SearchRegex must match what the port sends once connected. ^ and $ match at each line.
	SearchRegex string `json:"search_regex"`
	// Delay comes before the first attempt of each try, and counts towards the timeout. Sleep comes between attempts.
	Delay action.Duration `json:"delay"`
	Sleep action.Duration `json:"sleep"`
	// ConnectTimeout bounds an attempt to connect, and then the wait for what SearchRegex must match.
	ConnectTimeout action.Duration `json:"connect_timeout"`
}

// Validate checks the parameters, and leaves State as started or stopped.
func (p *WaitParams) Validate() error {
	if p.Port < 1 || p.Port > 65535 {
		return action.BadKey("port", "needs a number from 1 to 65535")
	}
	if host, ok := strings.CutPrefix(p.Host, "["); ok {
		p.Host = strings.TrimSuffix(host, "]")
	}
	if _, err := netip.ParseAddr(p.Host); err != nil && strings.ContainsAny(p.Host, ":/@ ") {
		return action.BadKey("host", "must be an IP address or a host name, with no port")
	}
	const least = action.Duration(10 * time.Millisecond)
	if p.Sleep < least {
		return action.BadKey("sleep", "must be at least 10ms")
	}
	if p.ConnectTimeout < least {
		return action.BadKey("connect_timeout", "must be at least 10ms")
	}
	switch strings.ToLower(p.State) {
	case "started", "present":
		p.State = "started"
	case "stopped", "absent":
		p.State = "stopped"
	case "drained":
		return action.BadKey("state", "drained can only be seen on the host itself, and muster looks from outside")
	default:
		return action.BadKey("state", "%q is neither started nor stopped", p.State)
	}
	if _, err := regexp.Compile(p.SearchRegex); err != nil {
		return action.BadKey("search_regex", "%v", err)
	}
	if p.SearchRegex != "" && p.State == "stopped" {
		return action.BadKey("search_regex", "a stopped port sends nothing to search")
	}
	return nil
}
