package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"

	"github.com/spf13/cobra"

	"github.com/muster-fleet/muster/pkg/api"
)

// withRun makes a command of a function that gets a session for the run that the argument names.
func (a *app) withRun(cmd *cobra.Command, f func(ctx context.Context, s *session, id string) error) *cobra.Command {
	cmd.Args, cmd.ValidArgsFunction = oneRun, a.completeRun
	cmd.Example = cmp.Or(cmd.Example, "  muster "+cmd.Name()+" build-417")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		s, err := a.open(cmd.Context(), args[0])
		if err != nil {
			return err
		}
		defer s.close()
		if err = f(cmd.Context(), s, args[0]); s.ownerLeft(err) {
			return cmd.RunE(cmd, args)
		}
		return err
	}
	return cmd
}

func (a *app) resumeCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "resume RUN", Short: "Take an interrupted run on, and follow it"}
	a.verdictFlags(cmd)
	return a.withRun(cmd, func(ctx context.Context, s *session, id string) error {
		report, err := s.Get(ctx, id)
		if err != nil {
			return err
		}
		a.repeats = report.Status.Final()
		if err := a.wake(ctx, s, id); err != nil {
			return err
		}
		return a.follow(ctx, s, id)
	})
}

func (a *app) cancelCommand() *cobra.Command {
	var detach bool
	cmd := &cobra.Command{
		Use: "cancel RUN", Short: "Stop a run",
		Long: "Nothing new starts and waits end. Nothing is rolled back, and changes that are under way are waited for.",
	}
	a.jsonFlag(cmd)
	cmd.Flags().BoolVar(&detach, "detach", false, "do not wait for the changes that are under way")
	return a.withRun(cmd, func(ctx context.Context, s *session, id string) error {
		if detach && s.idle && !a.isUps(s) {
			return errDetachEmbedded
		}
		a.drives = true
		var report *api.Report
		var err error
		if s.idle {
			report, err = s.Get(ctx, id)
		}
		if err == nil && s.idle && !report.Status.Final() {
			// An interrupted run gets the command before it wakes, so that it starts nothing.
			err = a.drive(ctx, s, report.Services, func() error {
				body, _ := json.Marshal(api.RunRequest{Run: id})
				_, err := s.host.JetStream().Publish(ctx, api.CommandCancel, body)
				return err
			})
		}
		if err == nil && !s.idle {
			_, err = s.Cancel(ctx, id)
		}
		if err != nil {
			return err
		}
		if detach {
			return a.show(ctx, s, id)
		}
		// The command has done what was asked, whatever the run's verdict.
		if err = a.follow(ctx, s, id); errors.Is(err, exitFailed) || errors.Is(err, exitDegraded) {
			return nil
		}
		return err
	})
}
