package machine

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/muster-fleet/muster/internal/backend/maas"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/maas-watcher/internal/fleet"
)

// identify makes sure that the target, and no other of the plan, means the machine that has its short name.
func (l *look) identify(ctx context.Context) error {
	target, m := l.task.Target, l.machine
	namesakes := l.intent.byHostname[hostnameKey(target)]
	switch {
	case !l.exists && len(namesakes) > 1:
		return l.fail(api.ReasonMismatch, "the plan has %s, but MAAS can have only one machine named %s",
			strings.Join(namesakes, " and "), fleet.Hostname(target))
	case !l.exists || l.identified == m.FQDN:
		return nil
	}
	var domains fleet.Domains
	isForeign := func(name string) bool { return !fleet.IsOwnName(name, m) }
	if m.Domain.Name == maas.BuiltinDomain && slices.ContainsFunc(namesakes, isForeign) {
		var err error
		if domains, err = l.fleet.Domains(ctx, target); err != nil {
			return err
		}
	}
	if !domains.Means(target, m) {
		return worker.Fail(api.ReasonMismatch, "MAAS knows this machine as %s; if it is the one you mean, use that name, or %s",
			m.FQDN, m.Hostname)
	}
	for _, other := range namesakes {
		if other != target && domains.Means(other, m) {
			return l.fail(api.ReasonMismatch, "the target %s means this machine too; give it one name in the plan", other)
		}
	}
	l.identified = m.FQDN
	return nil
}

// ownMACs makes sure that the plan enlists no other target with any of these addresses. The two would be one machine.
func (l *look) ownMACs(macs []string) error {
	for _, mac := range macs {
		for _, other := range l.intent.byMAC[mac] {
			if other != l.task.Target {
				return l.fail(api.ReasonMismatch, "the plan gives this machine's MAC address %s to %s", mac, other)
			}
		}
	}
	return nil
}

// stockName returns the name under which the target is to be enlisted if MAAS lacks its domain. Only a site that keeps
// no domains in MAAS has one: elsewhere the machine would end up with the full name of a different host.
func (l *look) stockName(ctx context.Context) (string, error) {
	target := l.task.Target
	short, domain, isFull := strings.Cut(target, ".")
	if !isFull {
		return target, nil
	}
	domains, err := l.fleet.Domains(ctx, target)
	if domains.Lack(target) && !slices.Contains(domains, maas.Domain{Name: maas.BuiltinDomain, Default: true}) {
		return "", l.fail(api.ReasonMismatch, "MAAS has no domain %s; create it there, or call the machine %s", domain, short)
	}
	return short + "." + maas.BuiltinDomain, err
}

// named puts MAAS's name for the machine before a text for the report, unless that is the target's name.
func (l *look) named(text string) string {
	if !l.exists || strings.EqualFold(l.task.Target, l.machine.FQDN) {
		return text
	}
	return l.machine.FQDN + ": " + text
}

func (l *look) fail(reason, format string, args ...any) error {
	return worker.Fail(reason, "%s", l.named(fmt.Sprintf(format, args...)))
}
