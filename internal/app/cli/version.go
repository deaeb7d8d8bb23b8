package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/muster-fleet/muster/internal/service/version"
)

// addVersion adds `muster version` and `muster --version`, which print the same line.
func (a *app) addVersion(root *cobra.Command) {
	build := version.Running()
	root.Version = build.String()
	cmd := &cobra.Command{
		Use: "version", Short: "Print the version", Args: cobra.NoArgs,
		// Do not load the settings: the command must work even if they are invalid, or were written for another version.
		PersistentPreRun: func(*cobra.Command, []string) {},
		RunE: func(*cobra.Command, []string) error {
			if a.json {
				return a.printJSON(build)
			}
			_, err := fmt.Fprintln(a.Out, "muster version", build)
			return err
		},
	}
	a.addJSONFlag(cmd)
	root.AddCommand(cmd)
}
