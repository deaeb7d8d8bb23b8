package modelplan

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/muster-fleet/muster/internal/model/reclass"
)

// member is a node of the model, whether or not it resolves.
type member struct {
	name string
	// Either node is set, or err and outline are.
	node    *reclass.Node
	err     error
	outline *reclass.Outline
	// unwritten means that the node is declared, and has no file yet.
	unwritten bool
	// declaredBy names the node whose reclass:storage:node has this node, if there is one.
	declaredBy string
	// site is the node's _param:cluster_name. It is empty if the node's site is not known; see inferSites.
	site string
	// builder is a node of another site, whose MAAS or libvirt builds this node. It is usually nil.
	builder *member
}

// members resolves every node, and returns them sorted by name.
func (m *Model) members() []*member {
	declared := m.declared()
	resolvers := maps.Clone(m.written)
	maps.Copy(resolvers, declared.unwritten)
	var all []*member
	for _, name := range slices.Sorted(maps.Keys(resolvers)) {
		n := &member{name: name, unwritten: m.written[name] == nil, declaredBy: declared.by[name], outline: &reclass.Outline{}}
		n.node, n.err = resolvers[name]()
		if unresolved, ok := errors.AsType[*reclass.UnresolvedError](n.err); ok {
			n.outline = unresolved.Outline()
		}
		n.site, _ = n.scalar("_param", "cluster_name").(string)
		all = append(all, n)
	}
	inferSites(all)
	findBuilders(all)
	return all
}

// scalar returns the value at path, or nil if it cannot be read.
func (n *member) scalar(path ...string) any {
	if n.node == nil {
		return n.outline.Scalar(path...)
	}
	value, _ := n.node.Parameters.Get(path...)
	return value
}

// keys returns the keys of the map at path, or nil if they cannot be read.
func (n *member) keys(path ...string) (keys []string) {
	if n.node == nil {
		return n.outline.Keys(path...)
	}
	m, _ := n.scalar(path...).(*reclass.Map)
	for name := range m.All() {
		keys = append(keys, name)
	}
	return keys
}

// enabled reads the `enabled` key below path. A value that cannot be read counts as true.
func (n *member) enabled(fallback bool, path ...string) bool {
	if !slices.Contains(n.keys(path...), "enabled") {
		return fallback
	}
	return key{value: n.scalar(append(path, "enabled")...), errs: &errorList{}}.flag(true)
}

// machines returns the names under which the node lists MAAS machines.
func (n *member) machines() []string {
	if !n.enabled(true, "maas", "region") {
		return nil
	}
	return n.keys("maas", "region", "machines")
}

func (n *member) isHypervisor() bool {
	return n.enabled(false, "salt", "control") && slices.Contains(n.keys("salt", "control"), "virt_enabled")
}

// describesHosts reports whether the node gives a plan any targets.
func (n *member) describesHosts() bool { return n.isHypervisor() || n.machines() != nil }

// vms returns the names of the VMs that the node builds. A VM whose provider cannot be read is included.
func (n *member) vms() (names []string) {
	if !n.isHypervisor() {
		return nil
	}
	for _, cluster := range n.keys("salt", "control", "cluster") {
		domain, _ := n.scalar("salt", "control", "cluster", cluster, "domain").(string)
		for _, entry := range n.keys("salt", "control", "cluster", cluster, "node") {
			text := func(name string) string {
				value, _ := n.scalar("salt", "control", "cluster", cluster, "node", entry, name).(string)
				return value
			}
			if cmp.Or(text("provider"), n.name) == n.name {
				names = append(names, strings.TrimSuffix(cmp.Or(text("name"), entry)+"."+domain, "."))
			}
		}
	}
	return names
}

func domainOf(name string) string {
	_, domain, _ := strings.Cut(name, ".")
	return domain
}
