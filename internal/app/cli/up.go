package cli

import (
	"cmp"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"path/filepath"
	"slices"
	"strings"

	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/services"

	"github.com/rs/zerolog"
	"github.com/spf13/cobra"

	"github.com/muster-fleet/muster/internal/app/embedded"
	"github.com/muster-fleet/muster/internal/natsserver/access"
	"github.com/muster-fleet/muster/internal/service/monitor"
	"github.com/muster-fleet/muster/services/coordinator"
	"github.com/muster-fleet/muster/services/dashboard"
)

func (a *app) upCommand() *cobra.Command {
	var listen, model, http string
	cmd := &cobra.Command{
		Use: "up", Short: "Serve NATS, the coordinator, the dashboard and every configured service", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			ctx := cmd.Context()
			a.settings.Model = cmp.Or(model, a.settings.Model)
			a.settings.Allow.Serve(api.ModelService)
			names := embedded.Configured(a.settings)
			services, err := embedded.Services(a.settings, names...)
			if err != nil {
				return err
			}
			secure, err := a.settings.TLS.Config()
			if err != nil {
				return err
			}
			if err := checkExposure(listen, secure); err != nil {
				return err
			}
			s, err := reach(ctx, embedded.ServerStore(a.settings.Data))
			if err != nil {
				return err
			}
			defer s.close()
			if s.lock == nil {
				return fmt.Errorf("`muster up` is running already on %s", a.settings.Data)
			}
			a.log = a.settings.Logger(a.Err, zerolog.InfoLevel)
			var web *dashboard.Port
			if address := cmp.Or(http, a.settings.Dashboard.Listen); address != noDashboard {
				if web, err = a.openDashboard(address, a.settings.Data); err != nil {
					return err
				}
				defer web.Close()
				services = append(services, dashboardService(web))
			}
			if err := s.lock.Init("", nil); err != nil {
				return err
			}
			if err := a.host(ctx, s, listen, secure); err != nil {
				return err
			}
			stopMonitor, err := monitor.Start(a.settings.Metrics, s.conn, true)
			if err != nil {
				return err
			}
			defer stopMonitor()
			leader := embedded.Coordinator(coordinator.Config{
				Catalog: a.settings.Catalog, Store: a.settings.Store, Grace: a.settings.Grace, Retain: a.settings.Retain,
			})
			if err := s.host.Serve(ctx, append(services, leader)...); err != nil {
				return err
			}
			address, err := s.store.Address()
			if err != nil {
				return err
			}
			a.screen.Say("muster is up on %s, with: %s.", address.Host, strings.Join(append([]string{leader.Name}, names...), ", "))
			if web != nil {
				a.sayWhere(web)
			}
			a.screen.Say("In another terminal: eval \"$(muster env)\"")
			select {
			case <-ctx.Done():
				return nil
			case err := <-s.host.Failed:
				return err
			}
		},
	}
	cmd.Flags().StringVar(&listen, "listen", "127.0.0.1:4222", "the `host:port` for NATS; port 0 picks a free one")
	cmd.Flags().StringVar(&http, "http", "",
		"the `host:port` for the dashboard, or off (default "+dashboard.DefaultAddress+")")
	cmd.Flags().StringVar(&model, "model", "", "`directory` of the reclass model (default $MUSTER_MODEL)")
	return cmd
}

// checkExposure keeps passwords and secrets from crossing a network in the clear.
func checkExposure(listen string, secure *tls.Config) error {
	address, err := net.ResolveTCPAddr("tcp", listen)
	if err != nil {
		return fmt.Errorf("--listen needs a host:port, such as 127.0.0.1:4222: %w", err)
	}
	if secure == nil && !address.IP.IsLoopback() {
		return fmt.Errorf("listening on %s needs TLS: set MUSTER_TLS_CERT_FILE and MUSTER_TLS_KEY_FILE", listen)
	}
	return nil
}

func (a *app) envCommand() *cobra.Command {
	var user string
	cmd := &cobra.Command{
		Use: "env [RUN]", Short: "Print the NATS_URL of `muster up` or of an embedded run, credentials included",
		Example: "  eval \"$(muster env)\"\n  muster env --user ci", Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if users := access.Names(a.settings.Catalog); !slices.Contains(users, user) {
				return fmt.Errorf("--user is one of %s", strings.Join(users, ", "))
			}
			store, owner := embedded.ServerStore(a.settings.Data), "`muster up`"
			if len(args) == 1 {
				if err := checkID(args[0]); err != nil {
					return err
				}
				store, owner = embedded.RunStore(a.settings.Data, args[0]), "run "+args[0]
			}
			notUp := fmt.Errorf("%s is not running on %s", owner, a.settings.Data)
			if !store.Exists() {
				return notUp
			}
			s, err := reach(cmd.Context(), store)
			if err != nil {
				return err
			}
			defer s.close()
			if s.lock != nil {
				return notUp
			}
			address, err := store.URL(user)
			if err != nil {
				return err
			}
			lines := "export NATS_URL=" + quoted(address) + "\n"
			switch secure := strings.HasPrefix(address, "tls:"); {
			case secure && a.settings.CA != "":
				ca, _ := filepath.Abs(a.settings.CA)
				lines += "export NATS_CA=" + quoted(ca) + "\n"
			case secure:
				a.screen.Say("If this machine does not trust the authority of the server's certificate, also set NATS_CA.")
			case a.Getenv("NATS_CA") != "": // which would make a client insist on TLS
				lines += "unset NATS_CA\n"
			}
			_, err = io.WriteString(a.Out, lines)
			return err
		},
	}
	cmd.Flags().StringVar(&user, "user", access.Operator, "whose credentials: ci, viewer, admin, or a service's `name`")
	users := access.Names(services.Catalog())
	_ = cmd.RegisterFlagCompletionFunc("user", cobra.FixedCompletions(users, cobra.ShellCompDirectiveNoFileComp))
	return cmd
}

// quoted returns text as one word of a shell.
func quoted(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }
