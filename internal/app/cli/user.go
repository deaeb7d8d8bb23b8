package cli

import (
	"errors"
	"fmt"
	"path/filepath"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/muster-fleet/muster/internal/natsserver/access"
	"github.com/muster-fleet/muster/internal/natsserver/cluster"
	"github.com/muster-fleet/muster/internal/natsserver/roster"
)

func (a *app) userCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "user", Short: "Add, remove and list the named users of `muster up` or of a cluster", Args: cobra.ArbitraryArgs,
		RunE: func(*cobra.Command, []string) error { return errors.New("muster user takes add, remove or list") },
	}
	cmd.AddCommand(a.userAddCommand(), a.userRemoveCommand(), a.userListCommand())
	return cmd
}

func addClusterFlag(cmd *cobra.Command, dir *string) {
	cmd.Flags().StringVar(dir, "cluster", "", "use the cluster that muster has written to this `directory`, not muster up")
}

func (a *app) userAddCommand() *cobra.Command {
	var role, dir string
	cmd := &cobra.Command{
		Use: "add NAME --role operator|ci|viewer", Short: "Add a user, with a new password", Args: cobra.ExactArgs(1),
		Long: "A name may have small letters, digits, - and _. It cannot be the name of a role or a service.\n" +
			"Under `muster up`, the user can connect at once.\n\n" +
			"To change a user's role or password, remove the user and add the name again. The user still owns\n" +
			"the runs that were started under that name.",
		Example: "  muster user add alice --role operator\n  muster user add deploy --role ci --cluster /etc/muster/cluster",
		RunE: func(cmd *cobra.Command, args []string) error {
			name := args[0]
			if role == "" {
				return errors.New("give the user a role: --role operator, --role ci or --role viewer")
			}
			if err := errors.Join(a.checkWhoseUsers(dir), a.settings.LoadOutside()); err != nil {
				return err
			}
			if dir == "" {
				if err := a.upStore().AddUser(cmd.Context(), a.settings.Catalog, name, role); err != nil {
					return err
				}
				a.screen.Say("Added %s to the `muster up` of %s, with the role %s.", name, a.settings.Data, role)
				a.screen.Say("While that is running, this prints the credentials: muster env --user %s", name)
				return nil
			}
			if err := cluster.AddUser(dir, a.settings.Catalog, name, role); err != nil {
				return err
			}
			a.screen.Say("Added %s, with the role %s. Give the user ca.pem, and %s or %s.", name, role,
				filepath.Join(dir, cluster.EnvFile(name)), filepath.Join(dir, cluster.ContextFile(name)))
			a.sayHowToReload(dir, name+" has no access")
			return nil
		},
	}
	cmd.Flags().StringVar(&role, "role", "", "the user's `role`: operator, ci or viewer")
	_ = cmd.RegisterFlagCompletionFunc("role", cobra.FixedCompletions(access.Roles, cobra.ShellCompDirectiveNoFileComp))
	addClusterFlag(cmd, &dir)
	return cmd
}

func (a *app) userRemoveCommand() *cobra.Command {
	var dir string
	cmd := &cobra.Command{
		Use: "remove NAME", Short: "Remove a user, and close the user's connections", Args: cobra.ExactArgs(1),
		Long: "The user's runs go on, and commands that are already queued are carried out.",
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			name := args[0]
			if err := a.checkWhoseUsers(dir); err != nil {
				return err
			}
			if dir == "" {
				err = a.upStore().RemoveUser(cmd.Context(), name)
			} else if err = a.settings.LoadOutside(); err == nil {
				err = cluster.RemoveUser(dir, a.settings.Catalog, name)
			}
			if err != nil {
				return err
			}
			a.screen.Say("Removed %s. The user's runs go on, and the user's queued commands are still carried out.", name)
			if dir != "" {
				a.sayHowToReload(dir, name+" still has access")
			}
			return nil
		},
	}
	addClusterFlag(cmd, &dir)
	return cmd
}

// listedUser is an entry of the list that `muster user list --json` prints.
type listedUser struct {
	Name string `json:"name"`
	Role string `json:"role"`
}

func (a *app) userListCommand() *cobra.Command {
	var dir string
	cmd := &cobra.Command{
		Use: "list", Short: "List the named users and their roles", Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			named, err := a.namedUsers(dir)
			if err != nil {
				return err
			}
			listed := []listedUser{}
			for _, n := range named {
				listed = append(listed, listedUser{n.Name, n.Role})
			}
			if a.json {
				return a.printJSON(map[string]any{"users": listed})
			}
			if len(listed) == 0 {
				a.screen.Say("There are no named users. To add one: muster user add NAME --role operator")
				return nil
			}
			table := tabwriter.NewWriter(a.Out, 0, 0, 2, ' ', 0)
			fmt.Fprintln(table, "USER\tROLE")
			for _, u := range listed {
				fmt.Fprintf(table, "%s\t%s\n", u.Name, u.Role)
			}
			return table.Flush()
		},
	}
	a.addJSONFlag(cmd)
	addClusterFlag(cmd, &dir)
	return cmd
}

func (a *app) namedUsers(clusterDir string) ([]access.Named, error) {
	if clusterDir != "" {
		return cluster.Users(clusterDir)
	}
	if err := a.checkWhoseUsers(""); err != nil {
		return nil, err
	}
	return roster.Read(string(a.upStore()))
}

// checkWhoseUsers refuses to use the local data directory if the user evidently means a server elsewhere.
func (a *app) checkWhoseUsers(clusterDir string) error {
	if clusterDir == "" && a.settings.HasServer() && !a.upStore().Exists() {
		return errors.New("users are not managed over NATS: give --cluster DIR, or run this where `muster up` keeps its data")
	}
	return nil
}

// sayHowToReload asks for two reloads. The first creates a new user's account, and only the second activates its imports.
func (a *app) sayHowToReload(dir, untilThen string) {
	a.screen.Say("Now copy %s to each server. Then send each nats-server SIGHUP twice, a second apart.",
		filepath.Join(dir, "nats", "users.conf"))
	a.screen.Say("Until then, %s.", untilThen)
}
