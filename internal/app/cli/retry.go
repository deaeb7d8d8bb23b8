package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/muster-fleet/muster/internal/app/embedded"
	"github.com/muster-fleet/muster/internal/app/session"
	"github.com/muster-fleet/muster/internal/wire/runid"
	"github.com/muster-fleet/muster/pkg/api"
)

// retryArgs describes one invocation of `muster retry`.
type retryArgs struct {
	api.RetryRequest
	correction
	// hasID is true if the user chose the new run's id with --id.
	hasID  bool
	detach bool
	// invoked is when the command started.
	invoked time.Time
}

func (a *app) retryCommand() *cobra.Command {
	r := &retryArgs{invoked: time.Now()}
	var limit string
	cmd := &cobra.Command{
		Use: "retry RUN", Short: "Give failed targets another go, and follow the run",
		Long: "Redoes the failed work, and whatever failed or was skipped because of it. If the run is under way, the\n" +
			"work is added to it. If the run has ended, a new run starts, and keeps the work that succeeded.\n\n" +
			"If RUN has been retried already, the command acts on its newest retry. It joins a retry that is under\n" +
			"way, and does nothing if no work is left.\n\n" +
			"With --plan, --set, --var or --vars, the new run has a corrected plan. Stages and targets are matched by name:\n" +
			"work that succeeded is kept, and new work is added. The run's own --set, variables and --limit still apply.",
		Example: "  muster retry build-417\n  muster retry build-417 --limit 'kvm02*' --from deploy\n" +
			"  muster retry build-417 --plan site.yaml\n  muster retry build-417 --set deploy.timeout=1h",
	}
	a.addVerdictFlags(cmd)
	a.addYesFlag(cmd)
	addReasonFlag(cmd, &r.Reason)
	r.options.register(cmd)
	flags := cmd.Flags()
	flags.StringVar(&r.planFile, "plan", "", "go on with the corrected plan in this `file`")
	flags.StringVarP(&limit, "limit", "l", "", "the targets that an Ansible `pattern` picks, not all that failed")
	flags.StringVar(&r.From, "from", "", "redo their finished work too, and their children's, from this `stage` on")
	flags.StringVar(&r.ID, "id", "", "the new run's `id`, if the run has ended")
	flags.BoolVar(&r.detach, "detach", false, "print the id and leave the run going")
	return a.withRun(cmd, func(ctx context.Context, s *session.Session, id string) (err error) {
		r.Run, r.ID, r.hasID = id, cmp.Or(r.ID, runid.New()), flags.Changed("id")
		r.Limit, err = expandLimit(limit)
		if err != nil {
			return err
		}
		if err := cmp.Or(checkRunID(r.ID), checkFlagSize(r.Limit, api.Options{})); err != nil {
			return err
		}
		return a.retry(ctx, s, r)
	})
}

func (a *app) retry(ctx context.Context, s *session.Session, r *retryArgs) error {
	report, err := s.Get(ctx, r.Run)
	switch {
	case err != nil:
		return err
	case !s.UsesStoreOf(r.Run):
		return a.retryOnServer(ctx, s, r)
	case !report.Status.Final():
		started, err := a.retryUnfinished(ctx, s, r, report)
		if err != nil {
			return err
		}
		return a.followRetry(ctx, s, r, started)
	case r.ID == r.Run:
		return errors.New("the run has ended, so its retry is a new run and needs an id of its own; choose another --id")
	}
	s.Close() // the following steps open other stores
	if r.hasID {
		if err := a.refuseIDInUpStore(ctx, r.ID); err != nil {
			return err
		}
	}
	for {
		if err := a.retryFinished(ctx, r, report); !errors.Is(err, errChainChanged) {
			return err
		}
	}
}

// retryOnServer retries a run on a server or on `muster up`. The coordinator there knows every earlier retry, so the
// command only passes the request on.
func (a *app) retryOnServer(ctx context.Context, s *session.Session, r *retryArgs) error {
	if s.UsesUpStore() {
		if s.Mode() == session.Reading {
			return session.ErrUpNotRunning
		}
		if a.runStore(r.ID).Exists() {
			return session.RetryIDTaken(r.ID)
		}
		a.useUp()
	}
	if err := a.prepareCorrection(ctx, s, r, r.Run); err != nil {
		return err
	}
	if r.plan != nil {
		if err := r.plan.checkAllowed(ctx, s); err != nil {
			return err
		}
	}
	started, err := a.sendRetry(ctx, s, r, r.RetryRequest)
	if err != nil {
		return err
	}
	return a.followRetry(ctx, s, r, started)
}

// retryUnfinished retries the failed targets within an embedded run that has not ended. It resumes the run if necessary.
func (a *app) retryUnfinished(
	ctx context.Context, s *session.Session, r *retryArgs, run *api.Report,
) (*api.Started, error) {
	if r.isGiven() {
		return nil, api.Errorf(api.CodeConflict, "run %s has not ended, and keeps its plan until then. "+
			"Let it end with `muster resume %[1]s`, or stop it with `muster cancel %[1]s`, and then retry", run.Run)
	}
	if r.detach && s.IsInterrupted(run) {
		return nil, errDetachEmbedded
	}
	if err := a.refuseChangesBesideUp(ctx, run, run.Stages); err != nil {
		return nil, err
	}
	if s.IsInterrupted(run) {
		if err := s.Drive(ctx, run.Services); err != nil {
			return nil, err
		}
	}
	// If the run ends just now, the coordinator would start a second run in this store. Passing the run's own id as the new
	// id makes the coordinator refuse that.
	request := r.RetryRequest
	request.Run, request.ID = run.Run, run.Run
	return a.sendRetry(ctx, s, r, request)
}

// refuseIDInUpStore returns an error if `muster up` has a run with this id. An embedded run with the same id would hide
// that run from every command.
func (a *app) refuseIDInUpStore(ctx context.Context, id string) error {
	if !a.upStore().Exists() {
		return nil
	}
	s, err := a.sessions.Read(ctx, a.upStore())
	if err != nil {
		return err
	}
	defer s.Close()
	_, err = s.Get(ctx, id)
	switch {
	case err == nil:
		return session.RetryIDTaken(id)
	case errors.Is(err, errNotFound):
		return nil
	}
	return err
}

// errChainChanged makes retry call retryFinished again. Another process has added or deleted a retry, or has just
// released the newest retry's store.
var errChainChanged = errors.New("another process has changed the run's retries")

// retryFinished retries an embedded run that has ended. If that run has been retried before, its newest retry is retried
// or joined in its place.
//
// Two processes cannot both add a retry: a process must hold the lock of the newest run's store, and it keeps that lock
// until the new run's store exists.
func (a *app) retryFinished(ctx context.Context, r *retryArgs, named *api.Report) error {
	chains, err := a.retryChains(ctx, named.Started)
	if err != nil {
		return fmt.Errorf("%w\nRepair or delete that run's store, so that no work is done twice", err)
	}
	retries := chains.RetriesOf(named)
	id := named.Run
	if slices.Contains(retries, r.ID) {
		id = r.ID // the user is repeating an earlier command, which had the same --id
	} else if len(retries) > 0 {
		id = retries[len(retries)-1]
	}
	s, err := a.sessions.Read(ctx, a.runStore(id))
	if errors.Is(err, errNotFound) && id != named.Run {
		return errChainChanged
	} else if err != nil {
		return err
	}
	defer s.Close()
	started, err := a.joinOrStartRetry(ctx, s, r, named, id, retries)
	switch {
	case s.OwnerLeft(err):
		return errChainChanged
	case err != nil:
		return err
	}
	return a.followRetry(ctx, s, r, started)
}

// joinOrStartRetry acts on the run that retryFinished has chosen, whose id is id and whose store s has open. It joins the
// chosen run, retries targets within it, or starts a new run that retries it. In the last case, s moves to the new store.
//
// named is the run that the user named, and retries are its retries so far. The chosen run is one of these runs.
func (a *app) joinOrStartRetry(
	ctx context.Context, s *session.Session, r *retryArgs, named *api.Report, id string, retries []string,
) (*api.Started, error) {
	report, err := s.Get(ctx, id)
	if err != nil {
		return nil, err
	}
	if err := a.prepareCorrection(ctx, s, r, id); err != nil {
		return nil, err
	}
	// joinRequest repeats the request that started the chosen run, and so starts nothing. The coordinator accepts it only
	// if that run was started with the same --limit, --from and correction.
	joinRequest := r.RetryRequest
	joinRequest.Run, joinRequest.ID = report.RetryOf, id
	// A retry that was under way when this command started is joined, even if it has ended since.
	endedMeanwhile := report.Finished.After(r.invoked) && report.Finished.Before(time.Now())
	joins := id != named.Run && report.Status != api.SetAside && (!report.Status.Final() || endedMeanwhile)
	if joins && (r.Limit != "" || r.From != "" || r.isGiven()) {
		_, err := s.Retry(ctx, joinRequest)
		if s.OwnerLeft(err) {
			return nil, err
		}
		joins = err == nil
	}
	switch {
	case id == r.ID:
		started, err := s.Retry(ctx, joinRequest)
		if err != nil {
			return nil, err
		}
		return started, a.resumeUnlessDetached(ctx, s, id, r.detach)
	case joins:
		return &api.Started{Run: id, Joined: true}, a.resumeUnlessDetached(ctx, s, id, r.detach)
	case !report.Status.Final():
		return a.retryUnfinished(ctx, s, r, report)
	case s.Mode() == session.Guest:
		return nil, cmp.Or(s.AwaitOwnerExit(ctx), errChainChanged)
	}
	// Another process may have added a retry before this process got the lock.
	chains, _ := embedded.ReadRetryChains(a.settings.Data, named.Started)
	if !slices.Equal(chains.RetriesOf(named), retries) {
		return nil, errChainChanged
	}
	request := r.RetryRequest
	if id != named.Run {
		// Ask to retry the chosen run's predecessor. The coordinator follows the chain from there to the chosen run, and so
		// knows that the user named an earlier run.
		request.Run = cmp.Or(report.RetryOf, id)
	}
	// Ask the read-only coordinator first. It answers "not found" if the request needs a new run. Any other answer, such as
	// a refusal or "nothing to retry", is final, and saves copying the store.
	if started, err := a.sendRetry(ctx, s, r, request); !errors.Is(err, errNotFound) {
		return started, err
	}
	if r.detach {
		return nil, errDetachEmbedded
	}
	return s.RetryInNewStore(ctx, request.ID, func(draft *session.Session) (*api.Started, error) {
		started, err := a.sendRetry(ctx, draft, r, request)
		if err != nil {
			return nil, err
		}
		retry, err := draft.Get(ctx, started.Run) // a corrected plan may have other stages
		if err != nil {
			return nil, err
		}
		retry.Run = report.Run // the draft is deleted after a refusal, so name a run that the user knows
		return started, a.refuseChangesBesideUp(ctx, retry, retry.Stages)
	})
}

// followRetry follows the run that a retry has started or joined. If that is not simply the retry that the user asked for,
// it first explains what happened.
func (a *app) followRetry(ctx context.Context, s *session.Session, r *retryArgs, started *api.Started) error {
	// An error here only makes the explanation less precise. If the error persists, following the run reports it.
	report, err := s.Get(ctx, started.Run)
	ended := !started.Ended.IsZero()
	switch {
	case started.Joined && started.Run == r.ID && r.ID != r.Run:
		return a.followStarted(ctx, s, started, r.detach)
	case ended && err == nil && report.Status != api.Succeeded:
		started.Ended = time.Time{}
		a.screen.Say("Run %s has just been retried, by run %s.", r.Run, started.Run)
	case ended && started.Run == r.Run:
		a.nothingToRetry = fmt.Sprintf("Nothing to retry: run %s succeeded %s.", r.Run, ago(started.Ended))
	case ended:
		a.nothingToRetry = fmt.Sprintf("Nothing to retry: run %s was retried, and run %s succeeded %s.",
			r.Run, started.Run, ago(started.Ended))
	case started.Joined:
		a.screen.Say("Run %s is being retried already, by run %s. Joining that run.", r.Run, started.Run)
	case started.Run == r.Run: // the targets are retried within the named run, as asked
	case started.Run != r.ID:
		a.screen.Say("Run %s is being retried already. The targets get another go in that retry, run %s.", r.Run, started.Run)
	case err == nil && report.RetryOf != r.Run:
		a.screen.Say("Run %s was retried before. Going on from its newest retry, run %s.", r.Run, report.RetryOf)
	}
	return a.followOrDetach(ctx, s, started, r.detach)
}

func ago(then time.Time) string {
	if time.Since(then) < time.Second {
		return "a moment ago"
	}
	return humanize.Time(then)
}
