package modelplan

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/muster-fleet/muster/internal/model/reclass"
	"github.com/muster-fleet/muster/internal/text/brief"
)

// requireNeededNodes records an error for each node that does not resolve and is known to describe hosts of the site.
// Call it after the machines and hypervisors have been read.
func (s *site) requireNeededNodes() {
	for _, n := range s.members {
		if n.err == nil {
			continue
		}
		if what, names := s.neededFor(n); names != nil {
			s.errs.add(fmt.Errorf("the plan needs %s, which %s (%s), and which does not resolve: %w",
				n.name, what, brief.Join(names, maxSubjects), n.err))
		}
	}
}

// neededFor returns the hosts that only n describes, and says how it describes them.
func (s *site) neededFor(n *member) (what string, names []string) {
	if names = s.listedVMs[n.name]; names == nil {
		names = n.vms()
	}
	if names != nil {
		return "builds VMs", names
	}
	for _, name := range n.machines() {
		if !slices.Contains(s.listedMachines, name) { // another node of a highly available MAAS may list the machine
			names = append(names, name)
		}
	}
	if names != nil {
		return "lists MAAS machines", names
	}
	for _, entry := range n.keys("reclass", "storage", "node") {
		name, _ := n.scalar("reclass", "storage", "node", entry, "name").(string)
		domain, _ := n.scalar("reclass", "storage", "node", entry, "domain").(string)
		if name != "" && !s.hasNodeLike(name+"."+domain) {
			names = append(names, name)
		}
	}
	return "declares nodes that have no file", names
}

// hasNodeLike reports whether the model has a node with a declared name, in which <<count>> stands for any number.
func (s *site) hasNodeLike(declared string) bool {
	prefix, suffix, isRepeated := strings.Cut(declared, "<<count>>")
	matches := func(n *member) bool {
		rest, hasPrefix := strings.CutPrefix(n.name, prefix)
		return n.name == declared || (isRepeated && hasPrefix && strings.TrimLeft(rest, "0123456789") == suffix)
	}
	return slices.ContainsFunc(s.members, matches) || slices.ContainsFunc(s.otherMembers(), matches)
}

// mayHideHosts reports whether a node that does not resolve could describe machines, VMs or further nodes.
func (n *member) mayHideHosts() bool {
	return !n.outline.Lacks("maas", "region", "machines") || !n.outline.Lacks("salt", "control", "virt_enabled") ||
		!n.outline.Lacks("reclass", "storage", "node")
}

// warnOfUnresolved warns of every node that does not resolve, and says what that means for the plan. It returns the nodes
// that may describe hosts which the plan lacks.
func (s *site) warnOfUnresolved() (doubtful []string) {
	for _, n := range slices.Concat(s.members, s.otherMembers()) {
		mayBeOurs := s.others[n.name] == nil || n.site == ""
		if n.err != nil && mayBeOurs && n.mayHideHosts() {
			doubtful = append(doubtful, n.name)
			s.warnings.add("the plan may be incomplete, and a run can succeed without the missing hosts: it lacks any "+
				"machines, VMs and nodes that only these nodes describe, because they do not resolve", n.name)
		}
	}
	for _, n := range s.members {
		switch {
		case n.err == nil:
		case s.hosts[n.name] != nil:
			s.warnings.addWithCause("these hosts are in the plan, but Salt will have no pillar for them, because their nodes "+
				"do not resolve", n.name, causeOf(n.err))
		default:
			s.warnings.addWithCause("these nodes are left out, because they do not resolve", n.name, causeOf(n.err))
		}
	}
	return doubtful
}

// warnOfOtherSites warns of the hosts that the site shares with others, and of the nodes outside the site that the user
// might have expected in the plan.
func (s *site) warnOfOtherSites() {
	for _, n := range s.members {
		if s.isBuiltElsewhere(n.name) {
			s.warnings.add("the plan does not build these machines and VMs, because the MAAS or a hypervisor of "+
				n.builder.siteOrDomain()+" does ("+howToJoin+")", n.name)
		}
	}
	for _, n := range s.otherMembers() {
		if h := s.hosts[n.name]; h != nil && h.parent != "" {
			s.warnings.add("these VMs belong to "+n.siteOrDomain()+", but are in the plan, because its hypervisors build them",
				n.name)
		}
		switch {
		case n.err != nil:
			s.warnings.addWithCause("these nodes outside the site do not resolve", n.name, causeOf(n.err))
		case n.site == "" && n.describesHosts():
			s.warnings.add("the machines and VMs of these nodes are left out, because the nodes have no _param:cluster_name, "+
				"and are not in the chosen domain", n.name)
		}
	}
}

// causeOf returns, on one line, the first reason why a node does not resolve. It leaves out the node's name, so that
// nodes with the same cause share a warning.
func causeOf(err error) string {
	if unresolved, ok := errors.AsType[*reclass.UnresolvedError](err); ok {
		err = unresolved.Cause
	}
	first, _, hasMore := strings.Cut(err.Error(), "\n")
	if hasMore {
		first += ", among other errors"
	}
	return first
}
