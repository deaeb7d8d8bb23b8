package machine

import (
	"context"
	"strings"

	"github.com/muster-fleet/muster/internal/backend/maas"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/maas-watcher/spec"
)

// Deploy serves maas.deploy. A try installs once at most, and a retry first releases a failed installation.
func (a *Actions) Deploy(ctx context.Context, t *worker.Task, p spec.DeployParams) error {
	image := imageOf(p.DistroSeries, p.HWEKernel, p.UserData)
	l, err := a.look(ctx, t)
	if err != nil {
		return err
	}
	if status := l.machine.Status; t.Check && (!l.exists || status == maas.New || status == maas.FailedCommissioning) {
		// A check has not run the earlier stages that would make it Ready.
		return l.write(ctx, change{key: "deploy", value: "once Ready; it is " + l.status()})
	}
	if !l.exists {
		return l.notFound()
	}
	if err := l.recollect(ctx, maas.Deploying); err != nil {
		return err
	}
	status := l.machine.Status
	if status == maas.Deployed || status == maas.Deploying && !l.started {
		if err := l.ours(ctx, api.ReasonMismatch); err != nil {
			return err
		}
		if err := l.hasImage(image); err != nil {
			return err
		}
	}
	switch {
	case status == maas.Deployed && !l.started && image.UserData != "":
		return l.succeed("Deployed with %s already; MAAS does not show which user data it got", l.machine.DistroSeries)
	case status == maas.Deployed:
		return l.succeed("Deployed with %s", l.machine.DistroSeries)
	case l.started && status != maas.Deploying && status.Known():
		return l.stuck(ctx, "Deployed")
	case status == maas.Ready || status == maas.Allocated:
		return l.install(ctx, image)
	case l.mayRelease():
		return l.release(ctx)
	case status.LeadsTo(maas.Deployed) || status.LeadsTo(maas.Ready) || !status.Known():
		return l.still()
	}
	return l.stuck(ctx, "Deployed")
}

// hasImage fails the try if the machine's installation is not the one asked for.
func (l *look) hasImage(asked maas.Image) error {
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
	text, _ := userData.(string) // Validate allows nothing else, once references have been replaced
	// cloud-init would ignore all of a text that begins with a byte-order mark, and a script cannot run with CRLF.
	text = strings.ReplaceAll(strings.TrimPrefix(text, "\ufeff"), "\r\n", "\n")
	return maas.Image{DistroSeries: series, HWEKernel: kernel, UserData: text}
}
