package machine

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/muster-fleet/muster/internal/maas"
	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/maas-watcher/internal/fleet"
)

// Enlist serves maas.enlist. It creates the machine, adopts one that has enlisted itself, or corrects the power
// settings of the one that has the name.
func (a *Actions) Enlist(ctx context.Context, t *worker.Task, p action.MAASEnlistParams) error {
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
	switch {
	case !l.exists:
		return l.introduce(ctx, want, p)
	case m.Status == maas.Deployed && p.IgnoreDeployedMachines:
		return l.ignore()
	case slices.ContainsFunc(p.PXEInterfaceMAC, func(mac string) bool { return !slices.Contains(m.MACs(), mac) }):
		return worker.Fail(reasonMismatch, "MAAS's %s has the MAC addresses %s, not %s; correct the plan, or delete it in MAAS",
			m.FQDN, strings.Join(m.MACs(), ", "), strings.Join(p.PXEInterfaceMAC, ", "))
	case m.Status == maas.Deployed || m.Status == maas.Deploying:
		return l.succeed("%s, and left as it is", m.Status)
	}
	if err := l.claim(p.PXEInterfaceMAC); err != nil {
		return err
	}
	return l.correct(ctx, want)
}

// claim is the name that a run has given to a MAC address.
type claim struct{ run, hostname string }

// claim refuses a MAC address that the run has given to another name. While the machine is New, each of the two would
// adopt it from the other, and both would succeed.
func (l *look) claim(macs []string) error {
	own := claim{l.task.Run, fleet.Hostname(l.task.Target)}
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, mac := range macs {
		if other := l.claims[mac]; other.run == own.run && !strings.EqualFold(other.hostname, own.hostname) {
			return worker.Fail(reasonMismatch, "the plan gives the MAC address %s to %s too", mac, other.hostname)
		}
		l.claims[mac] = own
	}
	return nil
}

// introduce gives MAAS a machine under the target's name.
func (l *look) introduce(ctx context.Context, want maas.Description, p action.MAASEnlistParams) error {
	holders, err := l.client.MachinesWithMAC(ctx, p.PXEInterfaceMAC...)
	if err != nil {
		return err
	}
	if len(holders) == 0 {
		if err := l.claim(p.PXEInterfaceMAC); err != nil {
			return err
		}
		want.MACs = p.PXEInterfaceMAC
		want.Architecture, want.PowerType = cmp.Or(want.Architecture, "amd64/generic"), cmp.Or(want.PowerType, "manual")
		return l.write(ctx, change{
			key: "enlist", value: strings.Join(want.MACs, ", "),
			send: func() error { return l.name(want, func(d maas.Description) error { return l.client.Create(ctx, d) }) },
			sent: func() { l.described = true },
		})
	}
	holder := holders[0]
	switch {
	case holder.Hostname == fleet.Hostname(l.task.Target): // an earlier request has just taken effect
		l.current = false
		return l.again(nil)
	case holder.Status == maas.Deployed && p.IgnoreDeployedMachines:
		l.machine = holder
		return l.ignore()
	case len(holders) > 1 || holder.Owner != "" || !holder.Status.LeadsTo(maas.New):
		return worker.Fail(reasonMismatch, "its MAC address belongs to %s, which is %s; correct the plan, or rename that in MAAS",
			holder.FQDN, holder.Status)
	case holder.Status != maas.New:
		return worker.Waiting("enlisting itself as %s, and still %s", holder.FQDN, holder.Status)
	}
	if err := l.claim(p.PXEInterfaceMAC); err != nil {
		return err
	}
	rename := func(d maas.Description) error { return l.client.Update(ctx, holder.SystemID, d) }
	return l.write(ctx, change{
		key: "adopt", value: "was " + holder.FQDN,
		send: func() error {
			// write has made sure that the name is still free, but knows nothing of the holder.
			switch now, err := l.client.MachinesNamed(ctx, holder.Hostname); {
			case err != nil:
				return err
			case len(now) != 1 || now[0].SystemID != holder.SystemID || now[0].Status != maas.New:
				return errors.New(holder.FQDN + " has changed meanwhile")
			}
			return l.name(want, rename)
		},
	})
}

// name sends a description with the target's name, or with its short name if MAAS lacks the domain.
func (l *look) name(d maas.Description, send func(maas.Description) error) error {
	d.Hostname = l.task.Target
	err := send(d)
	if answer, answered := errors.AsType[*maas.Error](err); answered && answer.UnknownDomain() {
		d.Hostname = fleet.Hostname(d.Hostname)
		return send(d)
	}
	return err
}

// correct updates the settings that differ. The report has their names and never their values.
func (l *look) correct(ctx context.Context, want maas.Description) error {
	m := l.machine
	differences, err := l.differences(ctx, want)
	switch {
	case err != nil:
		return err
	case len(differences) == 0:
		if c := l.unconfirmed; c != nil { // an update shows in no status
			l.task.Record(c.key, c.value)
		}
		return l.succeed("%s is %s", m.FQDN, l.describe(ctx))
	}
	if err := l.mayTake(ctx); err != nil {
		return err
	}
	return l.write(ctx, change{
		key: "update", value: strings.Join(differences, ", "),
		send: func() error { return l.client.Update(ctx, m.SystemID, want) },
		sent: func() { l.described = true },
	})
}

func (l *look) differences(ctx context.Context, want maas.Description) (names []string, err error) {
	if l.described {
		return nil, nil
	}
	m := l.machine
	if want.Architecture != "" && want.Architecture != m.Architecture {
		names = append(names, "architecture")
	}
	if want.PowerType != "" && want.PowerType != m.PowerType {
		names = append(names, "power_type")
	}
	if len(want.Power) == 0 {
		return names, nil
	}
	has, err := l.client.PowerParameters(ctx, m.SystemID)
	if answer, answered := errors.AsType[*maas.Error](err); answered && answer.Refused() {
		return nil, worker.Fail(reasonRefused, "cannot read the power settings: %s", answer.Message)
	}
	for _, name := range slices.Sorted(maps.Keys(want.Power)) {
		if maas.FormValue(has[name]) != maas.FormValue(want.Power[name]) {
			names = append(names, name)
		}
	}
	return names, err
}
