package machine

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/muster-fleet/muster/internal/maas"
	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/worker"
)

// Wait serves maas.wait. A first try only looks, and fails as soon as the machine cannot get there by itself.
// A retry applies one remedy, to this machine alone and towards what is awaited.
func (a *Actions) Wait(ctx context.Context, t *worker.Task, p action.MAASWaitParams) error {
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

func (l *look) remedy(ctx context.Context, goals []maas.Status, p action.MAASWaitParams) error {
	status := l.machine.Status
	switch {
	case slices.Contains(goals, maas.Ready):
		switch {
		case status == maas.New || status == maas.FailedCommissioning:
			return l.commission(ctx)
		case status == maas.FailedTesting && p.OverrideFailedTesting && l.machine.OS == "": // else MAAS makes it Deployed
			return l.overrideTesting(ctx)
		case l.mayRelease() || status == maas.Allocated && !l.released:
			return l.release(ctx)
		}
	case slices.Contains(goals, maas.Deployed):
		image := imageOf(p.DistroSeries, p.HWEKernel, p.UserData)
		if image.DistroSeries == "" {
			had := cmp.Or(l.machineImage(), l.image)
			image.DistroSeries, image.HWEKernel = had.DistroSeries, cmp.Or(image.HWEKernel, had.HWEKernel)
		}
		switch {
		case l.mayRelease():
			return l.release(ctx)
		case status != maas.Ready && status != maas.Allocated:
		case image.DistroSeries == "":
			return worker.Fail(reasonWrongStatus, "%s, and nothing says what to install; set distro_series, or use maas.deploy",
				status)
		default:
			return l.install(ctx, image)
		}
	}
	return l.stuck(ctx, strings.Join(p.Status, " or "))
}
