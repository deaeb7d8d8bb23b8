package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/jonboulle/clockwork"
	"github.com/spf13/cobra"

	"github.com/muster-fleet/muster/internal/app/cli/view"
	"github.com/muster-fleet/muster/internal/app/embedded"
	"github.com/muster-fleet/muster/internal/wire/runid"
	"github.com/muster-fleet/muster/internal/wire/store"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/plan"
	"github.com/muster-fleet/muster/services/coordinator"
)

var (
	errDetach         = errors.New("--detach needs a server to go on with the run: start `muster up` first")
	errDetachEmbedded = errors.New("--detach needs a server to go on with the run, and this run has a store of its own")
)

// runFlags are those that `muster run` has besides the plan's.
type runFlags struct {
	id     string
	detach bool
}

func (a *app) runCommand() *cobra.Command {
	var (
		f planFlags
		r runFlags
	)
	cmd := &cobra.Command{
		Use: "run PLAN", Short: "Run a plan, or the plan of a model, and follow it",
		Example: "  muster run site.yaml --id build-417\n  muster run --model /srv/salt/reclass --limit 'cmp*' --check",
		RunE: func(cmd *cobra.Command, args []string) error {
			err := a.run(cmd.Context(), &f, args, r)
			if len(args) == 0 && (errors.Is(err, &api.Error{Code: api.CodeConflict}) || errors.Is(err, plan.ErrNobody)) {
				f.ungenerated = true // the run may itself have changed the model, and so the model's plan
				return a.run(cmd.Context(), &f, args, r)
			}
			return err
		},
	}
	f.register(cmd)
	f.registerCheck(cmd)
	a.verdictFlags(cmd)
	cmd.Flags().StringVar(&r.id, "id", "", "the run's `id`; the same id with the same plan joins or resumes that run")
	cmd.Flags().BoolVar(&r.detach, "detach", false, "print the id and leave the run to the server")
	return cmd
}

func (a *app) run(ctx context.Context, f *planFlags, args []string, r runFlags) error {
	c, err := a.loadPlan(f, args)
	if err != nil {
		return err
	}
	c.request.ID = cmp.Or(r.id, runid.New())
	if err := checkID(c.request.ID); err != nil {
		return err
	}
	if !a.settings.HasServer() {
		return a.runHere(ctx, c, r)
	}
	s, err := a.dial(ctx)
	if err != nil {
		return err
	}
	defer s.close()
	return a.runOn(ctx, s, c, r.detach)
}

func (a *app) runOn(ctx context.Context, s *session, c *checked, detach bool) error {
	if err := c.vet(ctx, s); err != nil {
		return err
	}
	started, err := a.start(ctx, s, c)
	if err != nil {
		return err
	}
	return a.proceed(ctx, s, started, detach)
}

// runHere runs a plan when no server has been named. An id names one run in the whole data directory, so a run that
// has the id is joined wherever it is. A new run goes to `muster up` if that is running.
func (a *app) runHere(ctx context.Context, c *checked, r runFlags) error {
	own, ups := embedded.RunStore(a.settings.Data, c.request.ID), embedded.ServerStore(a.settings.Data)
	if own.Exists() {
		if err := a.join(ctx, own, c, r.detach); !errors.Is(err, errNotFound) {
			return err
		}
	}
	up, err := a.reachUp(ctx)
	if err != nil {
		return err
	}
	if up != nil {
		defer up.close()
		return a.runOnUp(ctx, up, c, r.detach)
	}
	if r.id != "" && ups.Exists() {
		if err := a.join(ctx, ups, c, r.detach); !errors.Is(err, errNotFound) {
			return err
		}
	}
	if r.detach {
		return errDetach
	}
	return a.inNewStore(ctx, c)
}

// join follows a run that a store holds, if the plan asks for the very same. A coordinator that only reads can tell
// that, so a run is not woken by a request that is then refused.
func (a *app) join(ctx context.Context, store embedded.Store, c *checked, detach bool) error {
	s, err := a.read(ctx, store)
	if err != nil {
		return err
	}
	defer s.close()
	id := c.request.ID
	var started *api.Started
	if _, err = s.Get(ctx, id); err == nil {
		started, err = a.start(ctx, s, c)
	} else if errors.Is(err, errNotFound) && s.idle && a.isOwnStore(s, id) {
		s.shut() // whoever made the store was killed before the run began
		return cmp.Or(s.lock.Delete(), err)
	}
	if err == nil {
		err = a.wakeUnlessDetached(ctx, s, id, detach)
	}
	if s.ownerLeft(err) {
		return a.join(ctx, store, c, detach)
	}
	if err != nil {
		return err
	}
	return a.proceed(ctx, s, started, detach)
}

// inNewStore makes a store for a run, and follows the run. The store is deleted if the run is refused.
func (a *app) inNewStore(ctx context.Context, c *checked) error {
	store, needs := embedded.RunStore(a.settings.Data, c.request.ID), embedded.Needs(c.Plan, c.only)
	if _, err := a.services(store, needs); err != nil {
		return err
	}
	s, err := reach(ctx, store)
	if err != nil {
		return err
	}
	defer s.close()
	made := s.lock != nil && !store.Exists()
	if made {
		if err = s.lock.Init(a.settings.Model, nil); err == nil {
			err = store.SetLine(embedded.Line{})
		}
	}
	if err == nil && s.lock != nil {
		err = a.drive(ctx, s, needs, nil)
	}
	refused := err != nil
	var started *api.Started
	if err == nil {
		started, err = a.start(ctx, s, c)
		refusal, ok := errors.AsType[*api.Error](err)
		refused = ok && refusal.Code != api.CodeUnavailable
	}
	if made && refused {
		s.shut()
		err = errors.Join(err, s.lock.Delete())
	}
	if err != nil {
		return err
	}
	return a.proceed(ctx, s, started, false)
}

// inMemory runs a plan on a server that keeps nothing. Without a clock, it takes the real one.
func (a *app) inMemory(
	ctx context.Context, c *checked, clock clockwork.Clock, leader coordinator.Config, services []embedded.Service,
) error {
	s, err := a.scratch(ctx, clock, leader, services)
	if err != nil {
		return err
	}
	defer s.close()
	started, err := a.start(ctx, s, c)
	if err != nil {
		return err
	}
	return a.follow(ctx, s, started.Run)
}

func (a *app) scratch(
	ctx context.Context, clock clockwork.Clock, leader coordinator.Config, services []embedded.Service,
) (*session, error) {
	host, err := embedded.Scratch(a.settings.Catalog, "", clock, a.log)
	if err != nil {
		return nil, err
	}
	leader.Catalog, leader.Store = a.settings.Catalog, store.Layout{Memory: true, LogSize: 1 << 40}
	if err = host.Prepare(ctx, leader.Store); err == nil {
		err = host.Serve(ctx, append(services, embedded.Coordinator(leader))...)
	}
	if err != nil {
		host.Close()
		return nil, err
	}
	return (&session{host: host}).use(host.Conn), nil
}

// proceed goes on with a run that has been started or joined.
func (a *app) proceed(ctx context.Context, s *session, started *api.Started, detach bool) error {
	if started.Joined && (started.Ended.IsZero() || (!detach && !a.json)) {
		a.screen.Say("Run %s exists already.", started.Run)
	}
	return a.followOrDetach(ctx, s, started, detach)
}

// followOrDetach follows a run, or only names it.
func (a *app) followOrDetach(ctx context.Context, s *session, started *api.Started, detach bool) error {
	if a.repeats = !started.Ended.IsZero(); a.repeats && (detach || a.json) { // otherwise the summary says it
		a.screen.Say("%s", a.notice(s, started.Run, started.Ended))
	}
	if !detach {
		return a.follow(ctx, s, started.Run)
	}
	if a.missing(started.Missing); a.json {
		return view.JSON(a.Out, started)
	}
	_, err := fmt.Fprintln(a.Out, started.Run)
	return err
}
