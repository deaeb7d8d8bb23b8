package machine

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/muster-fleet/muster/internal/backend/maas"
	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/maas-watcher/spec"
)

// Wait serves maas.wait. A first try only looks, and fails as soon as the machine cannot get there by itself.
// A retry applies one remedy, to this machine alone and towards what is awaited.
func (a *Actions) Wait(ctx context.Context, t *worker.Task, p spec.WaitParams) error {
	l, err := a.look(ctx, t)
	if err != nil {
		return err
	}
	if !l.exists {
		return l.notFound()
	}
	var goals []maas.Status
	for _, name := range p.Status {
		goal, _ := maas.ParseStatus(name) // Validate has parsed it
		goals = append(goals, goal)
	}
	if t.Retry {
		if err := l.recollect(ctx, maas.Commissioning, maas.Deploying); err != nil {
			return err
		}
	}
	status := l.machine.Status
	if p.IgnoreDeployedMachines && status == maas.Deployed {
		switch awaited, err := l.awaitedDeployment(ctx, goals); {
		case err != nil:
			return err
		case !awaited:
			return l.ignore()
		}
	}
	if status == maas.Deployed && slices.Contains(goals, status) {
		if err := l.hasImage(imageOf(p.DistroSeries, p.HWEKernel, nil)); err != nil {
			return err
		}
	}
	switch {
	case slices.Contains(goals, status):
		return l.succeed("%s", status)
	case slices.ContainsFunc(goals, status.LeadsTo), !status.Known(),
		p.IgnoreDeployedMachines && status == maas.Deploying,
		t.Retry && (status == maas.Releasing || status == maas.DiskErasing):
		return l.still()
	case t.Retry && !l.started:
		return l.remedy(ctx, goals, p)
	}
	return l.stuck(ctx, strings.Join(p.Status, " or "))
}

// awaitedDeployment tells a machine that became Deployed while that was awaited from one that was when first seen.
func (l *look) awaitedDeployment(ctx context.Context, goals []maas.Status) (bool, error) {
	switch {
	case !slices.Contains(goals, maas.Deployed):
		return false, nil
	case l.undeployed || l.task.Retry:
		return true, nil
	case !l.inherited:
		return false, nil
	}
	// From 3.6 on, MAAS may log only the start of an installation.
	_, entered, err := l.enteredDuringTry(ctx, maas.Deployed, maas.Deploying)
	return entered, err
}

func (l *look) remedy(ctx context.Context, goals []maas.Status, p spec.WaitParams) error {
	status := l.machine.Status
	switch {
	case slices.Contains(goals, maas.Ready):
		switch {
		case status == maas.New || status == maas.FailedCommissioning:
			return l.commission(ctx, p.SkipBMCConfig || l.intent.skipsBMC[l.task.Target])
		case status == maas.FailedTesting && p.OverrideFailedTesting && l.machine.OS == "": // else MAAS makes it Deployed
			return l.overrideTesting(ctx)
		case l.mayRelease():
			return l.release(ctx)
		case status == maas.Allocated: // a wait for Ready allocates nothing, so someone else holds it
			if err := l.mayTake(ctx); err != nil {
				return err
			}
			return l.fail(reasonNotOurs, "%s; this stage did not allocate it, so use maas.release to give it back", l.describe(ctx))
		}
	case slices.Contains(goals, maas.Deployed):
		switch {
		case !l.mayRelease() && status != maas.Ready && status != maas.Allocated:
		case p.DistroSeries == "": // MAAS does not give back user data, so the last installation cannot be repeated
			return l.fail(cmp.Or(failures[status].reason, reasonWrongStatus),
				"%s; a retry installs only if the stage sets distro_series, and user_data if the machine needs any", l.describe(ctx))
		case l.mayRelease():
			return l.release(ctx)
		default:
			return l.install(ctx, imageOf(p.DistroSeries, p.HWEKernel, p.UserData))
		}
	}
	return l.stuck(ctx, strings.Join(p.Status, " or "))
}
