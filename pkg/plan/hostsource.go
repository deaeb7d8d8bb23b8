package plan

import (
	"maps"
	"slices"

	"go.yaml.in/yaml/v3"

	"github.com/muster-fleet/muster/internal/text/yamldoc"
	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/api"
)

// This file reads a source whose worker gives hosts and their variables; see action.HostQuery.

// hostQuery returns what to ask the worker. It refuses a variable whose name marks a secret, because viewers can read the
// answer.
func (p *parser) hostQuery(n *yaml.Node, pattern string, keys InventoryQuery) action.HostQuery {
	asked := askedVars{}
	_, _ = keys.Target("", asked, p.plan.Stages) // only the names matter
	names := slices.Sorted(maps.Keys(asked))
	for _, name := range names {
		if isPasswordKey(name) || isPasswordsKey(name) {
			p.fail(n, "%.80s looks like a secret, and viewers can read what a source gives; write {secret: NAME} instead", name)
		}
	}
	return action.HostQuery{Pattern: pattern, Variables: names}
}

// askedVars is a HostVars that has no variables, and collects the names that are looked up.
type askedVars map[string]bool

func (a askedVars) Get(name string) (any, error) {
	a[name] = true
	return nil, nil
}

func (a askedVars) Connection(key string) (string, any, error) {
	a["ansible_"+key], a["ansible_ssh_"+key] = true, true
	return "", nil, nil
}

// givenVars is a HostVars for a worker's answer.
type givenVars map[string]any

func (g givenVars) Get(name string) (any, error) { return g[name], nil }

func (g givenVars) Connection(key string) (string, any, error) {
	name := "ansible_ssh_" + key
	if g[name] == nil {
		name = "ansible_" + key
	}
	return name, g[name], nil
}

// targetsOf makes targets from the hosts that a worker has given, and notes the hosts' groups.
func (p *parser) targetsOf(hosts []api.Found, source Source, n *yaml.Node) (targets []api.Found) {
	for _, host := range hosts {
		keys := *source.Hosts
		if host.MadeUp {
			keys.WithVars = nil
		}
		target, err := keys.Target(host.Name, givenVars(host.Vars), p.plan.Stages)
		if err != nil {
			p.giveUpAt(n.Line, "group "+source.Group+": "+err.Error())
		}
		maps.Copy(target.Labels, host.Labels)
		for _, group := range host.Groups {
			put(&p.hostGroups, group, append(p.hostGroups[group], host.Name))
		}
		targets = append(targets, target)
	}
	for _, name := range append([]string{source.Hosts.AddressVar, source.Hosts.ParentVar}, source.Hosts.LabelVars...) {
		hasIt := func(host api.Found) bool { return host.Vars[name] != nil }
		if name != "" && name != "inventory_hostname" && len(hosts) > 0 && !slices.ContainsFunc(hosts, hasIt) {
			p.warn(n, "no host of group %s has the variable %.80s", source.Group, name)
		}
	}
	return targets
}

// attachFilesIn attaches each {file: PATH} of with_vars. The client has to send those files before any host is known.
func (p *parser) attachFilesIn(n *yaml.Node) {
	if n == nil {
		return
	}
	if n = yamldoc.Unalias(n); p.upload(n) == nil {
		for _, child := range n.Content {
			p.attachFilesIn(child)
		}
	}
}
