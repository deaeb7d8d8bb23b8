package actions

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/muster-fleet/muster/internal/backend/maas"
	"github.com/muster-fleet/muster/services/maas-watcher/spec"
)

// stack matches the plan's interfaces with the machine's. It decides which bonds, VLAN interfaces and bridges can stay,
// and which must be deleted and created again.
type stack struct {
	*look
	wanted spec.Stack
	// ports holds the listed interfaces by label, and their unlisted parents by name.
	ports map[string]*port
	// order has the keys of ports, with each interface after its parents.
	order []string
	// outdated holds the listed interfaces that have another type, other parents or another VLAN than the plan needs.
	outdated []maas.Interface
}

// newStack compares the machine with the plan. It fails if the plan's interfaces cannot be built without changing one that
// the plan does not mention.
func (l *look) newStack(ctx context.Context, want spec.Stack) (*stack, error) {
	s := &stack{look: l, wanted: want, ports: map[string]*port{}}
	for _, label := range want.Order() {
		if err := s.addListed(label); err != nil {
			return nil, fmt.Errorf("%s: %w", label, err)
		}
	}
	for _, step := range []func(*port) error{func(p *port) error { return s.place(ctx, p) }, s.checkParents} {
		for _, label := range s.order {
			if err := step(s.ports[label]); err != nil {
				return nil, fmt.Errorf("%s: %w", label, err)
			}
		}
	}
	for _, nic := range s.outdated {
		if others := s.unlistedChildren(nic.Name); len(others) > 0 {
			return nil, fmt.Errorf("%s must be created again, which would delete %s; list %[2]s in the plan, or delete it in MAAS",
				nic.Name, others[0].Name)
		}
	}
	// An interface is newer than its parents, so this order deletes it before them.
	slices.SortFunc(s.outdated, func(a, b maas.Interface) int { return b.ID - a.ID })
	return s, nil
}

// addListed adds a listed interface, and those of its parents that are not listed.
func (s *stack) addListed(label string) error {
	m, want := s.machine, s.wanted[label]
	for _, name := range want.Parents {
		if s.ports[name] != nil {
			continue
		}
		parent, found := s.named(name)
		if !found {
			return fmt.Errorf("its parent %s is neither a label in the plan nor an interface of the machine, which has: %s",
				name, joinNames(m.Interfaces))
		}
		if other := s.labelOf(parent); other != "" {
			return fmt.Errorf("refer to the parent %s by its label, %s", name, other)
		}
		s.add(&port{label: name, has: parent})
	}
	has := m.BootInterface
	if want.IsVirtual() {
		if has, _ = s.named(want.Name); has.Type == maas.Physical {
			return fmt.Errorf("%s is the name of a physical interface; choose another name", want.Name)
		}
	} else if want.MAC != "" {
		i := slices.IndexFunc(m.Interfaces, func(nic maas.Interface) bool { return s.labelOf(nic) == label })
		if i < 0 {
			return fmt.Errorf("the machine has no interface with the MAC address %s; its MAC addresses are: %s",
				want.MAC, strings.Join(m.MACs(), ", "))
		}
		has = m.Interfaces[i]
	}
	s.add(&port{label: label, has: has, want: want, listed: true})
	return nil
}

func (s *stack) add(p *port) {
	p.stack = s
	s.ports[p.label], s.order = p, append(s.order, p.label)
}

func (s *stack) named(name string) (maas.Interface, bool) {
	for _, nic := range s.machine.Interfaces {
		if nic.Name == name {
			return nic, true
		}
	}
	return maas.Interface{}, false
}

// labelOf returns the label under which the plan lists one of the machine's interfaces, or "".
func (s *stack) labelOf(nic maas.Interface) string {
	for label, want := range s.wanted {
		if nic.Type == maas.Physical && want.MAC != "" && want.MAC == nic.MAC ||
			nic.Type != maas.Physical && want.IsVirtual() && want.Name == nic.Name {
			return label
		}
	}
	return ""
}

func (s *stack) unlistedChildren(parent string) []maas.Interface {
	return slices.DeleteFunc(slices.Clone(s.machine.Interfaces), func(nic maas.Interface) bool {
		return !slices.Contains(nic.Parents, parent) || s.labelOf(nic) != ""
	})
}

// place sets p.vlan. If p exists but is outdated, place forgets its record, so that p and all above it are created.
func (s *stack) place(ctx context.Context, p *port) (err error) {
	if !p.want.IsVirtual() && len(s.wanted.Children(p.label)) == 0 {
		if p.want.Subnet == "" { // otherwise the link brings its VLAN
			p.vlan = p.want.VLAN
		}
		return nil
	}
	vlan, err := s.vlanOf(ctx, p)
	if p.vlan = vlan.ID; err != nil || !p.want.IsVirtual() || !p.exists() {
		return err
	}
	var parents []string
	for _, parent := range p.parents() {
		parents = append(parents, parent.has.Name)
	}
	if p.has.Type != p.want.Type || !sameItems(p.has.Parents, parents) || p.movesVLAN() {
		s.outdated, p.has = append(s.outdated, p.has), maas.Interface{}
	}
	return nil
}

// checkParents checks that p can be built on its parents, beside what else is built on them.
func (s *stack) checkParents(p *port) error {
	for _, parent := range p.parents() {
		kind := cmp.Or(parent.has.Type, parent.want.Type)
		isLinked := slices.ContainsFunc(parent.has.Links, func(l maas.Link) bool { return l.Mode != maas.ModeLinkUp })
		switch {
		case parent.listed:
		case kind == p.want.Type, p.want.Type == spec.Bond && kind != maas.Physical:
			return fmt.Errorf("a %s interface cannot be built on %s, which is a %s interface", p.want.Type, parent.label, kind)
		case parent.movesVLAN() && (kind != maas.Physical || isLinked && s.wanted.Master(parent.label) == ""):
			return fmt.Errorf("its parent %s would have to move to another VLAN; list %[1]s in the plan too", parent.label)
		}
		for _, label := range s.wanted.Children(parent.label) {
			if other := s.ports[label]; other != p && other.want.Type == p.want.Type && other.vlan == p.vlan {
				return fmt.Errorf("%s is on the same VLAN of %s", label, parent.label)
			}
		}
		for _, other := range s.unlistedChildren(parent.has.Name) {
			isTwin := other.Type == p.want.Type && other.VLAN.ID == p.vlan
			if isTwin || p.want.Type == spec.Bond || other.Type == maas.Bond || parent.movesVLAN() {
				return fmt.Errorf("%s is used by the %s interface %s, which the plan does not list; "+
					"use that name in the plan, or delete %[3]s in MAAS", parent.has.Name, other.Type, other.Name)
			}
		}
	}
	return nil
}

func (s *stack) deletions() (settings []setting) {
	for _, nic := range s.outdated {
		settings = append(settings, setting{
			key: "delete " + nic.Name, value: nic.Type + " on " + strings.Join(nic.Parents, ", "),
			send: func(ctx context.Context) error { return s.client.DeleteInterface(ctx, s.machine.SystemID, nic) },
		})
	}
	return settings
}

func (p *port) parents() (parents []*port) {
	for _, label := range p.want.Parents {
		parents = append(parents, p.ports[label])
	}
	return parents
}

func (p *port) isBootInterface() bool { return p.exists() && p.has.ID == p.machine.BootInterface.ID }

// create returns the write that creates a bond, a VLAN interface or a bridge.
func (p *port) create() setting {
	nic := maas.NewInterface{Type: p.want.Type, InterfaceUpdate: maas.InterfaceUpdate{
		Name: p.want.Name, Tags: p.want.Tags, VLAN: p.vlan, Params: p.want.Params(),
	}}
	for _, parent := range p.parents() {
		nic.Parents = append(nic.Parents, parent.has.ID)
		if p.want.Type == spec.Bond && parent.isBootInterface() { // so the machine keeps the address that DHCP knows
			nic.MAC = parent.has.MAC
		}
	}
	return setting{
		key:   "create " + p.label,
		value: joinLabelled(p.want.Type, " on ", strings.Join(p.want.Parents, ", "), ", ", formatParams(nic.Params)),
		send:  func(ctx context.Context) error { return p.client.CreateInterface(ctx, p.machine.SystemID, nic) },
	}
}

func formatParams(params maas.Params) string {
	var all []string
	for _, key := range slices.Sorted(maps.Keys(params)) {
		all = append(all, key+" "+params[key])
	}
	return strings.Join(all, ", ")
}

func joinNames(nics []maas.Interface) string {
	var names []string
	for _, nic := range nics {
		names = append(names, nic.Name)
	}
	return strings.Join(names, ", ")
}

// sameItems reports whether two lists are equal, apart from their order.
func sameItems(a, b []string) bool {
	return slices.Equal(slices.Sorted(slices.Values(a)), slices.Sorted(slices.Values(b)))
}
