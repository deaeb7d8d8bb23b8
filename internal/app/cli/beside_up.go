package cli

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/dustin/go-humanize/english"

	"github.com/muster-fleet/muster/internal/app/embedded"
	"github.com/muster-fleet/muster/internal/app/session"
	"github.com/muster-fleet/muster/internal/service/allow"
	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/api"
)

// This file keeps embedded runs from colliding with the runs of `muster up`.
//
// A coordinator lets only one of its runs change a target at a time, but it knows nothing of another coordinator's runs.
// So while `muster up` serves the data directory, new runs are sent to it, and an embedded run is not resumed or retried
// if it could change a target.

// connectToUp returns a Guest session with the `muster up` that serves the data directory, or nil if none is running.
func (a *app) connectToUp(ctx context.Context) (*session.Session, error) {
	if !a.upStore().Exists() {
		return nil, nil
	}
	s, err := a.sessions.LockOrConnect(ctx, a.upStore())
	if err != nil {
		return nil, err
	}
	if s.Mode() != session.Guest {
		s.Close()
		return nil, nil
	}
	s.OnDelay = func(err error) { a.screen.Say("waiting for a coordinator: %v", err) }
	return s, nil
}

// awaitUpRestart waits until a `muster up` that has stopped is started again, and connects to it.
func (a *app) awaitUpRestart(ctx context.Context) (*session.Session, error) {
	a.screen.Say("`muster up` has stopped; waiting for it to be started again.")
	for {
		if s, err := a.connectToUp(ctx); s != nil || err != nil {
			return s, err
		}
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-time.After(250 * time.Millisecond):
		}
	}
}

// useUp tells the user that the command sends its work to `muster up`. From then on, follow waits for `muster up` to
// come back if it stops.
func (a *app) useUp() {
	a.takesOver = true
	a.screen.Say("Using the `muster up` that serves %s, with its settings and its locks.", a.settings.Data)
	if ids := embedded.ServedRunIDs(a.settings.Data); len(ids) > 0 {
		a.screen.Say("warning: embedded runs are still under way, and may change a target at the same time as this run: %s",
			english.WordSeries(ids, "and"))
	}
}

// runOnUp starts or joins a run on `muster up`, and follows it.
func (a *app) runOnUp(ctx context.Context, up *session.Session, c *checkedPlan, detach bool) error {
	// The settings matter only for a new run. An existing run is just joined.
	_, err := up.Get(ctx, c.request.ID)
	if errors.Is(err, errNotFound) {
		err = a.checkUpHonoursSettings(c)
	}
	if err != nil {
		return err
	}
	a.useUp()
	err = a.runOnServer(ctx, up, c, detach)
	if up.OwnerLeft(err) {
		return api.Errorf(api.CodeUnavailable, "`muster up` has stopped, and its own output says why. "+
			"Start it again, and repeat this command with --id %s", c.request.ID)
	}
	return err
}

// checkUpHonoursSettings returns an error if running the plan on `muster up` would go against the user's own settings:
// the plan does something that the user's allow lists forbid, or `muster up` acts on a different site.
func (a *app) checkUpHonoursSettings(c *checkedPlan) error {
	questions := c.allowQuestions()
	usesSecrets := false
	for _, worker := range slices.Sorted(maps.Keys(questions)) {
		usesSecrets = usesSecrets || len(questions[worker][allow.Secrets]) > 0
		for _, kind := range slices.Sorted(maps.Keys(questions[worker])) {
			for _, name := range questions[worker][kind] {
				if err := a.settings.Allow.Check(kind, name); err != nil {
					return err
				}
			}
		}
	}
	compared := slices.Clone(c.workers)
	if usesSecrets {
		compared = append(compared, embedded.SecretsDir)
	}
	if names := a.upStore().DifferingSettings(a.settings, compared); len(names) > 0 {
		return api.Errorf(api.CodeConflict,
			"`muster up` serves %s, so the run would go there, but that server does not have your %s.\n"+
				"To run with the server's settings: eval \"$(muster env)\"\n"+
				"To run with yours, restart `muster up` with them. For another site, give another --data.",
			a.settings.Data, english.WordSeries(names, "and"))
	}
	return nil
}

// refuseChangesBesideUp returns an error if `muster up` is running and one of the given stages of an embedded run could
// change a target.
func (a *app) refuseChangesBesideUp(ctx context.Context, report *api.Report, stages []api.Stage) error {
	firstChanging := slices.IndexFunc(stages, func(stage api.Stage) bool {
		declared, known := a.settings.Catalog.Action(stage.Action)
		isBlock := len(stage.Stages) > 0 // only its inner stages have actions
		return !isBlock && (!known || declared.Effect != action.Waits)
	})
	if firstChanging < 0 || report.Check {
		return nil
	}
	up, err := a.connectToUp(ctx)
	if up == nil {
		return err
	}
	up.Close()
	return api.Errorf(api.CodeConflict,
		"run %s has a store of its own, so its stage %s could change a target at the same time as a run of "+
			"the `muster up` that serves %s.\n"+
			"Stop `muster up` until this run has ended, or give the plan to the server as a new run, with `muster run`.",
		report.Run, stages[firstChanging].Name, a.settings.Data)
}

// stagesToCome returns the stages in which an unfinished run may still begin work.
func stagesToCome(report *api.Report) []api.Stage {
	if report.Status == api.Stopping {
		return stagesAfterStop(report, false)
	}
	return slices.DeleteFunc(slices.Clone(report.Stages), func(stage api.Stage) bool { return stage.Status.Final() })
}

// stagesAfterStop returns the stages in which a run may begin work even after it has been stopped. These are the unfinished
// inner stages of each block that has a target inside. now stands for `cancel --now`, which leaves only rollback and
// always.
func stagesAfterStop(report *api.Report, now bool) (stages []api.Stage) {
	inside := map[string]int{}
	for _, stage := range report.Stages {
		inside[stage.Name] = stage.Running
		unfinished := stage.Total - stage.Succeeded - stage.Failed - stage.Skipped
		skipped := now && stage.Part == api.PartStages
		if inside[stage.Block] > 0 && unfinished > 0 && !skipped {
			stages = append(stages, stage)
		}
	}
	return stages
}
