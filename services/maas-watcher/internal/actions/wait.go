package actions

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/muster-fleet/muster/internal/backend/maas"
	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/maas-watcher/spec"
)

// Wait serves maas.wait. The first try changes nothing, and fails as soon as the machine cannot reach a wanted status
// by itself. Each retry takes one step to recover the machine, such as commissioning it again.
func (h *Handlers) Wait(ctx context.Context, t *worker.Task, p spec.WaitParams) error {
	l, err := h.newLook(ctx, t)
	if err != nil {
		return err
	}
	if !l.exists {
		return l.notFound()
	}
	var goals []maas.Status
	for _, name := range p.Status {
		goal, _ := maas.ParseStatus(name) // Validate has already checked the name
		goals = append(goals, goal)
	}
	if t.Retry {
		if err := l.recoverStarted(ctx, maas.Commissioning, maas.Deploying); err != nil {
			return err
		}
	}
	status := l.machine.Status
	if p.IgnoreDeployedMachines && status == maas.Deployed {
		awaited, err := l.deployedWhileWaiting(ctx, goals)
		if err != nil {
			return err
		}
		if !awaited {
			return l.ignore()
		}
	}
	if status == maas.Deployed && slices.Contains(goals, status) {
		if err := l.checkImage(imageOf(p.DistroSeries, p.HWEKernel, nil)); err != nil {
			return err
		}
	}
	switch {
	case slices.Contains(goals, status):
		return l.succeed("%s", status)
	case slices.ContainsFunc(goals, status.LeadsTo), !status.Known(),
		p.IgnoreDeployedMachines && status == maas.Deploying,
		t.Retry && (status == maas.Releasing || status == maas.DiskErasing):
		l.saveOutputOnTimeout(ctx)
		return l.keepWaiting()
	case t.Retry && !l.started:
		return l.remedy(ctx, goals, p)
	}
	return l.failStuck(ctx, strings.Join(p.Status, " or "))
}

// deployedWhileWaiting reports whether this stage waits for Deployed, and the machine became Deployed during the wait.
// It is false for a machine that was already Deployed when the stage first saw it.
func (l *look) deployedWhileWaiting(ctx context.Context, goals []maas.Status) (bool, error) {
	switch {
	case !slices.Contains(goals, maas.Deployed):
		return false, nil
	case l.sawNotDeployed || l.task.Retry:
		return true, nil
	case !l.inherited:
		return false, nil
	}
	// MAAS 3.6 and later may log only the start of an installation, so look for Deploying too.
	_, entered, err := l.enteredDuringTry(ctx, maas.Deployed, maas.Deploying)
	return entered, err
}

// remedy takes the step that moves a stuck machine towards one of the goals. If there is no such step, it fails the
// try.
func (l *look) remedy(ctx context.Context, goals []maas.Status, p spec.WaitParams) error {
	status := l.machine.Status
	switch {
	case slices.Contains(goals, maas.Ready):
		switch {
		case status == maas.New || status == maas.FailedCommissioning:
			return l.commission(ctx, p.SkipBMCConfig || l.index.skipsBMC[l.task.Target])
		case status == maas.FailedTesting && p.OverrideFailedTesting && l.machine.OS == "":
			// Overriding the failed tests is safe only for a machine without an OS. A machine with an OS would become Deployed
			// instead of Ready.
			return l.overrideTesting(ctx)
		case l.mayRelease():
			return l.releaseFailed(ctx)
		case status == maas.Allocated: // a wait for Ready never allocates a machine, so someone else did
			if err := l.checkAvailable(ctx); err != nil {
				return err
			}
			return l.fail(spec.ReasonNotOurs, "%s; this stage did not allocate the machine, so a retry will not release it; "+
				"use maas.release", l.describe(ctx))
		}
	case slices.Contains(goals, maas.Deployed):
		switch {
		case !l.mayRelease() && status != maas.Ready && status != maas.Allocated: // there is no remedy
		case p.DistroSeries == "":
			// Without distro_series, do not install. Repeating the last installation is not possible, because MAAS does not
			// return its user data.
			return l.fail(cmp.Or(failures[status].reason, spec.ReasonWrongStatus),
				"%s; a retry installs only if the stage sets distro_series; also set user_data if the machine needs it",
				l.describe(ctx))
		case l.mayRelease():
			return l.releaseFailed(ctx)
		default:
			return l.install(ctx, imageOf(p.DistroSeries, p.HWEKernel, p.UserData))
		}
	}
	return l.failStuck(ctx, strings.Join(p.Status, " or "))
}
