package modelplan

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/muster-fleet/muster/internal/model/reclass"
	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/api"
)

// site is what a model says must be brought up.
type site struct {
	Options
	nodes []*reclass.Node // sorted by name
	hosts map[string]*host
	maas  maasSettings
	// configNode is the target of the stage that generates node files, if any are missing.
	configNode string
	faults     faults
	warnings   warnings
}

// host is a target of the plan.
type host struct {
	name, address, parent string
	inMAAS, hypervisor    bool
	// ignored hosts are enlisted, and then left alone.
	ignored bool
	with    map[string]params // by stage
}

// params are an action's parameters, or a map inside them.
type params map[string]any

// set leaves out empty text.
func (p params) set(name, text string) {
	if text != "" {
		p[name] = text
	}
}

func (s *site) key(node *reclass.Node, path ...string) key {
	return rootKey(node, &s.faults).at(path...)
}

// addHost adds the host that source describes.
func (s *site) addHost(name string, source key) *host {
	if err := api.CheckName(name); err != nil {
		source.fail("the host's name: %v", err)
	}
	if s.hosts[name] != nil {
		source.fail("%s is described twice; a host is one MAAS machine or one VM, and a VM cannot be a hypervisor", name)
	}
	s.hosts[name] = &host{name: name, with: map[string]params{}}
	return s.hosts[name]
}

func (s *site) sortedHosts() []*host {
	return slices.SortedFunc(maps.Values(s.hosts), func(a, b *host) int { return strings.Compare(a.name, b.name) })
}

// check validates parameters here, where a fault can still be pinned on the part of the model that they came from.
// It passes over those that an earlier fault has left incomplete.
func (s *site) check(a action.Action, source key, read func() params) params {
	before := len(s.faults.all)
	p := read()
	raw := action.Params{}
	for name, value := range p {
		raw[name], _ = json.Marshal(value) // they are plain values
	}
	if _, err := a.Check(raw); err != nil && len(s.faults.all) == before {
		source.fail("%v", err)
	}
	return p
}

// declarer returns the first node that declares others.
func (s *site) declarer() string {
	for _, node := range s.nodes {
		if len(s.key(node, "reclass", "storage", "node").entries()) > 0 {
			return node.Name
		}
	}
	return ""
}

func shortName(name string) string {
	short, _, _ := strings.Cut(name, ".")
	return short
}

// role is the host's short name without its number: ctl for ctl01.
func (h *host) role() string {
	if role := strings.TrimRight(shortName(h.name), "0123456789-_"); role != "" {
		return role
	}
	return shortName(h.name)
}

func (s *site) node(name string) *reclass.Node {
	i, found := slices.BinarySearchFunc(s.nodes, name, func(n *reclass.Node, name string) int {
		return strings.Compare(n.Name, name)
	})
	if !found {
		return nil
	}
	return s.nodes[i]
}
