package spec

import (
	"net/netip"
	"regexp"
	"strings"
	"time"

	"github.com/muster-fleet/muster/pkg/action"
)

// minInterval is the least that a plan may give as a pause, or as the timeout of one attempt.
const minInterval = action.Duration(10 * time.Millisecond)

// Wait waits until a TCP port accepts connections, or until it stops accepting them. The connection comes from the
// machine on which port-prober runs. A failure says whether the last attempt was refused, timed out, had no route, or
// found no such name.
var Wait = action.Spec[WaitParams]{
	Name: "port.wait", Service: service, Effect: action.Waits, Timeout: 6 * time.Minute,
	Defaults: WaitParams{
		State: "started", Sleep: action.Duration(time.Second), ConnectTimeout: action.Duration(5 * time.Second),
	},
}

// WaitParams are the parameters of port.wait.
type WaitParams struct {
	// Port is the TCP port, from 1 to 65535. It is required.
	Port int `json:"port"`
	// Host is the name or IP address to connect to. The default is the target's address, or the target's name if it has no
	// address. An IPv6 address needs no brackets.
	Host string `json:"host"`
	// State is "started" to wait for an open port, or "stopped" to wait for a closed port. Ansible's "present" and
	// "absent" are accepted as synonyms. A port counts as stopped if it refuses, times out or has no route, but not if the
	// host's name does not resolve.
	State string `json:"state"`
	// SearchRegex is an RE2 expression that must match within the first 64 KiB that the port sends. ^ and $ match at each
	// line.
	SearchRegex string `json:"search_regex"`
	// Delay is the wait before the first connection attempt of each try. It counts towards the timeout.
	Delay action.Duration `json:"delay"`
	// Sleep is the wait between connection attempts.
	Sleep action.Duration `json:"sleep"`
	// ConnectTimeout limits each connection attempt. It separately limits the wait for data that matches SearchRegex.
	ConnectTimeout action.Duration `json:"connect_timeout"`
}

// Validate checks the parameters, and normalizes State to started or stopped.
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
	if p.Sleep < minInterval {
		return action.BadKey("sleep", "must be at least 10ms")
	}
	if p.ConnectTimeout < minInterval {
		return action.BadKey("connect_timeout", "must be at least 10ms")
	}
	switch strings.ToLower(p.State) {
	case "started", "present":
		p.State = "started"
	case "stopped", "absent":
		p.State = "stopped"
	case "drained":
		return action.BadKey("state", "drained is not supported, because muster cannot see a host's connections; use stopped")
	default:
		return action.BadKey("state", "%q is neither started nor stopped", p.State)
	}
	if p.SearchRegex != "" {
		if _, err := regexp.Compile(p.SearchRegex); err != nil {
			return action.BadKey("search_regex", "%v", err)
		}
	}
	if p.SearchRegex != "" && p.State == "stopped" {
		return action.BadKey("search_regex", "cannot be combined with state: stopped, because a closed port sends no data")
	}
	return nil
}
