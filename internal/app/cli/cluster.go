package cli

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/muster-fleet/muster/internal/natsserver/cluster"
)

func (a *app) clusterCommand() *cobra.Command {
	var spec cluster.Spec
	cmd := &cobra.Command{
		Use: "cluster DIR HOST HOST HOST", Short: "Write the configuration of a NATS cluster, and each user's credentials",
		Long: "Writes a configuration for a NATS server on each host, with TLS, synced writes and a user for each service and\n" +
			"role. It starts nothing. Given only DIR, it rewrites the files, and keeps the users, passwords and certificates.",
		Example: "  muster cluster /etc/muster/cluster nats1.dc1.example nats2.dc1.example nats3.dc1.example",
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			if len(args) == 0 {
				return errors.New("muster cluster takes a directory, and then three hosts")
			}
			spec.Hosts = args[1:]
			if len(args) == 1 && cmd.Flags().NFlag() == 0 {
				spec, err = cluster.Saved(args[0])
				if err != nil {
					return fmt.Errorf("name three hosts after the directory: %w", err)
				}
			}
			newUsers, err := cluster.Write(args[0], spec, a.settings.Catalog)
			if err != nil {
				return err
			}
			if len(newUsers) > 0 {
				a.screen.Say("New passwords for: %s.", strings.Join(newUsers, ", "))
			}
			a.screen.Say("Copy %s to each host, and in it run:", filepath.Join(args[0], "nats"))
			for i, host := range spec.Hosts {
				a.screen.Say("  nats-server -c nats-%d.conf    # on %s", i, host)
			}
			a.screen.Say("Give each service ca.pem, and its file from %s.", filepath.Join(args[0], "users"))
			a.screen.Say("Then: muster doctor --context %s", filepath.Join(args[0], "contexts", "operator.json"))
			return nil
		},
	}
	cmd.Flags().Uint16Var(&spec.Port, "port", 4222, "the `port` for clients")
	cmd.Flags().Uint16Var(&spec.RoutePort, "route-port", 6222, "the `port` on which the servers reach each other")
	cmd.Flags().Uint16Var(&spec.MonitorPort, "monitor-port", 8222, "the `port` of NATS's monitor, on loopback")
	cmd.Flags().StringVar(&spec.Store, "store", "/var/lib/nats", "the `directory` under which each server keeps its streams")
	return cmd
}
