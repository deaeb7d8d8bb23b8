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

// site holds the hosts that a model describes, while their plan is being generated.
type site struct {
	Options
	members []*member          // the site's nodes, sorted by name
	nodes   []*reclass.Node    // those of members that resolve
	others  map[string]*member // the model's other nodes, by name
	// doubtful lists the nodes that do not resolve, and that may describe hosts which the plan lacks.
	doubtful []string

	hosts map[string]*host
	maas  maasSettings
	// listedMachines holds the keys of maas:region:machines.
	listedMachines []string
	// listedVMs holds the VMs that any hypervisor lists, by their provider.
	listedVMs map[string][]string
	// declarers lists the nodes that declare nodes of the site. It is empty if the plan needs no stage that generates
	// missing node files. The first is that stage's target.
	declarers []string
	errs      errorList
	warnings  warnings
}

// host is a target of the plan.
type host struct {
	name, address, parent string
	inMAAS, hypervisor    bool
	// ignored means that maas:region:ignore_machines lists the host or its hypervisor. Every stage but enlist skips the
	// host.
	ignored bool
	with    map[string]params // the host's own parameters, by stage name
}

// params are an action's parameters, or a map inside them.
type params map[string]any

// set sets a parameter, unless text is empty.
func (p params) set(name, text string) {
	if text != "" {
		p[name] = text
	}
}

func (s *site) key(node *reclass.Node, path ...string) key {
	return rootKey(node, &s.errs).at(path...)
}

// addHost adds a host. source is the part of the model that describes the host, and errors are reported against it.
func (s *site) addHost(name string, source key) *host {
	if err := api.CheckName(name); err != nil {
		source.fail("invalid host name: %v", err)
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

// readAndValidate calls read, and validates the parameters that it returns for the action a. A validation error is
// reported against source, the part of the model that the parameters came from. If read itself recorded an error, the
// parameters are incomplete, so no validation error is added.
func (s *site) readAndValidate(a action.Action, source key, read func() params) params {
	before := len(s.errs.all)
	p := read()
	raw := action.Params{}
	for name, value := range p {
		raw[name], _ = json.Marshal(value) // strings, numbers, booleans, lists and maps always marshal
	}
	if _, err := a.Check(raw); err != nil && len(s.errs.all) == before {
		source.fail("%v", err)
	}
	return p
}

func shortName(name string) string {
	short, _, _ := strings.Cut(name, ".")
	return short
}

// role returns the host's short name without its trailing number: ctl for ctl01.
func (h *host) role() string {
	if role := strings.TrimRight(shortName(h.name), "0123456789-_"); role != "" {
		return role
	}
	return shortName(h.name)
}

func (s *site) otherMembers() []*member {
	return slices.SortedFunc(maps.Values(s.others), func(a, b *member) int { return strings.Compare(a.name, b.name) })
}

// member returns a node of the site, or nil.
func (s *site) member(name string) *member {
	i, found := slices.BinarySearchFunc(s.members, name, func(n *member, name string) int {
		return strings.Compare(n.name, name)
	})
	if !found {
		return nil
	}
	return s.members[i]
}

// node returns a node of the site, or nil if it does not exist or does not resolve.
func (s *site) node(name string) *reclass.Node {
	if n := s.member(name); n != nil {
		return n.node
	}
	return nil
}
