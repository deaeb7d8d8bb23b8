package cli

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/dustin/go-humanize/english"

	"github.com/muster-fleet/muster/internal/app/embedded"
	"github.com/muster-fleet/muster/internal/service/allow"
	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/api"
)

// Runs take turns at a target only if they share a coordinator. So while `muster up` serves the data directory, new
// runs go to it, and no embedded run is set going that would change a target.

func (a *app) isUps(s *session) bool { return s.store == embedded.ServerStore(a.settings.Data) }

// reachUp returns a session with the `muster up` that serves the data directory, or nil if none does.
func (a *app) reachUp(ctx context.Context) (*session, error) {
	store := embedded.ServerStore(a.settings.Data)
	if !store.Exists() {
		return nil, nil
	}
	s, err := reach(ctx, store)
	if err != nil || s.lock != nil {
		s.close()
		return nil, err
	}
	s.OnDelay = func(err error) { a.screen.Say("waiting for a coordinator: %v", err) }
	return s, nil
}

// awaitUp waits for a `muster up` that has stopped to be started again, as the client of any other server would.
func (a *app) awaitUp(ctx context.Context) (*session, error) {
	a.screen.Say("`muster up` has stopped; waiting for it to be started again.")
	for {
		if s, err := a.reachUp(ctx); s != nil || err != nil {
			return s, err
		}
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-time.After(250 * time.Millisecond):
		}
	}
}

// useUp says that a command gives its work to `muster up`.
func (a *app) useUp() {
	a.drives = true
	a.screen.Say("Using the `muster up` that serves %s, with its settings and its locks.", a.settings.Data)
	if ids := embedded.Driven(a.settings.Data); len(ids) > 0 {
		a.screen.Say("warning: embedded runs are still under way, and take no turns with this one: %s",
			english.WordSeries(ids, "and"))
	}
}

// runOnUp starts a plan on `muster up`, unless the plan would then act on another site than the user's settings name,
// or do what they forbid.
func (a *app) runOnUp(ctx context.Context, up *session, c *checked, detach bool) error {
	if _, err := up.Get(ctx, c.request.ID); errors.Is(err, errNotFound) { // a run that exists is only joined
		if err := a.checkOwnSettings(up, c); err != nil {
			return err
		}
	} else if err != nil {
		return err
	}
	a.useUp()
	err := a.runOn(ctx, up, c, detach)
	if up.ownerLeft(err) {
		return api.Errorf(api.CodeUnavailable, "`muster up` has stopped, and its own output says why. "+
			"Start it again, and repeat this command with --id %s", c.request.ID)
	}
	return err
}

func (a *app) checkOwnSettings(up *session, c *checked) error {
	needs, wants := embedded.Needs(c.Plan, c.only), c.wants()
	for _, worker := range slices.Sorted(maps.Keys(wants)) {
		if len(wants[worker][allow.Secrets]) > 0 && !slices.Contains(needs, embedded.Secrets) {
			needs = append(needs, embedded.Secrets)
		}
		for _, kind := range slices.Sorted(maps.Keys(wants[worker])) {
			for _, name := range wants[worker][kind] {
				if err := a.settings.Allow.Check(kind, name); err != nil {
					return err
				}
			}
		}
	}
	if names := up.store.Differences(a.settings, needs); len(names) > 0 {
		return api.Errorf(api.CodeConflict,
			"`muster up` serves %s, so the run would go there, but that server does not have your %s.\n"+
				"To run with the server's settings: eval \"$(muster env)\"\n"+
				"To run with yours, restart `muster up` with them. For another site, give another --data.",
			a.settings.Data, english.WordSeries(names, "and"))
	}
	return nil
}

// refuseBesideUp keeps an embedded run from changing targets in these stages while `muster up` is running.
func (a *app) refuseBesideUp(ctx context.Context, report *api.Report, stages []api.Stage) error {
	changes := slices.IndexFunc(stages, func(stage api.Stage) bool {
		act, known := a.settings.Catalog.Action(stage.Action)
		return !known || act.Effect != action.Waits
	})
	if changes < 0 || report.Check {
		return nil
	}
	up, err := a.reachUp(ctx)
	if up == nil {
		return err
	}
	up.close()
	return api.Errorf(api.CodeConflict,
		"run %s has a store of its own, so its stage %s would not take turns with the runs of the `muster up` that serves %s.\n"+
			"Stop `muster up` until this run has ended, or give the plan to the server as a new run, with `muster run`.",
		report.Run, stages[changes].Name, a.settings.Data)
}
