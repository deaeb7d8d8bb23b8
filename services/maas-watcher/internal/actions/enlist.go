package actions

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
	"github.com/muster-fleet/muster/services/maas-watcher/internal/machines"
	"github.com/muster-fleet/muster/services/maas-watcher/spec"
)

// Enlist serves maas.enlist. If MAAS has a machine with the target's name, Enlist corrects its power settings and
// architecture. Otherwise Enlist creates the machine, or adopts a machine that has enlisted itself.
func (h *Handlers) Enlist(ctx context.Context, t *worker.Task, p spec.EnlistParams) error {
	l, err := h.newLook(ctx, t)
	if err != nil {
		return err
	}
	want := maas.Description{Architecture: p.Architecture, Power: maps.Clone(p.PowerParameters)}
	if want.Architecture != "" && !strings.Contains(want.Architecture, "/") {
		want.Architecture += "/generic" // MAAS adds this on a create, but not on an update
	}
	if kind, given := want.Power["power_type"]; given {
		want.PowerType = maas.FormValue(kind)
		delete(want.Power, "power_type")
	}
	m := l.machine
	if err := l.checkMACsUnique(append(m.MACs(), p.PXEInterfaceMAC...)); err != nil {
		return err
	}
	switch {
	case !l.exists:
		return l.createOrAdopt(ctx, want, p)
	case m.Status == maas.Deployed && p.IgnoreDeployedMachines:
		return l.ignore()
	case slices.ContainsFunc(p.PXEInterfaceMAC, func(mac string) bool { return !slices.Contains(m.MACs(), mac) }):
		return l.fail(api.ReasonMismatch, "the machine has the MAC addresses %s, not %s; "+
			"correct the plan, or delete the machine in MAAS",
			strings.Join(m.MACs(), ", "), strings.Join(p.PXEInterfaceMAC, ", "))
	}
	return l.updateSettings(ctx, want, p.SkipBMCConfig)
}

// createOrAdopt handles a target whose name is not in MAAS. If no machine has the target's MAC addresses, it creates
// the machine. If a machine with such an address has enlisted itself, createOrAdopt renames that machine.
func (l *look) createOrAdopt(ctx context.Context, want maas.Description, p spec.EnlistParams) error {
	holders, err := l.client.MachinesWithMAC(ctx, p.PXEInterfaceMAC...)
	if err != nil {
		return err
	}
	if len(holders) == 0 {
		want.MACs, want.SkipBMCConfig = p.PXEInterfaceMAC, p.SkipBMCConfig
		want.Architecture, want.PowerType = cmp.Or(want.Architecture, "amd64/generic"), cmp.Or(want.PowerType, "manual")
		create := func(d maas.Description) error { return l.client.Create(ctx, d) }
		return l.writeWithName(ctx, "enlist", strings.Join(want.MACs, ", "), want, create)
	}
	holder := holders[0]
	if err := l.checkMACsUnique(holder.MACs()); err != nil {
		return err
	}
	switch {
	case holder.Hostname == machines.Hostname(l.task.Target): // an earlier create or rename has just taken effect
		l.cacheUsable = false
		return l.lookAgain(nil)
	case holder.Status == maas.Deployed && p.IgnoreDeployedMachines:
		l.machine = holder
		return l.ignore()
	case len(holders) > 1 || holder.Owner != "" || !holder.Status.LeadsTo(maas.New):
		return l.fail(api.ReasonMismatch, "the MAC address belongs to %s, which is %s; "+
			"correct the plan, or rename that machine in MAAS", holder.FQDN, holder.Status)
	case holder.Status != maas.New:
		return worker.Waiting("the machine is enlisting itself as %s, and is still %s", holder.FQDN, holder.Status)
	}
	return l.writeWithName(ctx, "adopt", "was "+holder.FQDN, want, func(d maas.Description) error {
		// l.write has just checked that no machine has the target's name. Also check that the machine to adopt has not
		// changed since it was read.
		now, err := l.client.MachinesNamed(ctx, holder.Hostname)
		if err != nil {
			return err
		}
		if len(now) != 1 || now[0].SystemID != holder.SystemID || now[0].Status != maas.New {
			return errors.New(holder.FQDN + " changed in MAAS just before muster could adopt it")
		}
		return l.client.Update(ctx, holder.SystemID, d)
	})
}

// createOrUpdate sends a request that creates or updates a machine.
type createOrUpdate func(maas.Description) error

// writeWithName sends d with the target's name as the host name. If MAAS does not have the target's domain, it sends d
// again with a name in MAAS's built-in domain.
func (l *look) writeWithName(ctx context.Context, key, value string, d maas.Description, send createOrUpdate) error {
	fallback, err := l.fallbackName(ctx)
	if err != nil {
		return err
	}
	return l.write(ctx, change{key: key, value: value, send: func() error {
		d.Hostname = l.task.Target
		err := send(d)
		if answer, answered := errors.AsType[*maas.Error](err); answered && answer.UnknownDomain() {
			d.Hostname = fallback
			return send(d)
		}
		return err
	}})
}

// updateSettings updates the power settings and the architecture of an existing machine, where they differ from want.
func (l *look) updateSettings(ctx context.Context, want maas.Description, forceAccount bool) error {
	m := l.machine
	update, err := l.correctionTo(ctx, want, forceAccount)
	if err != nil {
		return err
	}
	differing := strings.Join(update.names(), ", ")
	switch {
	case differing == "":
		if c := l.unconfirmed; c != nil { // the update took effect, although MAAS did not confirm it
			l.task.Record(c.key, c.value)
		}
		if update.keepsAccount {
			return l.succeed("%s; MAAS keeps the BMC account that commissioning made", l.describe(ctx))
		}
		return l.succeed("%s", l.describe(ctx))
	case m.Status == maas.Deployed || m.Status == maas.Deploying:
		return l.fail(api.ReasonMismatch, "the machine is %s, and these settings differ from the plan: %s; "+
			"correct the plan or MAAS, or set ignore_deployed_machines", m.Status, differing)
	}
	if err := l.checkAvailable(ctx); err != nil {
		return err
	}
	if len(update.Power) > 0 {
		update.PowerType = want.PowerType // MAAS validates the power settings against the type
	}
	return l.write(ctx, change{
		key: "update", value: differing, send: func() error { return l.client.Update(ctx, m.SystemID, update.Description) },
	})
}
