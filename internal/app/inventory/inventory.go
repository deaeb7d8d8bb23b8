// Package inventory reads static Ansible inventories: an INI file, a YAML file, the output of `ansible-inventory
// --list`, or a directory of such files. It also reads the group_vars and host_vars next to the inventory. It does not
// run scripts or plugins, and does not render Jinja templates.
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
	// maxSteps limits the total work of reading an inventory. Ranges, aliases and nested groups can make a small file
	// expand enormously.
	maxSteps = 5_000_000
)

const (
	all       = "all"
	ungrouped = "ungrouped"
)

var errTooLarge = errors.New("the inventory is too large once its ranges, aliases and nested groups are expanded")

// Inventory is a set of hosts in groups.
type Inventory struct {
	// Warnings are added by Find. They name the variables that no host has, and the assumptions that Find had to make.
	Warnings []string

	hosts  map[string]*host
	groups map[string]*group
	order  []*group // in order of first mention
	steps  int      // the work done so far; see maxSteps
}

type host struct {
	name string
	// groups starts as the groups that list the host directly. resolveGroups adds the ancestors of those groups, and sorts
	// the slice by the precedence of the groups' variables, lowest first.
	groups    []*group
	inline    variables // set in the inventory itself
	fromFiles []layer   // set in host_vars
}

type group struct {
	name      string
	at        place // the first mention of the group
	hosts     []*host
	members   []*host // the group's own hosts, then those of its descendants
	children  []*group
	parents   []*group
	depth     int
	inline    variables // set in the inventory itself
	fromFiles []layer   // set in group_vars
}

func newInventory() *Inventory {
	inv := &Inventory{hosts: map[string]*host{}, groups: map[string]*group{}}
	addChild(inv.group(all, place{}), inv.group(ungrouped, place{}))
	return inv
}

// spend adds steps to the work done so far. It returns errTooLarge once the total exceeds maxSteps.
func (inv *Inventory) spend(steps int) error {
	inv.steps += steps
	if inv.steps > maxSteps {
		return errTooLarge
	}
	return nil
}

// group returns the named group, and creates it if it is new.
func (inv *Inventory) group(name string, at place) *group {
	if inv.groups[name] == nil {
		inv.groups[name] = &group{name: name, inline: variables{}}
		inv.order = append(inv.order, inv.groups[name])
	}
	g := inv.groups[name]
	g.at = cmp.Or(g.at, at)
	return g
}

func addChild(parent, child *group) {
	if !slices.Contains(child.parents, parent) {
		parent.children, child.parents = append(parent.children, child), append(child.parents, parent)
	}
}

// withPort matches name:22 and [2001:db8::1]:22. It does not mistake the colon in a range such as cmp[01:40] for a
// port.
var withPort = regexp.MustCompile(`^(?:\[([^\[\]]+)]|((?:[^:\[\]]|\[[^\]]*])+)):(\d{1,5})$`)

// addHosts adds hosts to a group. The pattern is a host name that may have ranges and a port, such as cmp[01:40]:22.
func (inv *Inventory) addHosts(g *group, pattern string, vars variables, at place) error {
	port := ""
	if m := withPort.FindStringSubmatch(pattern); m != nil {
		pattern, port = m[1]+m[2], m[3]
	}
	if isTemplate(pattern) {
		return at.errorf("a host's name %s", templateProblem)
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
			return at.errorf("invalid host name: %w", err)
		}
		h := inv.hosts[name]
		if h == nil {
			h = &host{name: name, inline: variables{}}
			inv.hosts[name] = h
			if port != "" {
				h.inline["ansible_port"] = iniValue(port, at)
			}
		}
		maps.Copy(h.inline, vars)
		if !slices.Contains(h.groups, g) {
			g.hosts, h.groups = append(g.hosts, h), append(h.groups, g)
		}
	}
	if len(inv.hosts) > hostrange.MaxNames {
		return at.errorf("an inventory may have at most %d hosts", hostrange.MaxNames)
	}
	return nil
}

// resolveGroups runs once all inventory files have been read. It works out which hosts are ungrouped, the members of
// each group, and the order of precedence among each host's groups.
func (inv *Inventory) resolveGroups() error {
	top, rest := inv.groups[all], inv.groups[ungrouped]
	isGrouped := func(h *host) bool {
		return slices.ContainsFunc(h.groups, func(g *group) bool { return g != top && g != rest })
	}
	rest.hosts = slices.DeleteFunc(slices.Concat(rest.hosts, top.hosts), isGrouped)
	for _, g := range inv.order {
		if g != top && len(g.parents) == 0 {
			addChild(top, g)
		}
	}
	for _, g := range inv.order {
		if err := inv.setDepth(g, 0); err != nil {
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
		if err := inv.collectMembers(g); err != nil {
			return err
		}
	}
	return nil
}

// setDepth sets the depth of g and of its descendants. The depth of a group is the length of the longest chain of
// parents above it.
func (inv *Inventory) setDepth(g *group, depth int) error {
	if depth > maxDepth {
		return g.errorf("group %.80s or one of its ancestors is its own child, or groups are nested more than %d deep",
			g.name, maxDepth)
	}
	if depth <= g.depth && g.depth > 0 {
		return nil
	}
	g.depth = depth
	if err := inv.spend(len(g.children)); err != nil {
		return g.errorf("%w", err)
	}
	for _, child := range g.children {
		if err := inv.setDepth(child, depth+1); err != nil {
			return err
		}
	}
	return nil
}

// collectMembers lists the members of g breadth first, as Ansible does, and adds g to each member's groups.
func (inv *Inventory) collectMembers(g *group) error {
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

// errorf returns an error located at the first mention of the group. The implicit groups "all" and "ungrouped" may have
// no mention, so their errors use the location of a parent or child.
func (g *group) errorf(format string, args ...any) error {
	at := g.at
	for _, other := range slices.Concat(g.parents, g.children) {
		at = cmp.Or(at, other.at)
	}
	return at.errorf(format, args...)
}

func (g *group) priority() int {
	if v := g.inline["ansible_group_priority"]; v != nil {
		if priority, err := strconv.Atoi(v.node.Value); err == nil {
			return priority
		}
	}
	return 1
}

// Groups returns the host names of each group, including the hosts of the group's descendants.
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
