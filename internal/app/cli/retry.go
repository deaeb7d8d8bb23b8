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
	"github.com/muster-fleet/muster/internal/wire/runid"
	"github.com/muster-fleet/muster/pkg/api"
)

// retry is one `muster retry`.
type retry struct {
	api.RetryRequest
	detach bool
	// given is when the command was given.
	given time.Time
}

func (a *app) retryCommand() *cobra.Command {
	r := retry{given: time.Now()}
	var limit string
	cmd := &cobra.Command{
		Use: "retry RUN", Short: "Give failed targets another go, and follow the run",
		Long: "Makes failed targets, and what failed or was skipped because of them, unfinished again. A run that is under\n" +
			"way goes on with them. After it has ended, a new run starts that keeps the work that succeeded.\n\n" +
			"If RUN has been retried already, the newest of its retries is taken in its place. That one is joined if it is\n" +
			"under way, and nothing is done if it has succeeded.",
		Example: "  muster retry build-417\n  muster retry build-417 --limit 'kvm02*' --from deploy",
	}
	a.verdictFlags(cmd)
	flags := cmd.Flags()
	flags.StringVarP(&limit, "limit", "l", "", "the targets that an Ansible `pattern` picks, not all that failed")
	flags.StringVar(&r.From, "from", "", "redo their finished work too, and their children's, from this `stage` on")
	flags.StringVar(&r.ID, "id", "", "the new run's `id`, if the run has ended")
	flags.BoolVar(&r.detach, "detach", false, "print the id and leave the run going")
	return a.withRun(cmd, func(ctx context.Context, s *session, id string) (err error) {
		r.Run, r.ID = id, cmp.Or(r.ID, runid.New())
		if r.Limit, err = expandLimit(limit); err != nil {
			return err
		}
		if err := cmp.Or(checkID(r.ID), checkSize(r.Limit, nil)); err != nil {
			return err
		}
		report, err := s.Get(ctx, id)
		switch {
		case err != nil:
			return err
		case !a.isOwnStore(s, id):
			return a.retryOnServer(ctx, s, r)
		case !report.Status.Final():
			started, err := a.retryWithin(ctx, s, r, report)
			if err != nil {
				return err
			}
			return a.followRetry(ctx, s, r, started)
		case r.ID == id:
			return errors.New("the new run needs an id of its own")
		}
		s.close()
		if flags.Changed("id") {
			if err := a.refuseUpsID(ctx, r.ID); err != nil {
				return err
			}
		}
		for {
			if err := a.retryLine(ctx, r, report); !errors.Is(err, errLookAgain) {
				return err
			}
		}
	})
}

func (a *app) retryOnServer(ctx context.Context, s *session, r retry) error {
	if a.isUps(s) {
		if s.idle {
			return errUpIsDown
		}
		if embedded.RunStore(a.settings.Data, r.ID).Exists() {
			return errTaken(r.ID)
		}
		a.useUp()
	}
	started, err := s.Retry(ctx, r.RetryRequest)
	if err != nil {
		return err
	}
	return a.followRetry(ctx, s, r, started)
}

// retryWithin retries an embedded run that has not ended.
func (a *app) retryWithin(ctx context.Context, s *session, r retry, report *api.Report) (*api.Started, error) {
	if r.detach && s.idle {
		return nil, errDetachEmbedded
	}
	if err := a.refuseBesideUp(ctx, report, report.Stages); err != nil {
		return nil, err
	}
	if s.idle {
		if err := a.drive(ctx, s, report.Services, nil); err != nil {
			return nil, err
		}
	}
	r.Run, r.ID = report.Run, report.Run // which refuses a new run in this store, should the run end this very moment
	return s.Retry(ctx, r.RetryRequest)
}

// errLookAgain means that another process has changed the line, or is about to let go of its newest run.
var errLookAgain = errors.New("the line of retries has changed")

func errTaken(id string) error {
	return api.Errorf(api.CodeConflict, "run %s exists, and is no retry of this run; choose another id", id)
}

// refuseUpsID keeps an embedded run from hiding a run of `muster up` that has the same id.
func (a *app) refuseUpsID(ctx context.Context, id string) error {
	store := embedded.ServerStore(a.settings.Data)
	if !store.Exists() {
		return nil
	}
	s, err := a.read(ctx, store)
	if err != nil {
		return err
	}
	defer s.close()
	switch _, err = s.Get(ctx, id); {
	case err == nil:
		return errTaken(id)
	case errors.Is(err, errNotFound):
		return nil
	}
	return err
}

// retryLine retries the newest run in the line of an embedded run that has ended. Only the process that holds the
// newest run's lock adds to the line, and it holds that lock until the new run's store exists.
func (a *app) retryLine(ctx context.Context, r retry, named *api.Report) error {
	lines, err := a.lines(ctx, named.Started)
	if err != nil {
		return fmt.Errorf("%w\nRepair or delete that run's store, so that no work is done twice", err)
	}
	retries := lines.After(named)
	id := named.Run
	if slices.Contains(retries, r.ID) {
		id = r.ID // the same command has been given before
	} else if len(retries) > 0 {
		id = retries[len(retries)-1]
	}
	s, err := a.read(ctx, embedded.RunStore(a.settings.Data, id))
	if errors.Is(err, errNotFound) && id != named.Run {
		return errLookAgain
	} else if err != nil {
		return err
	}
	defer s.close()
	started, err := a.joinOrExtend(ctx, s, r, named, id, retries)
	switch {
	case s.ownerLeft(err):
		return errLookAgain
	case err != nil:
		return err
	}
	return a.followRetry(ctx, s, r, started)
}

// joinOrExtend decides what a retry does, given the session of the run id. If that is to start a new run, the session
// becomes the new run's.
func (a *app) joinOrExtend(
	ctx context.Context, s *session, r retry, named *api.Report, id string, retries []string,
) (*api.Started, error) {
	report, err := s.Get(ctx, id)
	if err != nil {
		return nil, err
	}
	// same is answered, and starts nothing, only if this run was started with the same --limit and --from.
	same := api.RetryRequest{Run: report.RetryOf, ID: id, Limit: r.Limit, From: r.From}
	// A retry that was under way when the command was given is joined, however soon it ends.
	joins := id != named.Run && report.Status != api.SetAside &&
		(!report.Status.Final() || (report.Finished.After(r.given) && report.Finished.Before(time.Now())))
	if joins && r.Limit+r.From != "" {
		if _, err = s.Retry(ctx, same); s.ownerLeft(err) {
			return nil, err
		}
		joins = err == nil
	}
	switch {
	case id == r.ID:
		started, err := s.Retry(ctx, same)
		if err != nil {
			return nil, err
		}
		return started, a.wakeUnlessDetached(ctx, s, id, r.detach)
	case joins:
		return &api.Started{Run: id, Joined: true}, a.wakeUnlessDetached(ctx, s, id, r.detach)
	case !report.Status.Final():
		return a.retryWithin(ctx, s, r, report)
	case s.lock == nil:
		return nil, cmp.Or(s.awaitOwner(ctx), errLookAgain)
	}
	if lines, _ := embedded.ReadLines(a.settings.Data, named.Started); !slices.Equal(lines.After(named), retries) {
		return nil, errLookAgain
	}
	request := r.RetryRequest
	if id != named.Run { // the coordinator goes on from there to this run, and knows that the user named an earlier one
		request.Run = cmp.Or(report.RetryOf, id)
	}
	// A coordinator that only reads answers as a leader would, except that it finds no run where a leader would start one.
	if started, err := s.Retry(ctx, request); !errors.Is(err, errNotFound) {
		return started, err
	}
	if err := a.refuseBesideUp(ctx, report, report.Stages); err != nil {
		return nil, err
	}
	if r.detach {
		return nil, errDetachEmbedded
	}
	return a.extend(ctx, s, request, report)
}

// extend starts the retry of the session's run, in a store that begins as a copy. The store exists only once the new
// run is in it, and no worker starts before that. So a kill leaves either a run that can be resumed, or no trace.
func (a *app) extend(ctx context.Context, s *session, request api.RetryRequest, from *api.Report) (*api.Started, error) {
	store := embedded.RunStore(a.settings.Data, request.ID)
	if store.Exists() {
		return nil, errTaken(request.ID)
	}
	services, err := a.services(s.store, from.Services)
	if err != nil {
		return nil, err
	}
	embedded.DeleteDrafts(a.settings.Data)
	next, err := reach(ctx, store)
	if err != nil {
		return nil, err
	}
	if next.lock == nil || store.Exists() {
		next.close()
		return nil, errTaken(request.ID)
	}
	s.shut()
	started, err := a.startInCopy(ctx, next, s.lock, request)
	if err != nil {
		next.shut()
		err = errors.Join(err, next.lock.Delete())
		next.close()
		return nil, err
	}
	s.close()
	*s = *next
	return started, s.host.Serve(ctx, services...)
}

func (a *app) startInCopy(
	ctx context.Context, s *session, from *embedded.Lock, request api.RetryRequest,
) (*api.Started, error) {
	if err := s.lock.Init(a.settings.Model, from); err != nil {
		return nil, err
	}
	if err := a.lead(ctx, s, nil); err != nil {
		return nil, err
	}
	started, err := s.Retry(ctx, request)
	if err != nil {
		return nil, err
	}
	runs, err := s.Runs(ctx)
	if err == nil {
		err = s.store.SetLine(embedded.LineOf(request.ID, runs))
	}
	if err == nil {
		err = s.lock.Keep()
	}
	return started, err
}

// followRetry says what has become of a retry, if that is not simply what was asked, and goes on with the run.
func (a *app) followRetry(ctx context.Context, s *session, r retry, started *api.Started) error {
	report, err := s.Get(ctx, started.Run) // without it less is said, and following the run meets the error again
	switch ended := !started.Ended.IsZero(); {
	case started.Joined && started.Run == r.ID && r.ID != r.Run:
		return a.proceed(ctx, s, started, r.detach)
	case ended && err == nil && report.Status != api.Succeeded:
		started.Ended = time.Time{}
		a.screen.Say("Run %s has just been retried, by run %s.", r.Run, started.Run)
	case ended && started.Run == r.Run:
		s.notice = fmt.Sprintf("Nothing to retry: run %s succeeded %s.", r.Run, humanize.Time(started.Ended))
	case ended:
		s.notice = fmt.Sprintf("Nothing to retry: run %s was retried, and run %s succeeded %s.",
			r.Run, started.Run, humanize.Time(started.Ended))
	case started.Joined:
		a.screen.Say("Run %s is being retried already, by run %s. Joining that run.", r.Run, started.Run)
	case started.Run == r.Run:
	case started.Run != r.ID:
		a.screen.Say("Run %s is being retried already. The targets get another go in that retry, run %s.", r.Run, started.Run)
	case err == nil && report.RetryOf != r.Run:
		a.screen.Say("Run %s was retried before. Going on from its newest retry, run %s.", r.Run, report.RetryOf)
	}
	return a.followOrDetach(ctx, s, started, r.detach)
}
