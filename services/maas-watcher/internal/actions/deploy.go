package actions

import (
	"context"
	"strings"

	"github.com/muster-fleet/muster/internal/backend/maas"
	"github.com/muster-fleet/muster/internal/text/textfile"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/maas-watcher/spec"
)

// Deploy serves maas.deploy. Each try starts at most one installation. If the previous installation failed, a retry
// releases the machine first.
func (h *Handlers) Deploy(ctx context.Context, t *worker.Task, p spec.DeployParams) error {
	image := imageOf(p.DistroSeries, p.HWEKernel, p.UserData)
	l, err := h.newLook(ctx, t)
	if err != nil {
		return err
	}
	if l.mayBePrepared() && l.isUncommissioned() {
		return l.onceReady("deploy")
	}
	if !l.exists {
		return l.notFound()
	}
	if err := l.recoverStarted(ctx, maas.Deploying); err != nil {
		return err
	}
	status := l.machine.Status
	if status == maas.Deployed || status == maas.Deploying && !l.started {
		if err := l.checkOwner(ctx, api.ReasonMismatch); err != nil {
			return err
		}
		if err := l.checkImage(image); err != nil {
			return err
		}
	}
	switch {
	case status == maas.Deployed && !l.started && image.UserData != "":
		return l.succeed("Deployed with %s already; MAAS does not show which user data it got", l.machine.DistroSeries)
	case status == maas.Deployed:
		return l.succeed("Deployed with %s", l.machine.DistroSeries)
	case l.started && status != maas.Deploying && status.Known():
		return l.failStuck(ctx, "Deployed")
	case status == maas.Ready || status == maas.Allocated:
		return l.install(ctx, image)
	case l.mayRelease():
		return l.releaseFailed(ctx)
	case status.LeadsTo(maas.Deployed) || status.LeadsTo(maas.Ready) || !status.Known():
		l.saveOutputOnTimeout(ctx)
		return l.keepWaiting()
	}
	return l.failStuck(ctx, "Deployed")
}

// checkImage fails the try if the machine has a different release or kernel than the plan asks for.
func (l *look) checkImage(asked maas.Image) error {
	const advice = "correct the plan, or release the machine to install it again"
	switch m := l.machine; {
	case asked.DistroSeries != "" && !m.HasRelease(asked.DistroSeries):
		return l.fail(api.ReasonMismatch, "%s with %s/%s, not %s; %s", m.Status, m.OS, m.DistroSeries, asked.DistroSeries, advice)
	case asked.HWEKernel != "" && asked.HWEKernel != m.HWEKernel:
		return l.fail(api.ReasonMismatch, "%s with the kernel %s, not %s; %s", m.Status, m.HWEKernel, asked.HWEKernel, advice)
	}
	return nil
}

func imageOf(series, kernel string, userData any) maas.Image {
	text, _ := userData.(string) // always a string or nil, once secret references have been resolved
	// cloud-init ignores user data that starts with a byte order mark, and a script with CRLF line endings cannot run.
	text = strings.ReplaceAll(textfile.Decode(text), "\r\n", "\n")
	return maas.Image{DistroSeries: series, HWEKernel: kernel, UserData: text}
}
