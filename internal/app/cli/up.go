package cli

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"strings"

	"github.com/rs/zerolog"
	"github.com/spf13/cobra"

	"github.com/muster-fleet/muster/internal/app/embedded"
	"github.com/muster-fleet/muster/internal/service/monitor"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/services/coordinator"
	"github.com/muster-fleet/muster/services/dashboard"
	"github.com/muster-fleet/muster/services/notifier"
)

func (a *app) upCommand() *cobra.Command {
	var listen, model, http string
	cmd := &cobra.Command{
		Use: "up", Short: "Serve NATS, the coordinator, the dashboard and every configured service", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			a.settings.Model = cmp.Or(model, a.settings.Model)
			return a.up(cmd.Context(), listen, cmp.Or(http, a.settings.Dashboard.Listen))
		},
	}
	cmd.Flags().StringVar(&listen, "listen", "127.0.0.1:4222", "the `host:port` for NATS; port 0 picks a free one")
	cmd.Flags().StringVar(&http, "http", "",
		"the `host:port` for the dashboard, or off (default "+dashboard.DefaultAddress+")")
	cmd.Flags().StringVar(&model, "model", "", "`directory` of the reclass model (default $MUSTER_MODEL)")
	return cmd
}

// up serves the store of `muster up` until ctx ends or a service fails.
func (a *app) up(ctx context.Context, listen, dashboardAddress string) error {
	a.settings.Allow.Serve(api.ModelService)
	workers := embedded.ConfiguredWorkers(a.settings)
	services, err := embedded.Workers(a.settings, workers...)
	if err != nil {
		return err
	}
	tlsConfig, err := a.settings.TLS.Config()
	if err != nil {
		return err
	}
	if err := requireTLSOffLoopback(listen, tlsConfig); err != nil {
		return err
	}
	lock, conn, err := a.upStore().LockOrConnect(ctx)
	if err != nil {
		return err
	}
	if lock == nil {
		conn.Close()
		return fmt.Errorf("`muster up` is running already on %s; for a second server, give another --data", a.settings.Data)
	}
	defer lock.Release()

	var web *dashboard.Port
	if dashboardAddress != noDashboard {
		web, err = a.openDashboard(dashboardAddress, a.settings.Data)
		if err != nil {
			return err
		}
		defer web.Close()
		web.EnvCommand = "muster env"
		services = append(services, dashboardService(web))
	}
	host, err := a.openUpStore(ctx, lock, listen, tlsConfig)
	if err != nil {
		return err
	}
	defer host.Close()
	stopMonitor, err := monitor.Start(a.settings.Metrics, host.Conn, true)
	if err != nil {
		return err
	}
	defer stopMonitor()
	host.StartNotifier(ctx, a.settings.Notify)
	services = append(services, host.Coordinator(coordinator.Config{
		Catalog: a.settings.Catalog, Store: a.settings.Store, Grace: a.settings.Grace, Retain: a.settings.Retain,
	}))
	if err := host.Serve(ctx, services...); err != nil {
		return err
	}

	address, err := lock.Address()
	if err != nil {
		return err
	}
	running := append([]string{coordinator.Name}, workers...)
	if len(a.settings.Notify) > 0 {
		running = append(running, notifier.Name)
	}
	a.screen.Say("muster is up on %s, with: %s.", address.Host, strings.Join(running, ", "))
	if web != nil {
		a.printDashboardURL(web)
	}
	a.screen.Say("In another terminal: eval \"$(muster env)\"")
	select {
	case <-ctx.Done():
		return nil
	case err := <-host.Failed:
		return err
	}
}

// openUpStore creates the store of `muster up` if necessary, records the site settings in it, and starts NATS on it.
func (a *app) openUpStore(
	ctx context.Context, lock *embedded.Lock, listen string, tlsConfig *tls.Config,
) (*embedded.Host, error) {
	if err := lock.Create(""); err != nil {
		return nil, err
	}
	if err := lock.SaveSiteSettings(a.settings); err != nil {
		return nil, err
	}
	host, err := lock.Open(embedded.HostConfig{
		Catalog: a.settings.Catalog, Listen: listen, TLS: tlsConfig,
		Log: a.settings.Logger(a.Err, zerolog.InfoLevel), OnDiskFailure: a.abort,
	})
	if err != nil {
		return nil, err
	}
	if err := host.Prepare(ctx, a.settings.Store); err != nil {
		host.Close()
		return nil, err
	}
	return host, nil
}

// requireTLSOffLoopback refuses to listen on a network without TLS, because passwords and secrets would be sent
// unencrypted.
func requireTLSOffLoopback(listen string, tlsConfig *tls.Config) error {
	address, err := net.ResolveTCPAddr("tcp", listen)
	if err != nil {
		return fmt.Errorf("--listen needs a host:port, such as 127.0.0.1:4222: %w", err)
	}
	if tlsConfig == nil && !address.IP.IsLoopback() {
		return fmt.Errorf("listening on %s needs TLS: set MUSTER_TLS_CERT_FILE and MUSTER_TLS_KEY_FILE", listen)
	}
	return nil
}
