package actions

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/muster-fleet/muster/internal/backend/maas"
	"github.com/muster-fleet/muster/services/maas-watcher/spec"
)

// MAAS requires a bond or a bridge to be on the same VLAN as its members, and a VLAN interface to be on its parent's
// fabric. But commissioning puts each interface that has no address on a fabric of its own. This file works out, from
// the plan's subnets, which VLAN each interface of a stack must be on.

// networks caches, for one try, what it has read of MAAS's subnets and VLANs.
type networks struct {
	subnets []maas.Subnet
	vlans   map[int][]maas.VLAN // by fabric
}

// vlanOf returns the VLAN for an interface that has parents or is a parent.
func (s *stack) vlanOf(ctx context.Context, p *port) (maas.VLAN, error) {
	master := s.wanted.Master(p.label)
	switch {
	case p.want.Type == spec.Bridge:
		return s.vlanOf(ctx, p.parents()[0])
	case p.want.Type == spec.Tagged:
		return s.taggedVLAN(ctx, p)
	case s.wanted[master].Type == spec.Bond:
		return s.vlanOf(ctx, s.ports[master])
	case s.wanted.Subnet(p.label) != "":
		return s.vlanOfSubnet(ctx, s.wanted.Subnet(p.label))
	}
	current, subnet := p.currentVLAN(), s.taggedSubnet(p.label)
	if subnet == "" {
		return current, nil
	}
	tagged, err := s.vlanOfSubnet(ctx, subnet)
	if err != nil || current.ID != 0 && current.Fabric == tagged.Fabric {
		return current, err
	}
	return s.vlanWithTag(ctx, tagged.Fabric, 0)
}

// currentVLAN returns the VLAN that the interface is on. For a bond, that is the VLAN of the member that the machine boots
// from, or else of the first member that has one.
func (p *port) currentVLAN() (vlan maas.VLAN) {
	if p.want.Type != spec.Bond {
		return p.has.VLAN
	}
	for _, member := range p.parents() {
		if member.isBootInterface() {
			vlan = cmp.Or(member.has.VLAN, vlan)
		}
		vlan = cmp.Or(vlan, member.has.VLAN)
	}
	return vlan
}

// taggedSubnet returns the subnet of a VLAN interface that is built on an interface or on its bridge, or "".
func (s *stack) taggedSubnet(label string) (subnet string) {
	for _, child := range s.wanted.Children(label) {
		if s.wanted[child].Type == spec.Tagged {
			subnet = cmp.Or(subnet, s.wanted.Subnet(child))
		} else {
			subnet = cmp.Or(subnet, s.taggedSubnet(child))
		}
	}
	return subnet
}

func (s *stack) taggedVLAN(ctx context.Context, p *port) (maas.VLAN, error) {
	parent, subnet := p.parents()[0], s.wanted.Subnet(p.label)
	below, err := s.vlanOf(ctx, parent)
	switch {
	case err != nil:
		return below, err
	case below.ID == 0:
		return below, fmt.Errorf("its parent %s is not connected to a fabric in MAAS; set subnet", parent.label)
	case subnet == "":
		return s.vlanWithTag(ctx, below.Fabric, p.want.VID)
	}
	vlan, err := s.vlanOfSubnet(ctx, subnet)
	switch {
	case err != nil:
	case vlan.Tag == 0:
		err = fmt.Errorf("the subnet %s is untagged in MAAS, so it needs no VLAN interface", subnet)
	case p.want.VID != 0 && p.want.VID != vlan.Tag:
		err = fmt.Errorf("the subnet %s has the tag %d in MAAS, not %d", subnet, vlan.Tag, p.want.VID)
	case vlan.Fabric != below.Fabric:
		err = fmt.Errorf("the subnet %s is on another fabric than the other subnets of %s", subnet, parent.label)
	}
	return vlan, err
}

func (l *look) vlanOfSubnet(ctx context.Context, name string) (maas.VLAN, error) {
	if l.networks.subnets == nil {
		subnets, err := l.client.Subnets(ctx)
		if err != nil {
			return maas.VLAN{}, readError{err}
		}
		l.networks.subnets = subnets
	}
	i := slices.IndexFunc(l.networks.subnets, func(s maas.Subnet) bool { return s.Is(name) })
	if i < 0 {
		return maas.VLAN{}, fmt.Errorf("MAAS has no subnet %s", name)
	}
	return l.networks.subnets[i].VLAN, nil
}

func (l *look) vlanWithTag(ctx context.Context, fabric, tag int) (maas.VLAN, error) {
	if l.networks.vlans == nil {
		l.networks.vlans = map[int][]maas.VLAN{}
	}
	if l.networks.vlans[fabric] == nil {
		vlans, err := l.client.VLANs(ctx, fabric)
		if err != nil {
			return maas.VLAN{}, readError{err}
		}
		l.networks.vlans[fabric] = vlans
	}
	for _, vlan := range l.networks.vlans[fabric] {
		if vlan.Tag == tag {
			return vlan, nil
		}
	}
	return maas.VLAN{}, fmt.Errorf("the fabric with the id %d has no VLAN with the tag %d; "+
		"create the VLAN in MAAS, or set subnet if the interface is on another fabric", fabric, tag)
}
