package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"

	"github.com/spf13/cobra"

	"github.com/muster-fleet/muster/internal/local"
	"github.com/muster-fleet/muster/internal/runid"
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
		if err := a.wake(ctx, s, id, nil); err != nil {
			return err
		}
		return a.follow(ctx, s, id)
	})
}

func (a *app) retryCommand() *cobra.Command {
	var (
		request api.RetryRequest
		detach  bool
	)
	cmd := &cobra.Command{
		Use: "retry RUN", Short: "Give failed targets another go, and follow the run",
		Long: "Makes failed targets, and what failed or was skipped because of them, unfinished again. A run that is under\n" +
			"way goes on with them. After it has ended, a new run starts that keeps the work that succeeded.",
		Example: "  muster retry build-417\n  muster retry build-417 --limit 'kvm02*' --from deploy",
	}
	a.verdictFlags(cmd)
	flags := cmd.Flags()
	flags.StringVarP(&request.Limit, "limit", "l", "", "the targets that an Ansible `pattern` picks, not all that failed")
	flags.StringVar(&request.From, "from", "", "redo their finished work too, and their children's, from this `stage` on")
	flags.StringVar(&request.ID, "id", "", "the new run's `id`, if the run has ended")
	flags.BoolVar(&detach, "detach", false, "print the id and leave the run going")
	return a.withRun(cmd, func(ctx context.Context, s *session, id string) (err error) {
		request.Run, request.ID = id, cmp.Or(request.ID, runid.New())
		if request.Limit, err = expandLimit(request.Limit); err != nil {
			return err
		}
		if err := checkID(request.ID); err != nil {
			return err
		}
		return a.retry(ctx, s, request, detach)
	})
}

func (a *app) retry(ctx context.Context, s *session, request api.RetryRequest, detach bool) error {
	report, err := s.Get(ctx, request.Run)
	if err != nil {
		return err
	}
	if s.store == local.RunStore(a.settings.Data, request.Run) {
		if detach && (s.idle || report.Status.Final()) {
			return errDetach
		}
		if report.Status.Final() {
			return a.sequel(ctx, s, request, report.Services)
		}
		request.ID = request.Run // which refuses a sequel in this store, should the run end this very moment
	}
	if s.idle {
		if err := a.drive(ctx, s, report.Services, nil); err != nil {
			return err
		}
	}
	started, err := s.Retry(ctx, request)
	if err != nil {
		return err
	}
	return a.proceed(ctx, s, started, detach)
}

// sequel retries an embedded run that has ended. The new run gets a store of its own.
func (a *app) sequel(ctx context.Context, s *session, request api.RetryRequest, needs []string) error {
	if s.lock == nil {
		return errors.New("the run is just ending; try again")
	}
	if request.ID == request.Run {
		return errors.New("the new run needs an id of its own")
	}
	start := func(s *session) (*api.Started, error) { return s.Retry(ctx, request) }
	if local.RunStore(a.settings.Data, request.ID).Exists() {
		s.close()
		err := a.join(ctx, request.ID, start)
		if errors.Is(err, &api.Error{Code: api.CodeNotFound}) {
			err = api.Errorf(api.CodeConflict, "run %s exists, and is no retry of %s; choose another id", request.ID, request.Run)
		}
		return err
	}
	return a.inNewStore(ctx, request.ID, needs, s, start)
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
		if detach && s.idle {
			return errDetach
		}
		// An interrupted run gets the command before it wakes, so that it starts nothing.
		err := a.wake(ctx, s, id, func() error {
			body, _ := json.Marshal(api.RunRequest{Run: id})
			_, err := s.host.JetStream().Publish(ctx, api.CommandCancel, body)
			return err
		})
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
