package actions

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/muster-fleet/muster/internal/backend/maas"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/maas-watcher/internal/machines"
)

// checkIdentity guards against acting on the wrong machine, because machines are looked up by short name only. It fails
// the try if the target's full name does not match the machine that was found. It also fails the try if another target
// in the plan refers to the same machine.
func (l *look) checkIdentity(ctx context.Context) error {
	target, m := l.task.Target, l.machine
	sameShortName := l.index.byHostname[hostnameKey(target)]
	switch {
	case !l.exists && len(sameShortName) > 1:
		return l.fail(api.ReasonMismatch, "the plan has the targets %s, but MAAS can have only one machine named %s; "+
			"give the targets different short names",
			strings.Join(sameShortName, " and "), machines.Hostname(target))
	case !l.exists || l.verifiedFQDN == m.FQDN:
		return nil
	}
	var domains machines.Domains
	isOtherName := func(name string) bool { return !machines.IsOwnName(name, m) }
	if m.Domain.Name == maas.BuiltinDomain && slices.ContainsFunc(sameShortName, isOtherName) {
		var err error
		if domains, err = l.tracker.Domains(ctx, target); err != nil {
			return err
		}
	}
	if !domains.Matches(target, m) {
		return worker.Fail(api.ReasonMismatch, "MAAS knows this machine as %s; "+
			"if you mean that machine, name the target %s or %s", m.FQDN, m.FQDN, m.Hostname)
	}
	for _, other := range sameShortName {
		if other != target && domains.Matches(other, m) {
			return l.fail(api.ReasonMismatch, "the target %s is the same machine; use only one name for it in the plan", other)
		}
	}
	l.verifiedFQDN = m.FQDN
	return nil
}

// checkMACsUnique fails the try if the plan enlists another target with any of these MAC addresses. The two targets
// would be the same machine.
func (l *look) checkMACsUnique(macs []string) error {
	for _, mac := range macs {
		for _, other := range l.index.byMAC[mac] {
			if other != l.task.Target {
				return l.fail(api.ReasonMismatch, "the plan also gives this machine's MAC address %s to %s; "+
					"give each MAC address to only one target", mac, other)
			}
		}
	}
	return nil
}

// fallbackName returns the name under which to enlist the target if MAAS does not have the target's domain. The name is
// in MAAS's built-in domain.
//
// The fallback is only for a site that does not manage its domains in MAAS. Such a site is recognised by the built-in
// domain still being MAAS's default. At any other site a missing domain fails the try, because the fallback would give
// the machine the full name of a different host.
func (l *look) fallbackName(ctx context.Context) (string, error) {
	target := l.task.Target
	short, domain, isFull := strings.Cut(target, ".")
	if !isFull {
		return target, nil
	}
	domains, err := l.tracker.Domains(ctx, target)
	if domains.LackDomainOf(target) && !slices.Contains(domains, maas.Domain{Name: maas.BuiltinDomain, Default: true}) {
		return "", l.fail(api.ReasonMismatch, "MAAS has no domain %s; create the domain in MAAS, or name the target %s",
			domain, short)
	}
	return short + "." + maas.BuiltinDomain, err
}

// withMAASName prefixes a message with MAAS's full name for the machine, unless the target has that name.
func (l *look) withMAASName(text string) string {
	if !l.exists || strings.EqualFold(l.task.Target, l.machine.FQDN) {
		return text
	}
	return l.machine.FQDN + ": " + text
}

func (l *look) fail(reason, format string, args ...any) error {
	return worker.Fail(reason, "%s", l.withMAASName(fmt.Sprintf(format, args...)))
}
