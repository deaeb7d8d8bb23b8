package modelplan

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/muster-fleet/muster/internal/text/brief"
)

// howToPick ends the messages that ask the user to choose a site.
const howToPick = `pick one with --site, or with "site" in a request`

// howToJoin ends the warnings about hosts that two sites share.
const howToJoin = "to plan sites together, name them all in --site, with commas"

// maxSites is how many sites a message names.
const maxSites = 30

// inferSites gives a site to the nodes that name none. Such a node takes the site of the node that declares it, or else
// the site of the other nodes in its domain, if they all have the same site.
//
// The site in the outline of a node that does not resolve may be a default, which a broken class would have replaced. So
// it counts only if another node of the domain has it too, or if nothing can be inferred. For such a node, the domain says
// more than the declaring node, which may declare several sites.
func inferSites(all []*member) {
	siteOf, inDomain := map[string]string{}, map[string][]string{}
	for _, n := range all {
		if n.err != nil || n.site == "" {
			continue
		}
		siteOf[n.name] = n.site
		if domain := domainOf(n.name); domain != "" && !slices.Contains(inDomain[domain], n.site) {
			inDomain[domain] = append(inDomain[domain], n.site)
		}
	}
	for _, n := range all {
		switch sites := inDomain[domainOf(n.name)]; {
		case slices.Contains(sites, n.site), siteOf[n.name] != "":
		case siteOf[n.declaredBy] != "" && (n.err == nil || len(sites) != 1):
			n.site = siteOf[n.declaredBy]
		case len(sites) == 1:
			n.site = sites[0]
		}
	}
}

// findBuilders sets member.builder. A MAAS that lists a short name means a node of another site only if its own site has no
// node of that name, and the other site has no MAAS.
func findBuilders(all []*member) {
	type nameInSite struct{ short, site string }
	listers, hasMAAS, exists := map[string][]*member{}, map[string]bool{}, map[nameInSite]bool{}
	for _, n := range all {
		exists[nameInSite{shortName(n.name), n.siteOrDomain()}] = true
		machines := n.machines()
		if machines != nil {
			hasMAAS[n.siteOrDomain()] = true
		}
		for _, name := range slices.Concat(machines, n.vms()) {
			listers[name] = append(listers[name], n)
		}
	}
	for _, n := range all {
		short, site := shortName(n.name), n.siteOrDomain()
		builders := slices.Clone(listers[n.name])
		for _, lister := range listers[short] {
			if !hasMAAS[site] && !exists[nameInSite{short, lister.siteOrDomain()}] {
				builders = append(builders, lister)
			}
		}
		if builders != nil && !slices.ContainsFunc(builders, func(b *member) bool { return b.siteOrDomain() == site }) {
			n.builder = builders[0]
		}
	}
}

// isBuiltElsewhere reports whether a node of the site is a machine or a VM of a site that the plan leaves out.
func (s *site) isBuiltElsewhere(name string) bool {
	n := s.member(name)
	return n != nil && n.builder != nil && s.others[n.builder.name] != nil
}

// pickSite divides the model's nodes into those of the site that the plan is for, and the others.
func (s *site) pickSite(all []*member) error {
	picks := s.onlySite
	if s.Site != "" {
		picks = s.namedSites
	}
	inSite, err := picks(all)
	if err != nil {
		return err
	}
	for _, n := range all {
		if !inSite(n) {
			s.others[n.name] = n
			continue
		}
		s.members = append(s.members, n)
		if n.node != nil {
			s.nodes = append(s.nodes, n.node)
		}
	}
	return nil
}

// onlySite picks the site for a user who named none. That works if only one site has machines or hypervisors. It leaves
// out only the nodes that are clearly elsewhere: in another domain, and in another site that has no host of the plan.
func (s *site) onlySite(all []*member) (inSite func(*member) bool, _ error) {
	sites := distinct(all, (*member).describesHosts, func(n *member) string { return n.site })
	if len(sites) > 1 {
		return nil, fmt.Errorf("the model holds several sites with machines or VMs (%s); %s",
			brief.Join(sites, maxSites), howToPick)
	}
	domains := distinct(all, (*member).describesHosts, func(n *member) string { return domainOf(n.name) })
	if len(domains) > 1 && slices.ContainsFunc(all, func(n *member) bool { return n.site == "" && n.describesHosts() }) {
		for _, domain := range domains {
			s.warnings.add("the plan covers several domains as one site (if they are separate sites, "+howToPick+")", domain)
		}
	}
	served := distinct(all, func(n *member) bool { return n.builder != nil }, func(n *member) string { return n.site })
	inSite = func(n *member) bool {
		return len(sites) == 0 || n.site == "" || n.site == sites[0] || slices.Contains(served, n.site) ||
			slices.Contains(domains, domainOf(n.name))
	}
	for _, n := range all {
		if !inSite(n) {
			s.warnings.add("the plan is for the site "+sites[0]+", because muster found no machines or hypervisors in the "+
				"other sites", n.site)
		}
	}
	return inSite, nil
}

// namedSites picks the sites that Options.Site names.
func (s *site) namedSites(all []*member) (inSite func(*member) bool, _ error) {
	names := strings.Split(s.Site, ",")
	isIn := func(n *member, name string) bool {
		name = strings.TrimSpace(name)
		return name != "" && (strings.EqualFold(n.site, name) || strings.EqualFold(domainOf(n.name), name))
	}
	for _, name := range names {
		if !slices.ContainsFunc(all, func(n *member) bool { return isIn(n, name) }) {
			known := distinct(all, anyNode, (*member).siteOrDomain)
			return nil, fmt.Errorf("%w: no node has %.80q as its _param:cluster_name or its domain; the model has: %s",
				ErrNoSite, name, brief.Join(known, maxSites))
		}
	}
	return func(n *member) bool {
		return slices.ContainsFunc(names, func(name string) bool { return isIn(n, name) })
	}, nil
}

func (n *member) siteOrDomain() string {
	if n.site == "" {
		return domainOf(n.name)
	}
	return n.site
}

func anyNode(*member) bool { return true }

// distinct returns the sorted values of a property among the nodes that match. It leaves out the empty value.
func distinct(all []*member, matches func(*member) bool, property func(*member) string) []string {
	found := map[string]bool{}
	for _, n := range all {
		if value := property(n); value != "" && matches(n) {
			found[value] = true
		}
	}
	return slices.Sorted(maps.Keys(found))
}
