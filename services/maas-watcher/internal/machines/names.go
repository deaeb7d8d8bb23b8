package machines

import (
	"context"
	"slices"
	"strings"

	"github.com/muster-fleet/muster/internal/backend/maas"
)

// Hostname returns a target's short name: "kvm01" for "kvm01.dc1.example". MAAS looks machines up by their short names.
func Hostname(target string) string {
	short, _, _ := strings.Cut(target, ".")
	return short
}

// Domains is the list of DNS domains that a MAAS has. It is nil until the domains have been read.
type Domains []maas.Domain

// LackDomainOf reports whether the target's name includes a DNS domain that MAAS does not have. It returns false if the
// domains have not been read yet.
func (d Domains) LackDomainOf(target string) bool {
	_, name, isFull := strings.Cut(target, ".")
	isTargetDomain := func(has maas.Domain) bool { return strings.EqualFold(has.Name, name) }
	return isFull && d != nil && !slices.ContainsFunc(d, isTargetDomain)
}

// Matches reports whether a target's name refers to m, the machine with the same short name. The machine's own short
// name and full name always match.
//
// A different full name matches in one case: the machine is in MAAS's built-in domain, and MAAS does not have the
// target's domain. Such a site does not keep its domains in MAAS, so kvm01.dc1.example is the machine kvm01.maas.
func (d Domains) Matches(target string, m maas.Machine) bool {
	return IsOwnName(target, m) || m.Domain.Name == maas.BuiltinDomain && d.LackDomainOf(target)
}

// IsOwnName reports whether the target's name is the machine's short name or full name, ignoring case.
func IsOwnName(target string, m maas.Machine) bool {
	return strings.EqualFold(target, m.Hostname) || strings.EqualFold(target, m.FQDN)
}

// Domains returns MAAS's DNS domains, from a query that starts after this call. Whether a target's name matches a
// machine depends on the domains (see Domains.Matches). If the target now matches a machine, the machine's status is
// published under the target's name too.
func (t *Tracker) Domains(ctx context.Context, target string) (Domains, error) {
	if _, err := t.domainReads.Ask(ctx); err != nil {
		return nil, err
	}
	hostname := t.maasHostname(target)
	t.mu.Lock()
	defer t.mu.Unlock()
	if e := t.entries[hostname]; e.exists {
		t.publishStatus(e.machine)
	}
	return t.domains, nil
}

func (t *Tracker) readDomains(ctx context.Context, _ []string) error {
	domains, err := t.client.Domains(ctx)
	if err != nil {
		return err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.domains = domains
	return nil
}
