package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/muster-fleet/muster/internal/app/cli/view"
	"github.com/muster-fleet/muster/internal/app/embedded"
	"github.com/muster-fleet/muster/internal/app/session"
	"github.com/muster-fleet/muster/internal/wire/runid"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/plan"
)

var (
	errDetachNoServer = errors.New("--detach needs a server to go on with the run: start `muster up` first")
	errDetachEmbedded = errors.New(
		"--detach needs a server to go on with the run, and this run has a store of its own; leave out --detach")
)

// runFlags are the flags that `muster run` has in addition to planFlags.
type runFlags struct {
	id, reason string
	labels     []string
	detach     bool
}

func (a *app) runCommand() *cobra.Command {
	var (
		f planFlags
		r runFlags
	)
	cmd := &cobra.Command{
		Use: "run PLAN", Short: "Run a plan, or the plan of a model, and follow it",
		Long: "PLAN is a file, or - for standard input. The command exits with the run's verdict.\n\n" +
			"If standard input and standard error are a terminal, `run` and `retry` ask before they release\n" +
			"machines or delete the disks of VMs. Elsewhere, as in CI, they do not ask. Closing the output\n" +
			"pipe, as `head` does, does not interrupt the run.",
		Example: "  muster run site.yaml --id build-417 --vars production.yaml\n" +
			"  muster run --model /srv/salt/reclass --limit 'cmp*' --check",
		RunE: func(cmd *cobra.Command, args []string) error {
			c, err := a.loadPlanToRun(&f, args)
			if err != nil {
				return err
			}
			return a.run(cmd.Context(), c, r)
		},
	}
	f.register(cmd)
	f.registerCheck(cmd)
	a.addVerdictFlags(cmd)
	a.addYesFlag(cmd)
	addReasonFlag(cmd, &r.reason)
	cmd.Flags().StringArrayVar(&r.labels, "label", nil, "label the run and its retries with `KEY=VALUE`, up to 16 times")
	cmd.Flags().StringVar(&r.id, "id", "", "the run's `id`; the same id with the same plan joins or resumes that run")
	cmd.Flags().BoolVar(&r.detach, "detach", false, "print the id and leave the run to the server")
	return cmd
}

// loadPlanToRun is loadPlan for `muster run`, whose command line must still join its run when it is repeated.
//
// That needs care for a model. While node files are missing, the model's plan begins with a generate stage that writes
// them. Afterwards the model's plan has no such stage, so the run has changed its own plan. The plan with the generate
// stage is therefore used in two cases:
//   - --limit picks no target in the current plan. It may pick the generate stage's target. This is decided here.
//   - The run's id exists with another plan. Only the coordinator knows that, so startOrJoin decides.
func (a *app) loadPlanToRun(f *planFlags, args []string) (*checkedPlan, error) {
	c, err := a.loadPlan(f, args)
	fromModel := len(args) == 0
	switch {
	case fromModel && errors.Is(err, plan.ErrNoTargets):
		c, unmatched, err := a.planWithGenerateStage(f)
		a.warn(unmatched)
		return c, err
	case fromModel && err == nil:
		c.modelFlags = f
	}
	return c, err
}

// startOrJoin submits a plan to the coordinator. If the plan is a model's, and its id belongs to a run with another plan,
// startOrJoin tries to join that run with the plan that has the generate stage. loadPlanToRun explains why.
func (a *app) startOrJoin(ctx context.Context, s *session.Session, c *checkedPlan) (*api.Started, error) {
	submit := func(c *checkedPlan) (*api.Started, error) {
		return a.confirming(ctx, func() (*api.Started, error) { return a.submit(ctx, s, c) })
	}
	started, err := submit(c)
	if c.modelFlags == nil || !errors.Is(err, &api.Error{Code: api.CodeConflict}) {
		return started, err
	}
	original, _, err := a.planWithGenerateStage(c.modelFlags) // the warnings have been printed for c
	if err != nil {
		return nil, err
	}
	original.request.ID, original.request.Reason, original.request.Labels = c.request.ID, c.request.Reason, c.request.Labels
	return submit(original)
}

func (a *app) run(ctx context.Context, c *checkedPlan, r runFlags) (err error) {
	c.request.ID, c.request.Reason = cmp.Or(r.id, runid.New()), r.reason
	c.request.Labels, err = parseLabels(r.labels)
	if err := cmp.Or(err, checkRunID(c.request.ID)); err != nil {
		return err
	}
	if !a.settings.HasServer() {
		return a.runLocally(ctx, c, r)
	}
	s, err := a.dial(ctx)
	if err != nil {
		return err
	}
	defer s.Close()
	return a.runOnServer(ctx, s, c, r.detach)
}

// runOnServer starts or joins a run on a server or on `muster up`, and follows it.
func (a *app) runOnServer(ctx context.Context, s *session.Session, c *checkedPlan, detach bool) error {
	if err := c.checkAllowed(ctx, s); err != nil {
		return err
	}
	started, err := a.startOrJoin(ctx, s, c)
	if err != nil {
		return err
	}
	return a.followStarted(ctx, s, started, detach)
}

// runLocally runs a plan when the settings name no server. An id is unique in the whole data directory, so an existing run
// with this id is joined in whichever store holds it. A new run goes to `muster up` if that is running, and otherwise gets
// a store of its own.
func (a *app) runLocally(ctx context.Context, c *checkedPlan, r runFlags) error {
	if store := a.runStore(c.request.ID); store.Exists() {
		if err := a.joinInStore(ctx, store, c, r.detach); !errors.Is(err, errNotFound) {
			return err
		}
	}
	up, err := a.connectToUp(ctx)
	if err != nil {
		return err
	}
	if up != nil {
		defer up.Close()
		return a.runOnUp(ctx, up, c, r.detach)
	}
	if r.id != "" && a.upStore().Exists() {
		if err := a.joinInStore(ctx, a.upStore(), c, r.detach); !errors.Is(err, errNotFound) {
			return err
		}
	}
	if r.detach {
		return errDetachNoServer
	}
	if err := a.checkPrometheus(c); err != nil {
		return err
	}
	start := func(s *session.Session) (*api.Started, error) { return a.startOrJoin(ctx, s, c) }
	s, started, err := a.sessions.StartInNewStore(ctx, c.request.ID, c.workers, start)
	if err != nil {
		return err
	}
	defer s.Close()
	return a.followStarted(ctx, s, started, false)
}

// joinInStore joins the run that has the plan's id in a store, and follows it. The error matches errNotFound if the store
// has no such run.
func (a *app) joinInStore(ctx context.Context, store embedded.Store, c *checkedPlan, detach bool) error {
	for {
		s, err := a.sessions.Read(ctx, store)
		if err != nil {
			return err
		}
		started, err := a.joinAndResume(ctx, s, c, detach)
		if s.OwnerLeft(err) {
			s.Close()
			continue
		}
		if err == nil {
			err = a.followStarted(ctx, s, started, detach)
		}
		s.Close()
		return err
	}
}

// joinAndResume joins an existing run, and resumes it if it is interrupted. Joining comes first: a read-only coordinator
// can already tell whether the plans match, so a request that is refused does not resume the run.
func (a *app) joinAndResume(ctx context.Context, s *session.Session, c *checkedPlan, detach bool) (*api.Started, error) {
	id := c.request.ID
	_, err := s.Get(ctx, id)
	if errors.Is(err, errNotFound) && s.Mode() == session.Reading && s.UsesStoreOf(id) {
		// The process that created this store was killed before it started the run.
		return nil, cmp.Or(s.DeleteStore(), err)
	}
	if err != nil {
		return nil, err
	}
	started, err := a.startOrJoin(ctx, s, c)
	if err != nil {
		return nil, err
	}
	return started, a.resumeUnlessDetached(ctx, s, id, detach)
}

// followStarted tells the user if the run was joined instead of started, and then calls followOrDetach.
func (a *app) followStarted(ctx context.Context, s *session.Session, started *api.Started, detach bool) error {
	printsNotice := !started.Ended.IsZero() && (detach || a.json) // followOrDetach then says that the run has ended
	if started.Joined && !printsNotice {
		a.screen.Say("Run %s exists already.", started.Run)
	}
	return a.followOrDetach(ctx, s, started, detach)
}

// followOrDetach follows a run to its end. With --detach, it only prints the run's id.
func (a *app) followOrDetach(ctx context.Context, s *session.Session, started *api.Started, detach bool) error {
	a.alreadyEnded = !started.Ended.IsZero()
	if a.alreadyEnded && (detach || a.json) { // otherwise the notice is part of the summary
		a.screen.Say("%s", a.endedNotice(started.Run, started.Ended))
	}
	if !detach {
		return a.follow(ctx, s, started.Run)
	}
	a.warnMissingWorkers(started.Missing)
	if report, err := s.Get(ctx, started.Run); err == nil { // the run has started, so an error must not fail the command
		a.sayIfPaused(report)
		for _, approval := range report.Approvals {
			a.screen.Say("Stage %s is waiting for approval: %s", approval.Stage, approval.Command)
		}
	}
	if a.json {
		return view.JSON(a.Out, started)
	}
	_, err := fmt.Fprintln(a.Out, started.Run)
	return err
}
