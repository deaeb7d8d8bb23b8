package cli

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"github.com/muster-fleet/muster/internal/app/cli/view"
	"github.com/muster-fleet/muster/internal/app/session"
	"github.com/muster-fleet/muster/pkg/api"
)

func (a *app) approveCommand() *cobra.Command {
	var request api.ApproveRequest
	cmd := &cobra.Command{
		Use: "approve RUN [STAGE]", Short: "Let a stage that waits for approval go on",
		Long: "Approves the request that is open now in RUN itself, not in a retry of it. It needs the role operator.\n" +
			"Name the stage if several are waiting. To refuse, use `muster cancel`.",
		Example: "  muster approve build-417 --reason 'the canary is healthy'\n  muster approve build-417 roll --request 2",
	}
	a.addJSONFlag(cmd)
	addReasonFlag(cmd, &request.Reason)
	cmd.Flags().IntVar(&request.Request, "request", 0, "approve only if the request with this `number` is open")
	var sent bool
	a.withRun(cmd, func(ctx context.Context, s *session.Session, id string) error {
		if sent { // the process that drove the run has exited before it answered, perhaps because the run has ended
			return a.showEndedRun(ctx, s, id)
		}
		if err := checkDriven(ctx, s, id); err != nil {
			return err
		}
		request.Run, sent = id, true
		return a.approve(ctx, s, request)
	})
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		if len(args) == 2 {
			request.Stage, args = args[1], args[:1]
		}
		return exactlyOneRunID(cmd, args)
	}
	return cmd
}

func (a *app) approve(ctx context.Context, s *session.Session, request api.ApproveRequest) error {
	report, err := s.Approve(ctx, request)
	if errors.Is(err, &api.Error{Code: api.CodeUnavailable}) {
		a.screen.Say("The approval may have arrived. Before you repeat it, see: muster status %s", request.Run)
	}
	if err != nil {
		return err
	}
	if a.json {
		return view.JSON(a.Out, report)
	}
	a.screen.Say("Approved. To follow the run: muster watch %s", report.Run)
	a.sayIfPaused(report)
	return nil
}

// checkDriven returns an error if no process drives the run, since nothing could then act on an approval.
func checkDriven(ctx context.Context, s *session.Session, id string) error {
	if s.Mode() != session.Reading {
		return nil
	}
	report, err := s.Get(ctx, id)
	switch {
	case err != nil:
		return err
	case report.Status.Final():
		return api.Errorf(api.CodeConflict, "run %s has ended, so there is nothing to approve", id)
	case s.UsesUpStore():
		return session.ErrUpNotRunning
	}
	return api.Errorf(api.CodeConflict, "nothing is driving run %s. Continue it with `muster resume %[1]s`, "+
		"and then approve from another terminal", id)
}

// showEndedRun prints the report of a run that has ended. It fails if the run was interrupted instead.
func (a *app) showEndedRun(ctx context.Context, s *session.Session, id string) error {
	report, err := s.Get(ctx, id)
	if err != nil {
		return err
	}
	if !report.Status.Final() {
		return api.Errorf(api.CodeConflict, "run %s was interrupted. To see whether it still waits: muster status %[1]s", id)
	}
	return a.showStatus(ctx, s, id)
}
