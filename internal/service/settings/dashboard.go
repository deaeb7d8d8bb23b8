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
		{
			key: "dashboard.listen", byDefault: "127.0.0.1:4280", set: text(&d.Listen),
			help: "The `host:port` of the dashboard in `muster-dashboard` and `muster up`. `muster up` also takes " +
				"`off`, and picks a free port if the default is taken.",
		},
		{
			key: "dashboard.password", set: text(&d.Password), isSecret: true,
			help: "The password that the dashboard asks for, with any user name. If it is not set, muster generates " +
				"one.",
		},
		{
			key: "dashboard.hosts", isList: true, set: func(value string) error {
				d.Hosts = action.SplitList(value)
				for _, host := range d.Hosts {
					if _, err := netip.ParseAddr(host); err != nil && strings.ContainsAny(host, ":/*") {
						return errors.New("must be names or addresses such as muster.dc1.example, " +
							"with no scheme, port or wildcard")
					}
				}
				return nil
			},
			help: "More names by which browsers may reach the dashboard. It always answers to `localhost`, loopback " +
				"addresses, the address that the browser connected to, and the name in `dashboard.listen`.",
		},
	}
}
