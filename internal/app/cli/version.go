package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/muster-fleet/muster/internal/service/version"
)

// addVersion gives root a command and a flag that print the same line.
func (a *app) addVersion(root *cobra.Command) {
	build := version.Running()
	root.Version = build.String()
	cmd := &cobra.Command{
		Use: "version", Short: "Print the version", Args: cobra.NoArgs,
		// It must answer also where the settings are wrong, or are those of another version.
		PersistentPreRun: func(*cobra.Command, []string) {},
		RunE: func(*cobra.Command, []string) error {
			if a.json {
				return a.printJSON(build)
			}
			_, err := fmt.Fprintln(a.Out, "muster version", build)
			return err
		},
	}
	a.jsonFlag(cmd)
	root.AddCommand(cmd)
}
