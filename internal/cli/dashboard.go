package cli

import (
	"errors"
	"fmt"
	"syscall"

	"github.com/muster-fleet/muster/internal/access"
	"github.com/muster-fleet/muster/internal/local"
	"github.com/muster-fleet/muster/services/dashboard"
)

// noDashboard is the address that asks for none.
const noDashboard = "off"

// openDashboard opens the port. Without an address it takes the usual one or, beside another `muster up`, a free one.
// keepIn is as for dashboard.Listen.
func (a *app) openDashboard(address, keepIn string) (*dashboard.Port, error) {
	if address == "" {
		if port, err := a.openDashboard(dashboard.DefaultAddress, keepIn); !errors.Is(err, syscall.EADDRINUSE) {
			return port, err
		}
		address = "127.0.0.1:0"
	}
	port, err := dashboard.Listen(a.settings, address, keepIn)
	if errors.Is(err, syscall.EADDRINUSE) {
		return nil, fmt.Errorf("%w; choose another with --http, where port 0 picks a free one", err)
	}
	return port, err
}

func dashboardService(port *dashboard.Port) local.Service {
	return local.Service{User: access.Dashboard, Run: port.Serve}
}

// sayWhere prints the dashboard's address. Under systemd the output goes to the journal, which must not hold a password.
func (a *app) sayWhere(port *dashboard.Port) {
	where := port.OwnersURL()
	if a.Getenv("JOURNAL_STREAM") != "" && !a.screen.IsTerminal() {
		where = port.Directions()
	}
	a.screen.Say("The dashboard is at %s", where)
}
