package cli

import (
	"context"
	"encoding/json"
	"strings"

	"github.com/spf13/cobra"

	"github.com/muster-fleet/muster/internal/app/cli/view"
	"github.com/muster-fleet/muster/internal/app/session"
)

func (a *app) showCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "show RUN", Short: "Print a run's plan as it was written, with its variables and overrides",
		Long: "Prints the plan of a run. For a corrected retry, that is the corrected plan. Comments at the top\n" +
			"give the flags and the files of variables that the run was given. To run the plan again as it\n" +
			"was, give the same flags, and keep the files that it names beside it.",
		Example: "  muster show build-417 > site.yaml",
	}
	a.addJSONFlag(cmd)
	return a.withRun(cmd, func(ctx context.Context, s *session.Session, id string) error {
		submitted, err := s.Show(ctx, id)
		if err != nil {
			return err
		}
		if a.json {
			return view.JSON(a.Out, submitted)
		}
		submitted.Plan = strings.TrimPrefix(submitted.Plan, "\ufeff")
		comments := a.Out
		if json.Valid([]byte(submitted.Plan)) { // JSON has no comments
			comments = a.Err
		}
		view.Options(comments, submitted)
		return view.PlanText(a.Out, submitted.Plan)
	})
}
