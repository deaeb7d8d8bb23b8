package cli

import (
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/muster-fleet/muster/internal/app/session"
	"github.com/muster-fleet/muster/internal/natsserver/access"
	"github.com/muster-fleet/muster/internal/natsserver/cluster"
	"github.com/muster-fleet/muster/internal/natsserver/roster"
	"github.com/muster-fleet/muster/services"
)

func (a *app) envCommand() *cobra.Command {
	var user, clusterDir string
	cmd := &cobra.Command{
		Use: "env [RUN]", Short: "Print the NATS_URL of `muster up` or of an embedded run, credentials included",
		Long: "The nats CLI reads the same variable. So with RUN, you can publish the event that an embedded\n" +
			"run waits for. If `muster up` has a certificate that does not name its --listen address, the URL\n" +
			"has the certificate's first name.",
		Example: "  eval \"$(muster env)\"\n  muster env --user ci\n  muster env --user alice --cluster DIR",
		Args:    cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if clusterDir != "" && len(args) > 0 {
				return errors.New("give either a run or --cluster")
			}
			if clusterDir != "" {
				return a.printClusterEnv(clusterDir, user)
			}
			store, owner := a.upStore(), "`muster up`"
			if len(args) == 1 {
				if err := checkRunID(args[0]); err != nil {
					return err
				}
				store, owner = a.runStore(args[0]), "run "+args[0]
			}
			named, err := roster.Read(string(store))
			if err != nil {
				return err
			}
			if users := access.Names(a.settings.Catalog, named...); !slices.Contains(users, user) {
				return fmt.Errorf("--user is one of %s", strings.Join(users, ", "))
			}
			errNotRunning := fmt.Errorf("%s is not running on %s", owner, a.settings.Data)
			if !store.Exists() {
				return errNotRunning
			}
			s, err := a.sessions.LockOrConnect(cmd.Context(), store)
			if err != nil {
				return err
			}
			defer s.Close()
			if s.Mode() != session.Guest {
				return errNotRunning
			}
			address, err := store.URL(user)
			if err != nil {
				return err
			}
			lines := "export NATS_URL=" + shellQuote(address) + "\n"
			usesTLS := strings.HasPrefix(address, "tls:")
			switch {
			case usesTLS && a.settings.CA != "":
				ca, _ := filepath.Abs(a.settings.CA)
				lines += "export NATS_CA=" + shellQuote(ca) + "\n"
			case usesTLS:
				a.screen.Say("If this machine does not trust the authority of the server's certificate, also set NATS_CA.")
			case a.Getenv("NATS_CA") != "": // with NATS_CA set, a client would insist on TLS
				lines += "unset NATS_CA\n"
			}
			_, err = io.WriteString(a.Out, lines)
			return err
		},
	}
	cmd.Flags().StringVar(&user, "user", access.Operator, "whose credentials: a user's or a service's `name`")
	addClusterFlag(cmd, &clusterDir)
	users := access.Names(services.Catalog())
	_ = cmd.RegisterFlagCompletionFunc("user", cobra.FixedCompletions(users, cobra.ShellCompDirectiveNoFileComp))
	return cmd
}

func (a *app) printClusterEnv(dir, user string) error {
	variables, err := cluster.Env(dir, user)
	for _, variable := range variables {
		name, value, _ := strings.Cut(variable, "=")
		fmt.Fprintf(a.Out, "export %s=%s\n", name, shellQuote(value))
	}
	return err
}

// shellQuote quotes text so that a POSIX shell reads it as one word.
func shellQuote(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }
