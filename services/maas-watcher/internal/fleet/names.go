package fleet

import (
	"context"
	"slices"
	"strings"

	"github.com/muster-fleet/muster/internal/backend/maas"
)

// Hostname returns a target's short name, by which MAAS finds a machine.
func Hostname(target string) string {
	short, _, _ := strings.Cut(target, ".")
	return short
}

// Domains are all of a MAAS's DNS domains. Nil means that they have not been read.
type Domains []maas.Domain

// Lack tells whether a target's name is in a domain that MAAS does not have.
func (d Domains) Lack(target string) bool {
	_, name, isFull := strings.Cut(target, ".")
	isIt := func(has maas.Domain) bool { return strings.EqualFold(has.Name, name) }
	return isFull && d != nil && !slices.ContainsFunc(d, isIt)
}

// Means tells whether a target's name means the machine that has its short name. Its short and its full name do.
// Another full name does only if the machine is in the stock domain and MAAS lacks the name's: then the site does not
// keep its domains in MAAS.
func (d Domains) Means(target string, m maas.Machine) bool {
	return IsOwnName(target, m) || m.Domain.Name == maas.BuiltinDomain && d.Lack(target)
}

// IsOwnName tells whether a target has the machine's short or full name.
func IsOwnName(target string, m maas.Machine) bool {
	return strings.EqualFold(target, m.Hostname) || strings.EqualFold(target, m.FQDN)
}

// Domains returns MAAS's domains, from a query that begins after the call. If they show that the target's name means a
// machine, the machine's status is published under that name.
func (f *Fleet) Domains(ctx context.Context, target string) (Domains, error) {
	if err := f.domainReads.ask(ctx, ""); err != nil {
		return nil, err
	}
	hostname := f.spell(target)
	f.mu.Lock()
	defer f.mu.Unlock()
	if e := f.entries[hostname]; e.exists {
		f.publishStatus(e.machine)
	}
	return f.domains, nil
}

func (f *Fleet) readDomains(ctx context.Context, _ []string) error {
	domains, err := f.client.Domains(ctx)
	if err == nil {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.domains = domains
	}
	return err
}
