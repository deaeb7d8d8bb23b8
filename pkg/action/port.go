package action

import (
	"net/netip"
	"regexp"
	"strings"
	"time"
)

// PortWait waits for a TCP port to answer, or to stop answering.
var PortWait = Spec[PortWaitParams]{
	Name: "port.wait", Service: portProber, Effect: Waits, Timeout: 6 * time.Minute,
	Defaults: PortWaitParams{State: "started", Sleep: Duration(time.Second), ConnectTimeout: Duration(5 * time.Second)},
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
	// Delay comes before the first attempt of each try, and counts towards the timeout. Sleep comes between attempts.
	Delay Duration `json:"delay"`
	Sleep Duration `json:"sleep"`
	// ConnectTimeout bounds an attempt to connect, and then the wait for what SearchRegex must match.
	ConnectTimeout Duration `json:"connect_timeout"`
}

// Validate checks the parameters, and leaves State as started or stopped.
func (p *PortWaitParams) Validate() error {
	if p.Port < 1 || p.Port > 65535 {
		return badKey("port", "needs a number from 1 to 65535")
	}
	if host, ok := strings.CutPrefix(p.Host, "["); ok {
		p.Host = strings.TrimSuffix(host, "]")
	}
	if _, err := netip.ParseAddr(p.Host); err != nil && strings.ContainsAny(p.Host, ":/@ ") {
		return badKey("host", "must be an IP address or a host name, with no port")
	}
	const least = Duration(10 * time.Millisecond)
	if p.Sleep < least {
		return badKey("sleep", "must be at least 10ms")
	}
	if p.ConnectTimeout < least {
		return badKey("connect_timeout", "must be at least 10ms")
	}
	switch strings.ToLower(p.State) {
	case "started", "present":
		p.State = "started"
	case "stopped", "absent":
		p.State = "stopped"
	case "drained":
		return badKey("state", "drained can only be seen on the host itself, and muster looks from outside")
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
