// Package inventory reads static Ansible inventories: INI, YAML, the output of `ansible-inventory --list`, or a
// directory of those, with the group_vars and host_vars beside them. It runs no script or plugin and renders no Jinja.
package inventory

import (
	"cmp"
	"errors"
	"maps"
	"regexp"
	"slices"
	"strconv"

	"github.com/muster-fleet/muster/internal/text/hostrange"
	"github.com/muster-fleet/muster/pkg/api"
)

const (
	maxFileMiB = 16
	maxDepth   = 40
	// maxSteps bounds what ranges, aliases and nested groups multiply out to.
	maxSteps = 5_000_000
)

const (
	all       = "all"
	ungrouped = "ungrouped"
)

var errTooLarge = errors.New("with its ranges, aliases and nested groups written out, the inventory is too large")

// Inventory is a set of hosts in groups.
type Inventory struct {
	// Warnings name the variables that Find found nowhere, and what it had to assume.
	Warnings []string

	hosts  map[string]*host
	groups map[string]*group
	order  []*group // as first named
	steps  int
}

type host struct {
	name   string
	groups []*group // that list it, and once the reading is over their ancestors too, weakest first
	own    variables
	filed  []layer // from host_vars
}

type group struct {
	name     string
	at       place // where it was first named
	hosts    []*host
	members  []*host // its own hosts and then its descendants'
	children []*group
	parents  []*group
	depth    int
	own      variables
	filed    []layer // from group_vars
}

func newInventory() *Inventory {
	inv := &Inventory{hosts: map[string]*host{}, groups: map[string]*group{}}
	adopt(inv.group(all, place{}), inv.group(ungrouped, place{}))
	return inv
}

func (inv *Inventory) spend(steps int) error {
	if inv.steps += steps; inv.steps > maxSteps {
		return errTooLarge
	}
	return nil
}

func (inv *Inventory) group(name string, at place) *group {
	if inv.groups[name] == nil {
		inv.groups[name] = &group{name: name, own: variables{}}
		inv.order = append(inv.order, inv.groups[name])
	}
	g := inv.groups[name]
	g.at = cmp.Or(g.at, at)
	return g
}

func adopt(parent, child *group) {
	if !slices.Contains(child.parents, parent) {
		parent.children, child.parents = append(parent.children, child), append(child.parents, parent)
	}
}

// withPort matches name:22 and [2001:db8::1]:22. A colon within a range is no port's.
var withPort = regexp.MustCompile(`^(?:\[([^\[\]]+)]|((?:[^:\[\]]|\[[^\]]*])+)):(\d{1,5})$`)

// addHosts adds the hosts that a name with ranges and a port stands for.
func (inv *Inventory) addHosts(g *group, pattern string, vars variables, at place) error {
	port := ""
	if m := withPort.FindStringSubmatch(pattern); m != nil {
		pattern, port = m[1]+m[2], m[3]
	}
	if isTemplate(pattern) {
		return at.errorf("a host's name %s", useRendered)
	}
	names, err := hostrange.Expand(pattern)
	if err == nil {
		err = inv.spend(len(names) * (1 + len(vars)))
	}
	if err != nil {
		return at.errorf("%w", err)
	}
	for _, name := range names {
		if err := api.CheckName(name); err != nil {
			return at.errorf("a host's name: %w", err)
		}
		h := inv.hosts[name]
		if h == nil {
			h = &host{name: name, own: variables{}}
			if inv.hosts[name] = h; port != "" {
				h.own["ansible_port"] = literal(port, at)
			}
		}
		if maps.Copy(h.own, vars); !slices.Contains(h.groups, g) {
			g.hosts, h.groups = append(g.hosts, h), append(h.groups, g)
		}
	}
	if len(inv.hosts) > hostrange.Most {
		return at.errorf("an inventory may have at most %d hosts", hostrange.Most)
	}
	return nil
}

// settle derives what follows from the whole: who is ungrouped, who is in which group, and whose variables win.
func (inv *Inventory) settle() error {
	top, rest := inv.groups[all], inv.groups[ungrouped]
	isGrouped := func(h *host) bool {
		return slices.ContainsFunc(h.groups, func(g *group) bool { return g != top && g != rest })
	}
	rest.hosts = slices.DeleteFunc(slices.Concat(rest.hosts, top.hosts), isGrouped)
	for _, g := range inv.order {
		if g != top && len(g.parents) == 0 {
			adopt(top, g)
		}
	}
	for _, g := range inv.order {
		if err := inv.deepen(g, 0); err != nil {
			return err
		}
	}
	for _, h := range inv.hosts {
		h.groups = nil
	}
	ranked := slices.SortedFunc(slices.Values(inv.order), func(a, b *group) int {
		return cmp.Or(a.depth-b.depth, a.priority()-b.priority(), cmp.Compare(a.name, b.name))
	})
	for _, g := range ranked {
		if err := inv.gather(g); err != nil {
			return err
		}
	}
	return nil
}

// deepen gives each group the length of the longest way to it.
func (inv *Inventory) deepen(g *group, depth int) error {
	if depth > maxDepth {
		return g.errorf("group %.80s or one above it is its own child, or groups nest more than %d deep", g.name, maxDepth)
	}
	if depth <= g.depth && g.depth > 0 {
		return nil
	}
	g.depth = depth
	if err := inv.spend(len(g.children)); err != nil {
		return g.errorf("%w", err)
	}
	for _, child := range g.children {
		if err := inv.deepen(child, depth+1); err != nil {
			return err
		}
	}
	return nil
}

// gather lists a group's members, level by level as Ansible does.
func (inv *Inventory) gather(g *group) error {
	seen := map[*group]bool{g: true}
	for queue := []*group{g}; len(queue) > 0; queue = queue[1:] {
		if err := inv.spend(len(queue[0].hosts) + len(queue[0].children)); err != nil {
			return g.errorf("%w", err)
		}
		for _, h := range queue[0].hosts {
			if len(h.groups) == 0 || h.groups[len(h.groups)-1] != g {
				g.members, h.groups = append(g.members, h), append(h.groups, g)
			}
		}
		for _, child := range queue[0].children {
			if !seen[child] {
				seen[child], queue = true, append(queue, child)
			}
		}
	}
	return nil
}

// errorf names where the group was written or, if it is all or ungrouped and never was, its parent or child.
func (g *group) errorf(format string, args ...any) error {
	at := g.at
	for _, other := range slices.Concat(g.parents, g.children) {
		at = cmp.Or(at, other.at)
	}
	return at.errorf(format, args...)
}

func (g *group) priority() int {
	if v := g.own["ansible_group_priority"]; v != nil {
		if priority, err := strconv.Atoi(v.node.Value); err == nil {
			return priority
		}
	}
	return 1
}

// Groups returns the hosts of each group, its descendants' included.
func (inv *Inventory) Groups() map[string][]string {
	groups := map[string][]string{}
	for name, g := range inv.groups {
		groups[name] = make([]string, len(g.members))
		for i, h := range g.members {
			groups[name][i] = h.name
		}
	}
	return groups
}
