package settings

import (
	"errors"
	"net/netip"
	"strings"

	"github.com/muster-fleet/muster/pkg/action"
)

// Dashboard holds the dashboard's address and password.
type Dashboard struct {
	Listen, Password string
	// Hosts are extra host names that browsers may use to reach the dashboard.
	Hosts []string
}

func (d *Dashboard) settings() []setting {
	return []setting{
		{key: "dashboard.listen", set: text(&d.Listen)},
		{key: "dashboard.password", set: text(&d.Password), isSecret: true},
		{key: "dashboard.hosts", isList: true, set: func(value string) error {
			d.Hosts = action.SplitList(value)
			for _, host := range d.Hosts {
				if _, err := netip.ParseAddr(host); err != nil && strings.ContainsAny(host, ":/*") {
					return errors.New("must be names or addresses such as muster.dc1.example, with no scheme, port or wildcard")
				}
			}
			return nil
		}},
	}
}
