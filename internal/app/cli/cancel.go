package cli

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"github.com/muster-fleet/muster/internal/app/cli/view"
	"github.com/muster-fleet/muster/internal/app/session"
	"github.com/muster-fleet/muster/pkg/api"
)

func (a *app) cancelCommand() *cobra.Command {
	var detach, now bool
	var reason string
	cmd := &cobra.Command{
		Use: "cancel RUN", Short: "Stop a run",
		Long: "No more targets start, and waits end. The command waits for the changes that are under way, and\n" +
			"exits with 0 once the run has ended.\n\n" +
			"The targets inside a block go on to its end. With --now they skip its remaining stages, and run\n" +
			"only its rollback and always stages. Nothing else is rolled back.",
		Example: "  muster cancel build-417\n  muster cancel build-417 --now",
	}
	a.addJSONFlag(cmd)
	addReasonFlag(cmd, &reason)
	cmd.Flags().BoolVar(&detach, "detach", false, "do not wait for the run to end")
	cmd.Flags().BoolVar(&now, "now", false, "skip the remaining stages of the targets inside a block")
	return a.withRun(cmd, func(ctx context.Context, s *session.Session, id string) error {
		if detach && s.Mode() == session.Reading && !s.UsesUpStore() {
			return errDetachEmbedded
		}
		a.takesOver = true
		report, err := a.cancelRun(ctx, s, api.CancelRequest{Run: id, Now: now, Reason: reason})
		if err != nil {
			return err
		}
		a.explainCancel(report, now)
		if detach {
			return a.showStatus(ctx, s, id)
		}
		err = a.follow(ctx, s, id)
		if errors.Is(err, exitFailed) || errors.Is(err, exitDegraded) {
			return nil // the command has done what was asked, whatever the run's verdict
		}
		return err
	})
}

// cancelRun asks the coordinator to cancel a run. If the run is interrupted, this process first starts to drive it.
func (a *app) cancelRun(ctx context.Context, s *session.Session, request api.CancelRequest) (*api.Report, error) {
	if s.Mode() == session.Reading {
		report, err := s.Get(ctx, request.Run)
		if err != nil || report.Status.Final() {
			return report, err
		}
		if err := a.refuseChangesBesideUp(ctx, report, stagesAfterStop(report, request.Now)); err != nil {
			return nil, err
		}
		if err := s.DriveToCancel(ctx, report.Services, request); err != nil {
			return nil, err
		}
	}
	return s.CancelWith(ctx, request)
}

// explainCancel says which targets keep a cancelled run from ending, because they are inside a block.
func (a *app) explainCancel(report *api.Report, now bool) {
	inside := view.InsideBlocks(report)
	switch {
	case inside == "":
	case now:
		a.screen.Explain("These targets skip to the rollback and always stages of their block: %s.", inside)
	default:
		a.screen.Explain("The run ends when these targets have finished their block: %s.", inside)
		a.screen.Say("To skip their remaining stages: muster cancel %s --now", report.Run)
	}
}
