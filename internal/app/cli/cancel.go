package cli

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"github.com/muster-fleet/muster/internal/app/session"
)

func (a *app) cancelCommand() *cobra.Command {
	var detach bool
	cmd := &cobra.Command{
		Use: "cancel RUN", Short: "Stop a run",
		Long: "Nothing new starts and waits end. Nothing is rolled back, and changes that are under way are waited for.",
	}
	a.addJSONFlag(cmd)
	cmd.Flags().BoolVar(&detach, "detach", false, "do not wait for the changes that are under way")
	return a.withRun(cmd, func(ctx context.Context, s *session.Session, id string) error {
		if detach && s.Mode() == session.Reading && !s.UsesUpStore() {
			return errDetachEmbedded
		}
		a.takesOver = true
		if err := cancelRun(ctx, s, id); err != nil {
			return err
		}
		if detach {
			return a.showStatus(ctx, s, id)
		}
		err := a.follow(ctx, s, id)
		if errors.Is(err, exitFailed) || errors.Is(err, exitDegraded) {
			return nil // the command has done what was asked, whatever the run's verdict
		}
		return err
	})
}

// cancelRun asks the coordinator to cancel a run. If the run is interrupted, this process first starts to drive it.
func cancelRun(ctx context.Context, s *session.Session, id string) error {
	if s.Mode() == session.Reading {
		report, err := s.Get(ctx, id)
		if err != nil || report.Status.Final() {
			return err
		}
		if err := s.DriveToCancel(ctx, report.Services, id); err != nil {
			return err
		}
	}
	_, err := s.Cancel(ctx, id)
	return err
}
