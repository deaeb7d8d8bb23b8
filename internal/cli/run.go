package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/jonboulle/clockwork"
	"github.com/spf13/cobra"

	"github.com/muster-fleet/muster/internal/local"
	"github.com/muster-fleet/muster/internal/runid"
	"github.com/muster-fleet/muster/internal/store"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/plan"
	"github.com/muster-fleet/muster/services/coordinator"
)

var errDetach = errors.New("--detach needs a server to go on with the run: start `muster up`, then eval \"$(muster env)\"")

func (a *app) runCommand() *cobra.Command {
	var (
		f      planFlags
		id     string
		detach bool
	)
	cmd := &cobra.Command{
		Use: "run PLAN", Short: "Run a plan, or the plan of a model, and follow it",
		Example: "  muster run site.yaml --id build-417\n  muster run --model /srv/salt/reclass --limit 'cmp*' --check",
		RunE: func(cmd *cobra.Command, args []string) error {
			id = cmp.Or(id, runid.New())
			err := a.run(cmd.Context(), &f, args, id, detach)
			if len(args) == 0 && (errors.Is(err, &api.Error{Code: api.CodeConflict}) || errors.Is(err, plan.ErrNobody)) {
				f.ungenerated = true // the run may itself have changed the model, and so the model's plan
				return a.run(cmd.Context(), &f, args, id, detach)
			}
			return err
		},
	}
	f.register(cmd)
	f.registerCheck(cmd)
	a.verdictFlags(cmd)
	cmd.Flags().StringVar(&id, "id", "", "the run's `id`; the same id with the same plan joins or resumes that run")
	cmd.Flags().BoolVar(&detach, "detach", false, "print the id and leave the run to the server")
	return cmd
}

func (a *app) run(ctx context.Context, f *planFlags, args []string, id string, detach bool) error {
	c, err := a.loadPlan(f, args)
	if err != nil {
		return err
	}
	c.request.ID = id
	switch err := checkID(id); {
	case err != nil:
		return err
	case a.settings.HasServer():
		return a.runOnServer(ctx, c, detach)
	case detach:
		return errDetach
	}
	return a.runEmbedded(ctx, c)
}

func (a *app) runOnServer(ctx context.Context, c *checked, detach bool) error {
	s, err := a.dial(ctx)
	if err != nil {
		return err
	}
	defer s.close()
	if err := c.vet(ctx, s); err != nil {
		return err
	}
	started, err := a.start(ctx, s, c)
	if err != nil {
		return err
	}
	return a.proceed(ctx, s, started, detach)
}

func (a *app) runEmbedded(ctx context.Context, c *checked) error {
	id := c.request.ID
	start := func(s *session) (*api.Started, error) { return a.start(ctx, s, c) }
	if local.RunStore(a.settings.Data, id).Exists() {
		// A store has no run if whoever made it was killed before the run began.
		if err := a.join(ctx, id, start); !errors.Is(err, &api.Error{Code: api.CodeNotFound}) {
			return err
		}
	}
	return a.inNewStore(ctx, id, local.Needs(c.Plan, c.only), nil, start)
}

// join follows an embedded run that exists, if start asks for the very same. A coordinator that only reads can tell
// that, so a run is not woken by a request that is then refused.
func (a *app) join(ctx context.Context, id string, start func(*session) (*api.Started, error)) error {
	s, err := a.read(ctx, local.RunStore(a.settings.Data, id))
	if err != nil {
		return err
	}
	defer s.close()
	started, err := start(s)
	if err == nil {
		err = a.wake(ctx, s, id, nil)
	}
	if s.ownerLeft(err) {
		return a.join(ctx, id, start)
	}
	if err != nil {
		return err
	}
	return a.proceed(ctx, s, started, false)
}

// inNewStore makes a store for the run that start begins, and follows that. The store is removed if the run is refused.
// from, if not nil, is the session of a finished run, which the store begins as a copy of.
func (a *app) inNewStore(
	ctx context.Context, id string, needs []string, from *session, start func(*session) (*api.Started, error),
) error {
	store := local.RunStore(a.settings.Data, id)
	var source *local.Lock
	origin := store
	if from != nil {
		from.shut()
		source, origin = from.lock, from.store
	}
	if _, err := a.services(origin, needs); err != nil {
		return err
	}
	s, err := reach(ctx, store)
	if err != nil {
		return err
	}
	defer s.close()
	made := s.lock != nil && !store.Exists()
	if s.lock != nil {
		if err = s.lock.Init(a.settings.Model, source); from != nil {
			from.close()
		}
		if err == nil {
			err = a.drive(ctx, s, needs, nil)
		}
	}
	refused := err != nil
	var started *api.Started
	if err == nil {
		started, err = start(s)
		refusal, ok := errors.AsType[*api.Error](err)
		refused = ok && refusal.Code != api.CodeUnavailable
	}
	if made && refused {
		s.shut()
		err = errors.Join(err, os.RemoveAll(string(store)))
	}
	if err != nil {
		return err
	}
	return a.proceed(ctx, s, started, false)
}

// inMemory runs a plan on a server that keeps nothing. Without a clock, it takes the real one.
func (a *app) inMemory(
	ctx context.Context, c *checked, clock clockwork.Clock, leader coordinator.Config, services []local.Service,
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
	ctx context.Context, clock clockwork.Clock, leader coordinator.Config, services []local.Service,
) (*session, error) {
	host, err := local.Scratch(clock, a.log)
	if err != nil {
		return nil, err
	}
	leader.Store = store.Layout{Memory: true, LogSize: 1 << 40}
	if err = host.Prepare(ctx, leader.Store); err == nil {
		err = host.Serve(ctx, append(services, local.Coordinator(leader))...)
	}
	if err != nil {
		host.Close()
		return nil, err
	}
	return (&session{host: host}).use(host.Conn), nil
}

// proceed follows a run that has been started, or only names it.
func (a *app) proceed(ctx context.Context, s *session, started *api.Started, detach bool) error {
	a.repeats = !started.Ended.IsZero()
	switch {
	case a.repeats && (detach || a.json): // otherwise the summary says it
		a.screen.Say("%s", api.RepeatNotice(started.Run, started.Ended, time.Now()))
	case started.Joined:
		a.screen.Say("Run %s exists already.", started.Run)
	}
	if !detach {
		return a.follow(ctx, s, started.Run)
	}
	if a.missing(started.Missing); a.json {
		return a.printJSON(started)
	}
	_, err := fmt.Fprintln(a.Out, started.Run)
	return err
}
