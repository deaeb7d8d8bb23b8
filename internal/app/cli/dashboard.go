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

// noDashboard is the value of --http that turns the dashboard off.
const noDashboard = "off"

// openDashboard opens the dashboard's port. An empty address means the default port or, if that is in use, any free port.
// A generated password is stored in passwordDir, unless that is empty.
func (a *app) openDashboard(address, passwordDir string) (*dashboard.Port, error) {
	if address == "" {
		if port, err := a.openDashboard(dashboard.DefaultAddress, passwordDir); !errors.Is(err, syscall.EADDRINUSE) {
			return port, err
		}
		address = "127.0.0.1:0"
	}
	port, err := dashboard.Listen(a.settings, address, passwordDir)
	if errors.Is(err, syscall.EADDRINUSE) {
		return nil, fmt.Errorf("%w; choose another with --http, where port 0 picks a free one", err)
	}
	return port, err
}

func dashboardService(port *dashboard.Port) embedded.Service {
	return embedded.Service{User: access.Dashboard, Run: port.Serve}
}

// printDashboardURL prints the dashboard's URL. A stored password is included only if other users of the machine cannot
// read the output.
func (a *app) printDashboardURL(port *dashboard.Port) {
	where := port.Directions()
	showPassword := true
	if port.KeepsPassword() {
		showPassword = a.makeOutputPrivate()
	}
	if showPassword {
		where = port.LoginURL()
	}
	a.screen.Say("The dashboard is at %s", where)
}

// makeOutputPrivate reports whether it is safe to print a password on standard error. If standard error is a file, it
// first makes the file readable by its owner alone. The systemd journal is never safe.
func (a *app) makeOutputPrivate() bool {
	if file, ok := a.Err.(*os.File); ok {
		if info, err := file.Stat(); err == nil && info.Mode().IsRegular() {
			return file.Chmod(info.Mode()&^0o077) == nil
		}
	}
	return a.screen.IsTerminal() || a.Getenv("JOURNAL_STREAM") == ""
}
