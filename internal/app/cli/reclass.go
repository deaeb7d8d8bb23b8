package cli

import (
	"github.com/spf13/cobra"

	"github.com/muster-fleet/muster/internal/app/reclasscli"
)

func (a *app) reclassCommand() *cobra.Command {
	return &cobra.Command{
		Use: "reclass", Short: "Resolve a model, with the flags and output of reclass; or explain a value",
		// This command parses reclass's own flags and settings, so muster's are neither parsed nor loaded.
		DisableFlagParsing: true, PersistentPreRun: func(*cobra.Command, []string) {},
		RunE: func(cmd *cobra.Command, args []string) error {
			code := make(chan int, 1)
			go func() { code <- reclasscli.Run("muster", args, a.Out, a.Err, a.Getenv) }()
			select {
			case code := <-code:
				return exitCode(code)
			case <-cmd.Context().Done():
				return exitInterrupted
			}
		},
	}
}
