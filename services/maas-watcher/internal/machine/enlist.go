package machine

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/muster-fleet/muster/internal/backend/maas"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/maas-watcher/internal/fleet"
	"github.com/muster-fleet/muster/services/maas-watcher/spec"
)

// Enlist serves maas.enlist. It creates the machine, adopts one that has enlisted itself, or corrects the power
// settings of the one that has the name.
func (a *Actions) Enlist(ctx context.Context, t *worker.Task, p spec.EnlistParams) error {
	l, err := a.look(ctx, t)
	if err != nil {
		return err
	}
	want := maas.Description{Architecture: p.Architecture, Power: maps.Clone(p.PowerParameters)}
	if want.Architecture != "" && !strings.Contains(want.Architecture, "/") {
		want.Architecture += "/generic" // as MAAS does when it creates a machine, and not when it updates one
	}
	if kind, given := want.Power["power_type"]; given {
		want.PowerType = maas.FormValue(kind)
		delete(want.Power, "power_type")
	}
	m := l.machine
	if err := l.ownMACs(append(m.MACs(), p.PXEInterfaceMAC...)); err != nil {
		return err
	}
	switch {
	case !l.exists:
		return l.introduce(ctx, want, p)
	case m.Status == maas.Deployed && p.IgnoreDeployedMachines:
		return l.ignore()
	case slices.ContainsFunc(p.PXEInterfaceMAC, func(mac string) bool { return !slices.Contains(m.MACs(), mac) }):
		return l.fail(api.ReasonMismatch, "the machine has the MAC addresses %s, not %s; correct the plan, or delete it in MAAS",
			strings.Join(m.MACs(), ", "), strings.Join(p.PXEInterfaceMAC, ", "))
	}
	return l.correct(ctx, want, p.SkipBMCConfig)
}

// introduce gives MAAS a machine under the target's name.
func (l *look) introduce(ctx context.Context, want maas.Description, p spec.EnlistParams) error {
	holders, err := l.client.MachinesWithMAC(ctx, p.PXEInterfaceMAC...)
	if err != nil {
		return err
	}
	if len(holders) == 0 {
		want.MACs, want.SkipBMCConfig = p.PXEInterfaceMAC, p.SkipBMCConfig
		want.Architecture, want.PowerType = cmp.Or(want.Architecture, "amd64/generic"), cmp.Or(want.PowerType, "manual")
		create := func(d maas.Description) error { return l.client.Create(ctx, d) }
		return l.writeName(ctx, "enlist", strings.Join(want.MACs, ", "), want, create)
	}
	holder := holders[0]
	if err := l.ownMACs(holder.MACs()); err != nil {
		return err
	}
	switch {
	case holder.Hostname == fleet.Hostname(l.task.Target): // an earlier request has just taken effect
		l.current = false
		return l.again(nil)
	case holder.Status == maas.Deployed && p.IgnoreDeployedMachines:
		l.machine = holder
		return l.ignore()
	case len(holders) > 1 || holder.Owner != "" || !holder.Status.LeadsTo(maas.New):
		return l.fail(api.ReasonMismatch, "its MAC address belongs to %s, which is %s; correct the plan, or rename that in MAAS",
			holder.FQDN, holder.Status)
	case holder.Status != maas.New:
		return worker.Waiting("enlisting itself as %s, and still %s", holder.FQDN, holder.Status)
	}
	return l.writeName(ctx, "adopt", "was "+holder.FQDN, want, func(d maas.Description) error {
		// write has made sure that the name is still free, but knows nothing of the holder.
		switch now, err := l.client.MachinesNamed(ctx, holder.Hostname); {
		case err != nil:
			return err
		case len(now) != 1 || now[0].SystemID != holder.SystemID || now[0].Status != maas.New:
			return errors.New(holder.FQDN + " has changed meanwhile")
		}
		return l.client.Update(ctx, holder.SystemID, d)
	})
}

// describer creates or updates a machine.
type describer func(maas.Description) error

// writeName sends a description with the target's name, or with one in the stock domain if MAAS lacks the target's.
func (l *look) writeName(ctx context.Context, key, value string, d maas.Description, send describer) error {
	otherwise, err := l.stockName(ctx)
	if err != nil {
		return err
	}
	return l.write(ctx, change{key: key, value: value, send: func() error {
		d.Hostname = l.task.Target
		err := send(d)
		if answer, answered := errors.AsType[*maas.Error](err); answered && answer.UnknownDomain() {
			d.Hostname = otherwise
			return send(d)
		}
		return err
	}})
}

// correct updates the settings that differ.
func (l *look) correct(ctx context.Context, want maas.Description, insistOnAccount bool) error {
	m := l.machine
	update, err := l.correctionTo(ctx, want, insistOnAccount)
	if err != nil {
		return err
	}
	differing := strings.Join(update.names(), ", ")
	switch {
	case differing == "":
		if c := l.unconfirmed; c != nil { // an update shows in no status
			l.task.Record(c.key, c.value)
		}
		if update.keepsAccount {
			return l.succeed("%s; MAAS keeps the BMC account that commissioning made", l.describe(ctx))
		}
		return l.succeed("%s", l.describe(ctx))
	case m.Status == maas.Deployed || m.Status == maas.Deploying:
		return l.fail(api.ReasonMismatch, "%s with another %s; correct the plan or MAAS, or set ignore_deployed_machines",
			m.Status, differing)
	}
	if err := l.mayTake(ctx); err != nil {
		return err
	}
	if len(update.Power) > 0 {
		update.PowerType = want.PowerType // MAAS checks the settings against it
	}
	return l.write(ctx, change{
		key: "update", value: differing, send: func() error { return l.client.Update(ctx, m.SystemID, update.Description) },
	})
}
