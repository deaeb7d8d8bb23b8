package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"sync"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/muster-fleet/muster/internal/app/embedded"
	"github.com/muster-fleet/muster/internal/app/overview"
	"github.com/muster-fleet/muster/internal/natsserver/access"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/dashboard"
)

// noDashboard is the value of --http that turns the dashboard off.
const noDashboard = "off"

func (a *app) dashboardCommand() *cobra.Command {
	var http string
	cmd := &cobra.Command{
		Use: "dashboard [RUN]", Short: "Show the runs in a browser, whether they are live, interrupted or ended",
		Long: "Serves the dashboard until Ctrl-C. It shows the server if one is set, or else the embedded runs\n" +
			"and those of `muster up`. With RUN, the printed URL opens that run.\n\n" +
			"It only reads, and never blocks another command. If no process has a store open, it reads a copy\n" +
			"in $TMPDIR. If it is killed, its next start deletes the copies.",
		Example: "  muster dashboard\n  muster dashboard build-417 --http 127.0.0.1:8080",
		Args:    cobra.MaximumNArgs(1), ValidArgsFunction: a.completeRunID,
		RunE: func(cmd *cobra.Command, args []string) error {
			embedded.DeleteAbandonedCopies()
			// The setting dashboard.listen is not used, because `muster up` could not start while that port is taken.
			port, err := a.openDashboard(http, a.settings.Data)
			if err != nil {
				return err
			}
			defer port.Close()
			for _, id := range args {
				if err := checkRunID(id); err != nil {
					return err
				}
				port.OpenAt(id)
				if !a.settings.HasServer() && !a.runStore(id).Exists() && !a.upStore().Exists() {
					a.screen.Say("There is no run %s under %s yet. The page will show it once it starts.", id, a.settings.Data)
				}
			}
			if a.settings.HasServer() {
				return a.showServer(cmd.Context(), port)
			}
			return a.showStores(cmd.Context(), port)
		},
	}
	cmd.Flags().StringVar(&http, "http", "",
		"the `host:port` to listen on (default "+dashboard.DefaultAddress+", or a free port if that is taken)")
	return cmd
}

func (a *app) showServer(ctx context.Context, port *dashboard.Port) error {
	s, err := a.dial(ctx)
	if err != nil {
		return err
	}
	defer s.Close()
	a.printDashboardURL(port)
	return port.Serve(ctx, worker.Config{Conn: s.Conn(), Log: a.sessions.Log})
}

// allStores implements dashboard.Stores. Its fleet is that of `muster hosts`.
type allStores struct{ *overview.Overview }

func (s allStores) Fleet(ctx context.Context) (api.HostsPage, error) {
	fleets, err := s.Fleets(ctx, recentRuns)
	return mergeFleets(fleets), err
}

func (a *app) showStores(ctx context.Context, port *dashboard.Port) error {
	stores := overview.New(a.sessions)
	var reading sync.WaitGroup
	defer reading.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	if !signal.Ignored(syscall.SIGHUP) { // the copies of the stores must also be deleted when the terminal is closed
		ctx, stop = signal.NotifyContext(ctx, syscall.SIGHUP)
		defer stop()
	}
	reading.Go(func() { stores.Run(ctx) })
	a.printDashboardURL(port)
	return port.ServeStores(ctx, allStores{stores}, a.sessions.Log)
}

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
