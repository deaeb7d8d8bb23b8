package spec

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Stack holds a machine's interfaces by label. Its methods follow the interfaces' parents.
type Stack map[string]Interface

// Order returns the labels, with each interface after its parents.
func (s Stack) Order() []string {
	order, _ := s.order() // validation has ruled out a cycle
	return order
}

func (s Stack) order() ([]string, error) {
	return inOrder(s, func(label string) []string { return s[label].Parents })
}

// Children returns the labels of the interfaces that are built directly on parent.
func (s Stack) Children(parent string) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(s)), func(label string) bool {
		return !slices.Contains(s[label].Parents, parent)
	})
}

// Master returns the label of the bond or the bridge that has the given member, or "" if there is none.
func (s Stack) Master(member string) string {
	for _, child := range s.Children(member) {
		if s[child].HasMembers() {
			return child
		}
	}
	return ""
}

// Subnet returns the subnet that the plan gives to an interface, or to the bond or the bridge that carries its link.
func (s Stack) Subnet(label string) string {
	if master := s.Master(label); master != "" {
		return s.Subnet(master)
	}
	return s[label].Subnet
}

// validateStack checks that MAAS can build the interfaces on each other as listed.
func (p *ConfigureParams) validateStack() error {
	s := Stack(p.Interfaces)
	order, err := s.order()
	if err != nil {
		return err
	}
	for _, label := range order {
		nic := s[label]
		if nic.Type == Tagged && nic.VID == 0 && s.Subnet(label) == "" {
			return fmt.Errorf("%s: a VLAN interface needs a vid or a subnet", label)
		}
		for i, parent := range nic.Parents {
			if slices.Contains(nic.Parents[:i], parent) {
				return fmt.Errorf("%s: parents lists %s twice", label, parent)
			}
			if err := s.validateParent(label, parent); err != nil {
				return fmt.Errorf("%s: %w", label, err)
			}
		}
	}
	return nil
}

func (s Stack) validateParent(label, parent string) error {
	nic := s[label]
	below, listed := s[parent]
	for other, named := range s {
		if !listed && named.Name == parent {
			return fmt.Errorf("refer to the parent %s by its label, %s", parent, other)
		}
	}
	switch limit := s.mtuLimit(parent); {
	case nic.Type == Bond && below.IsVirtual(), nic.Type == below.Type:
		return fmt.Errorf("a %s interface cannot be built on %s, which is a %s interface", nic.Type, parent, below.Type)
	case below.VLAN != 0:
		return fmt.Errorf("its parent %s cannot set vlan; a parent's VLAN follows from the subnets above it", parent)
	case limit != 0 && nic.MTU > limit:
		return fmt.Errorf("mtu is %d, but an interface below it has only %d", nic.MTU, limit)
	}
	for _, other := range s.Children(parent) {
		sibling := s[other]
		sameTag := nic.VID != 0 && nic.VID == sibling.VID
		if other != label && (nic.Type == Bond || nic.HasMembers() && sibling.HasMembers() || sameTag) {
			return fmt.Errorf("%s is already used by %s", parent, other)
		}
	}
	return nil
}

// mtuLimit returns the smallest MTU that is set on an interface or below it, or 0 if none is.
func (s Stack) mtuLimit(label string) int {
	limit := s[label].MTU
	for _, parent := range s[label].Parents {
		if below := s.mtuLimit(parent); below != 0 && (limit == 0 || below < limit) {
			limit = below
		}
	}
	return limit
}

// inOrder returns the keys of all, with each after the keys that it is built on. It ignores names that are not keys.
func inOrder[V any](all map[string]V, builtOn func(string) []string) (order []string, err error) {
	var visit func(path []string, names []string) error
	visit = func(path, names []string) error {
		for _, name := range names {
			if i := slices.Index(path, name); i >= 0 {
				return fmt.Errorf("%s is built on itself: %s on %[1]s", name, strings.Join(path[i:], " on "))
			}
			if _, known := all[name]; !known || slices.Contains(order, name) {
				continue
			}
			if err := visit(append(path, name), builtOn(name)); err != nil {
				return err
			}
			order = append(order, name)
		}
		return nil
	}
	err = visit(nil, slices.Sorted(maps.Keys(all)))
	return order, err
}
