package cli

import (
	"errors"
	"fmt"
	"os"
	"syscall"

	"github.com/muster-fleet/muster/internal/app/embedded"
	"github.com/muster-fleet/muster/internal/natsserver/access"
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

func dashboardService(port *dashboard.Port) embedded.Service {
	return embedded.Service{User: access.Dashboard, Run: port.Serve}
}

// sayWhere prints the dashboard's address, with its password unless other users of the machine could read that.
func (a *app) sayWhere(port *dashboard.Port) {
	where := port.Directions()
	if !port.KeepsPassword() || a.makeOutputPrivate() {
		where = port.LoginURL()
	}
	a.screen.Say("The dashboard is at %s", where)
}

// makeOutputPrivate tells whether standard error may hold a password. The journal may not. A log file may, once only
// its owner can read it.
func (a *app) makeOutputPrivate() bool {
	if file, ok := a.Err.(*os.File); ok {
		if info, err := file.Stat(); err == nil && info.Mode().IsRegular() {
			return file.Chmod(info.Mode()&^0o077) == nil
		}
	}
	return a.screen.IsTerminal() || a.Getenv("JOURNAL_STREAM") == ""
}
