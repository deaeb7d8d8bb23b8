package plan

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/muster-fleet/muster/internal/text/hostrange"
	"github.com/muster-fleet/muster/internal/text/printable"
	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/api"
)

const (
	maxLabels = 2048 // bytes of one target's labels; a longer `where` or `per` could match no target
	maxUser   = 64   // bytes of a target's SSH user
	maxZone   = 64   // bytes of an IPv6 zone, such as eth0 in fe80::1%eth0
)

// targetSource holds a target's YAML nodes, for error messages: its first mention, and its parameters by stage and key.
type targetSource struct {
	node   *yaml.Node
	params map[[2]string]*yaml.Node
	labels int // the total size of the target's labels, in bytes
}

func (p *parser) readGroups(n *yaml.Node) {
	p.plan.Groups, p.byName = map[string][]int{}, map[string]int{}
	groups := p.pairs(n, "targets, which holds groups by name,")
	for _, group := range groups {
		var members []int
		if group.value.Kind == yaml.MappingNode {
			members = p.readSource(group.key.Value, group.value)
		} else {
			members = slices.Concat(each(group.value, p.readEntry)...)
		}
		if err := api.CheckName(group.key.Value); err != nil {
			p.fail(group.key, "a group's name: %v", err)
		}
		p.plan.Groups[group.key.Value] = unique(members)
	}
	for _, group := range groups {
		name := group.key.Value
		i, isTarget := p.byName[strings.ToLower(name)]
		if isTarget && p.plan.Targets[i].Name == name && !slices.Contains(p.plan.Groups[name], i) {
			p.fail(p.targets[i].node, "%s is a group, and groups do not nest; give a stage a list of groups", name)
		}
	}
	p.addSubsets()
}

// readEntry reads one entry of a group, and returns the targets that it stands for.
func (p *parser) readEntry(n *yaml.Node) []int {
	f := map[string]*yaml.Node{"name": n}
	before := p.failures
	if n.Kind == yaml.MappingNode {
		f = p.fields(n, "a target", "name", "address", "parent", "labels", "with")
		p.refuseBlank(n, "a target", oneOf("address", "parent"))
	}
	if isNull(f["name"]) {
		if p.failures == before {
			p.fail(n, "this target has no name")
		}
		return nil
	}
	t := Target{Address: p.text(f["address"], "address"), Parent: p.text(f["parent"], "parent")}
	if t.Address != "" && !isAddress(t.Address) {
		p.fail(f["address"], "address must be an IP address or a host name, with no port")
	}
	if t.Parent != "" {
		if err := api.CheckName(t.Parent); err != nil {
			p.fail(f["parent"], "parent: %v", err)
		}
	}
	t.Labels = p.labels(f["labels"], "labels")
	source := targetSource{node: n}
	t.With, source.params = p.ownParams(f["with"])

	names, err := hostrange.Expand(p.text(f["name"], "a target's name"))
	if err != nil {
		p.fail(f["name"], "%v", err)
	}
	if p.failures > before {
		return nil
	}
	p.charge(n, len(names)-1, 0)
	members := make([]int, 0, len(names))
	for _, name := range names {
		t.Name = name
		members = append(members, p.define(t, source))
		if p.failures > before {
			return nil
		}
	}
	return members
}

func isAddress(s string) bool {
	if ip, err := netip.ParseAddr(s); err == nil {
		return len(ip.Zone()) <= maxZone && printable.Line(ip.Zone()) == ip.Zone()
	}
	return api.CheckName(s) == nil && !strings.ContainsAny(s, ":/@+")
}

func (p *parser) ownParams(n *yaml.Node) (with map[string]action.Params, written map[[2]string]*yaml.Node) {
	p.refuseVariable(n, "all of `with`")
	for _, entry := range p.pairs(n, "with, which holds parameters by stage name,") {
		i, ok := p.stageForParams(entry, n)
		if !ok {
			continue
		}
		params, nodes := p.params(entry.value, p.stages[i].action, i)
		put(&with, entry.key.Value, params)
		for key, node := range nodes {
			put(&written, [2]string{entry.key.Value, key}, node)
		}
	}
	return with, written
}

// define adds a target and returns its index. If the target is known already, define merges the two mentions.
func (p *parser) define(t Target, source targetSource) int {
	if err := api.CheckName(t.Name); err != nil {
		p.fail(source.node, "a target's name: %v", err)
	}
	i, known := p.byName[strings.ToLower(t.Name)]
	if !known {
		i = len(p.plan.Targets)
		if i == maxTargets {
			p.giveUp(source.node, "a plan may have at most %d targets", maxTargets)
		}
		p.byName[strings.ToLower(t.Name)] = i
		p.plan.Targets = append(p.plan.Targets, Target{Name: t.Name})
		p.targets = append(p.targets, targetSource{node: source.node})
	}
	into := &p.plan.Targets[i]
	agree := func(what, old, given string) string {
		if old != "" && given != "" && old != given {
			p.fail(source.node, "%s has a different %s on line %d", t.Name, what, p.targets[i].node.Line)
		}
		return cmp.Or(old, given)
	}
	agree("letter case", into.Name, t.Name)
	into.Address, into.Parent = agree("address", into.Address, t.Address), agree("parent", into.Parent, t.Parent)
	for label, value := range t.Labels {
		if into.Labels[label] == "" {
			p.targets[i].labels += len(label) + len(value)
		}
		put(&into.Labels, label, agree(label+" label", into.Labels[label], value))
	}
	if p.targets[i].labels > maxLabels {
		p.fail(source.node, "a target's labels may have at most %d bytes", maxLabels)
	}
	for at, node := range source.params {
		stage, key := at[0], at[1]
		params := into.With[stage]
		put(&params, key, []byte(agree(key+" for stage "+stage, string(params[key]), string(t.With[stage][key]))))
		put(&into.With, stage, params)
		put(&p.targets[i].params, at, node)
	}
	return i
}

// put sets a key, and creates the map if it is nil. Most targets have neither labels nor parameters.
func put[M ~map[K]V, K comparable, V any](m *M, key K, value V) {
	if *m == nil {
		*m = M{}
	}
	(*m)[key] = value
}

// checkParents follows each target's chain of parents. It refuses a cycle, a chain that is too long, and a parent whose
// name differs from a target's only in letter case.
func (p *parser) checkParents() {
	for i, t := range p.plan.Targets {
		for chain := []string{t.Name}; t.Parent != ""; {
			parent, isTarget := p.byName[strings.ToLower(t.Parent)]
			switch {
			case !isTarget:
				t = Target{}
				continue
			case p.plan.Targets[parent].Name != t.Parent:
				p.fail(p.targets[i].node, "parent %s differs from target %s only in letter case", t.Parent, p.plan.Targets[parent].Name)
			case slices.Contains(chain, t.Parent):
				p.fail(p.targets[i].node, "parents form a cycle: %s on %s", strings.Join(chain, " on "), t.Parent)
			case len(chain) == maxDepth:
				p.fail(p.targets[i].node, "a chain of parents may be at most %d long", maxDepth)
			default:
				chain, t = append(chain, t.Parent), p.plan.Targets[parent]
				continue
			}
			return
		}
	}
}
