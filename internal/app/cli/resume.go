package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/muster-fleet/muster/internal/app/session"
	"github.com/muster-fleet/muster/pkg/api"
)

func (a *app) resumeCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "resume RUN", Short: "Continue a paused or interrupted run, and follow it"}
	a.addVerdictFlags(cmd)
	var reason string
	addReasonFlag(cmd, &reason)
	return a.withRun(cmd, func(ctx context.Context, s *session.Session, id string) error {
		report, err := s.Get(ctx, id)
		if err != nil {
			return err
		}
		a.alreadyEnded = report.Status.Final()
		if err := a.resume(ctx, s, id); err != nil {
			return err
		}
		if err := endPause(ctx, s, api.SteerRequest{Run: id, Reason: reason}); err != nil {
			return err
		}
		return a.follow(ctx, s, id)
	})
}

// endPause ends a run's pause. It looks first, so that a user who may only watch can still follow a run that is not paused.
func endPause(ctx context.Context, s *session.Session, request api.SteerRequest) error {
	report, err := s.Get(ctx, request.Run)
	if err == nil && report.Paused {
		_, err = s.ResumeWith(ctx, request)
	}
	return err
}

// resume makes this process drive a run, if the run is interrupted. If another process drives the run, resume arranges for
// follow to take the run over when that process exits. A paused run stays paused.
func (a *app) resume(ctx context.Context, s *session.Session, id string) error {
	a.takesOver = true
	report, err := s.Get(ctx, id)
	if err != nil || !s.IsInterrupted(report) {
		return err
	}
	if !s.UsesUpStore() {
		if err := a.refuseChangesBesideUp(ctx, report, stagesToCome(report)); err != nil {
			return err
		}
	}
	return s.Drive(ctx, report.Services)
}

// resumeUnlessDetached is resume for a command that has the flag --detach. With that flag the process exits at once, so it
// cannot drive an interrupted embedded run, and returns an error instead.
func (a *app) resumeUnlessDetached(ctx context.Context, s *session.Session, id string, detach bool) error {
	if !detach || s.UsesUpStore() {
		return a.resume(ctx, s, id)
	}
	report, err := s.Get(ctx, id)
	if err == nil && s.IsInterrupted(report) {
		return errDetachEmbedded
	}
	return err
}
