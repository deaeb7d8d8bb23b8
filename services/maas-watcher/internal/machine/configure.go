package machine

import (
	"context"
	"slices"
	"strings"

	"github.com/muster-fleet/muster/internal/backend/maas"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/maas-watcher/spec"
)

// setting is one write that a machine still needs.
type setting struct {
	key, value string
	send       func(context.Context) error
}

// Configure serves maas.configure. Each look compares the record with the parameters, and makes the first write that
// is missing.
func (a *Actions) Configure(ctx context.Context, t *worker.Task, p spec.ConfigureParams) error {
	if len(p.Interfaces) == 0 && p.DiskLayout == (spec.DiskLayout{}) {
		t.Say("nothing to configure")
		return nil
	}
	l, err := a.look(ctx, t)
	if err != nil {
		return err
	}
	status := l.machine.Status
	// Commissioning finds the interfaces and disks, and resets whatever was set before.
	uncommissioned := !l.exists || status == maas.New || status == maas.Commissioning || status == maas.FailedCommissioning
	if status != maas.Ready {
		clear(l.accepted)
	}
	switch {
	case t.Check && uncommissioned: // a check has not run the earlier stages that would make it Ready
		return l.write(ctx, change{key: "configure", value: "once Ready; it is " + l.status()})
	case !l.exists:
		return l.notFound()
	case status != maas.Ready && status.LeadsTo(maas.Ready) || !status.Known():
		return l.still()
	case uncommissioned:
		return l.stuck(ctx, "Ready")
	}
	if err := l.ours(ctx, api.ReasonMismatch); err != nil {
		return err
	}
	missing, err := l.missing(p)
	switch {
	case err != nil:
		return l.fail(api.ReasonMismatch, "%v", err)
	case len(missing) == 0:
		return l.succeed("%s, and configured", status)
	case status == maas.Deployed || status == maas.Deploying:
		return l.fail(api.ReasonMismatch, "%s with other settings; correct the plan, or release the machine for: %s",
			status, keys(missing))
	case status != maas.Ready:
		return l.fail(reasonWrongStatus, "%s; it must be Ready for: %s", status, keys(missing))
	}
	if t.Check {
		for _, s := range missing {
			t.Record(s.key, l.named(s.value))
		}
	}
	// A write that MAAS has dropped comes first, so that the try fails before it changes anything more.
	next := missing[max(slices.IndexFunc(missing, func(s setting) bool { return l.accepted[s.key] }), 0)]
	return l.write(ctx, change{key: next.key, value: next.value, send: func() error { return next.send(ctx) }})
}

// missing returns the writes that are left, in their order. An error says why the machine cannot be as the plan asks.
func (l *look) missing(p spec.ConfigureParams) ([]setting, error) {
	network, err := l.networkSettings(p.Interfaces)
	if err != nil {
		return nil, err
	}
	storage, err := l.storageSettings(p.DiskLayout)
	if err != nil {
		return nil, err
	}
	missing := slices.Concat(network, storage)
	if c := l.unconfirmed; c != nil && !slices.ContainsFunc(missing, func(s setting) bool { return s.key == c.key }) {
		l.task.Record(c.key, c.value) // it has taken effect, which shows in no status
		l.unconfirmed = nil
	}
	return missing, nil
}

func keys(settings []setting) string {
	var all []string
	for _, s := range settings {
		all = append(all, s.key)
	}
	return strings.Join(all, ", ")
}

// phrase joins each word that has a value with that value, and leaves the others out.
func phrase(start string, wordsAndValues ...string) string {
	for pair := range slices.Chunk(wordsAndValues, 2) {
		if pair[1] != "" {
			start += pair[0] + pair[1]
		}
	}
	return strings.TrimLeft(start, ", ")
}
