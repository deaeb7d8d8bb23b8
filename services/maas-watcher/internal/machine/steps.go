package machine

import (
	"cmp"
	"context"
	"path"

	"github.com/muster-fleet/muster/internal/maas"
)

func (l *look) commission(ctx context.Context) error {
	m := l.machine
	return l.write(ctx, change{
		key: operations[maas.Commissioning], value: "was " + m.Status.String(),
		send: func() error { return l.client.Commission(ctx, m.SystemID) },
		sent: func() { l.started = true },
	})
}

func (l *look) overrideTesting(ctx context.Context) error {
	m := l.machine
	return l.write(ctx, change{
		key: "override_failed_testing", value: "was " + l.describe(ctx),
		send: func() error { return l.client.OverrideFailedTesting(ctx, m.SystemID) },
	})
}

// release is the remedy for an installation that failed.
func (l *look) release(ctx context.Context) error {
	id := l.machine.SystemID
	l.image = cmp.Or(l.machineImage(), l.image)
	return l.giveBack(ctx, "was ", func() error { return l.client.Release(ctx, id) }, func() { l.released = true })
}

// giveBack sends a release only once the end of the installer's log is in hand, since MAAS discards the log.
func (l *look) giveBack(ctx context.Context, lead string, send func() error, sent func()) error {
	if err := l.mayTake(ctx); err != nil {
		return err
	}
	was, err := l.explain(ctx)
	if err != nil {
		return err
	}
	return l.write(ctx, change{key: operations[maas.Releasing], value: lead + was, send: send, sent: sent})
}

// install needs no allocation first: MAAS makes one in the same transaction, so no crash can fall between the two.
func (l *look) install(ctx context.Context, image maas.Image) error {
	if err := l.mayTake(ctx); err != nil {
		return err
	}
	m := l.machine
	return l.write(ctx, change{
		key: operations[maas.Deploying], value: cmp.Or(image.DistroSeries, "MAAS's default release"),
		send: func() error { return l.client.Deploy(ctx, m.SystemID, image) },
		sent: func() { l.started = true },
	})
}

// mayRelease tells whether the machine holds nothing but an installation that failed, and this try may discard it.
func (l *look) mayRelease() bool {
	status := l.machine.Status
	return l.task.Retry && !l.started && !l.released && (status == maas.FailedDeployment || status == maas.FailedReleasing)
}

// machineImage returns what the machine's last installation was to be, which a release makes MAAS forget.
func (l *look) machineImage() maas.Image {
	m := l.machine
	if m.DistroSeries == "" {
		return maas.Image{}
	}
	return maas.Image{DistroSeries: path.Join(m.OS, m.DistroSeries), HWEKernel: m.HWEKernel}
}
