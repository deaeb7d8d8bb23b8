package machine

import (
	"context"
	"path"
	"strings"

	"github.com/muster-fleet/muster/internal/maas"
	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/worker"
)

// Deploy serves maas.deploy. A try installs once at most, and a retry first releases a failed installation.
func (a *Actions) Deploy(ctx context.Context, t *worker.Task, p action.MAASDeployParams) error {
	image := imageOf(p.DistroSeries, p.HWEKernel, p.UserData)
	l, err := a.look(ctx, t)
	if err != nil {
		return err
	}
	status := l.machine.Status
	if t.Check && (!l.exists || status == maas.New || status == maas.FailedCommissioning) {
		// A check has not run the earlier stages that would make it Ready.
		return l.write(ctx, change{key: "deploy", value: "once Ready; it is " + l.status()})
	}
	if !l.exists {
		return l.notFound()
	}
	if err := l.recollect(ctx, maas.Deploying); err != nil {
		return err
	}
	switch {
	case status == maas.Deployed:
		return l.deployed(image)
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

func (l *look) deployed(asked maas.Image) error {
	has := l.machine.DistroSeries
	// What this try has installed is what was asked for, be it by an alias such as 22.04.
	if !l.started && asked.DistroSeries != "" && path.Base(asked.DistroSeries) != has {
		return l.succeed("Deployed with %s, not %s; a Deployed machine is left as it is", has, asked.DistroSeries)
	}
	return l.succeed("Deployed with %s", has)
}

func imageOf(series, kernel string, userData any) maas.Image {
	text, _ := userData.(string) // Validate allows nothing else, once references have been replaced
	// cloud-init would ignore all of a text that begins with a byte-order mark, and a script cannot run with CRLF.
	text = strings.ReplaceAll(strings.TrimPrefix(text, "\ufeff"), "\r\n", "\n")
	return maas.Image{DistroSeries: series, HWEKernel: kernel, UserData: text}
}
