package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/muster-fleet/muster/internal/app/session"
	"github.com/muster-fleet/muster/pkg/api"
)

func (a *app) pauseCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "pause RUN", Short: "Start no more targets until `muster resume`",
		Long: "No target starts a stage or enters a block until `muster resume RUN`. Work that\n" +
			"has started goes on, and the targets inside a block go on to its end.",
	}
	a.addJSONFlag(cmd)
	var reason string
	addReasonFlag(cmd, &reason)
	return a.withRun(cmd, func(ctx context.Context, s *session.Session, id string) error {
		if err := pauseRun(ctx, s, api.SteerRequest{Run: id, Reason: reason}); err != nil {
			return err
		}
		return a.showStatus(ctx, s, id)
	})
}

// pauseRun pauses a run. An interrupted run stays interrupted.
func pauseRun(ctx context.Context, s *session.Session, request api.SteerRequest) error {
	report, err := s.Get(ctx, request.Run)
	switch {
	case err != nil:
		return err
	case report.Status.Final() && s.Mode() == session.Reading: // any other coordinator refuses, and records that
		return api.Errorf(api.CodeConflict, "run %s has ended, so there is nothing to pause", request.Run)
	case s.IsInterrupted(report):
		return s.PauseInterrupted(ctx, request)
	}
	_, err = s.PauseWith(ctx, request)
	return err
}

// sayIfPaused tells a user who joins or follows a paused run how to end the pause.
func (a *app) sayIfPaused(report *api.Report) {
	if report.Paused {
		a.screen.Explain("Run %s is paused, and starts no more targets.", report.Run)
		a.screen.Say("To end the pause: muster resume %s", report.Run)
	}
}
