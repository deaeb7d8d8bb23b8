package actions

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/muster-fleet/muster/internal/backend/maas"
	"github.com/muster-fleet/muster/services/maas-watcher/spec"
)

// port pairs an interface's current state in MAAS with the state that the plan asks for.
type port struct {
	*stack
	label string
	// has is zero for an interface that must be created.
	has maas.Interface
	// want is zero, and listed is false, for an interface that the plan only names as a parent.
	want   spec.Interface
	listed bool
	// vlan is the ID of the VLAN that the interface must be on before it is linked or built on. 0 stands for any.
	vlan int
}

// networkSettings returns the writes that create the listed interfaces, and give them their settings and links. Links come
// last, because a new bond or bridge removes the links of its members.
func (l *look) networkSettings(ctx context.Context, interfaces spec.Stack) ([]setting, error) {
	s, err := l.newStack(ctx, interfaces)
	if err != nil {
		return nil, err
	}
	var unlinks, updates, links []setting
	for _, label := range s.order {
		if p := s.ports[label]; p.exists() {
			updates = append(updates, p.update()...)
		} else {
			updates = append(updates, p.create())
		}
	}
	for _, label := range slices.Sorted(maps.Keys(interfaces)) {
		p := s.ports[label]
		link, err := p.link()
		switch {
		case err != nil:
			return nil, err
		case link != nil && p.mustUnlinkFirst(interfaces):
			unlinks = append(unlinks, p.linkSetting("unlink", maas.LinkRequest{Mode: maas.ModeLinkUp, Subnet: p.subnet()}))
		}
		links = append(links, link...)
	}
	return slices.Concat(s.deletions(), unlinks, updates, links), nil
}

func (p *port) exists() bool { return p.has.ID != 0 }

// update returns the write that corrects the interface's name, tags, VLAN and further settings, if any of them differs.
func (p *port) update() []setting {
	u := maas.InterfaceUpdate{Tags: p.has.Tags, Params: p.want.Params()}
	maps.DeleteFunc(u.Params, func(key, value string) bool { return p.has.Params[key] == value })
	var tags, vlan string
	if p.want.Name != p.has.Name {
		u.Name = p.want.Name
	}
	if len(p.want.Tags) > 0 && !sameItems(p.want.Tags, p.has.Tags) {
		u.Tags, tags = p.want.Tags, strings.Join(p.want.Tags, " ")
	}
	if p.movesVLAN() {
		u.VLAN, vlan = p.vlan, strconv.Itoa(p.vlan)
	}
	value := joinLabelled("", "name ", u.Name, ", tags ", tags, ", VLAN ", vlan, ", ", formatParams(u.Params))
	if value == "" {
		return nil
	}
	return []setting{{key: "update " + p.label, value: value, send: func(ctx context.Context) error {
		return p.client.UpdateInterface(ctx, p.machine.SystemID, p.has.ID, u)
	}}}
}

// movesVLAN reports whether the interface exists on another VLAN than it needs. Moving it removes its links.
func (p *port) movesVLAN() bool { return p.exists() && p.vlan != 0 && p.vlan != p.has.VLAN.ID }

// subnet returns the subnet for the link: the plan's, or else the interface's current subnet. It is "" if there is
// neither, or if the interface is moving to another VLAN.
func (p *port) subnet() string {
	if p.want.Subnet == "" && len(p.has.Links) > 0 && !p.movesVLAN() {
		return p.has.Links[0].Subnet.CIDR
	}
	return p.want.Subnet
}

// link returns the write that gives the interface the wanted link, unless the interface has that link already.
func (p *port) link() ([]setting, error) {
	want, subnet := p.want, p.subnet()
	isUnconfigured := want.Mode == maas.ModeLinkUp && want.Subnet == ""
	if p.wanted.Master(p.label) != "" || !p.exists() && isUnconfigured { // MAAS creates an interface as unconfigured
		return nil, nil
	}
	if master, isMember := p.machine.MasterOf(p.has.Name); isMember && p.labelOf(master) == "" {
		if isUnconfigured {
			return nil, nil
		}
		return nil, fmt.Errorf("%s: %s is a member of the %s %s, so it cannot have a link; list and link %[4]s instead",
			p.label, p.has.Name, master.Type, master.Name)
	}
	if subnet == "" && (want.Mode == maas.ModeAuto || want.Mode == maas.ModeStatic) {
		return nil, fmt.Errorf("%s: mode %s needs a subnet, but %s is not on a subnet; set subnet in the plan",
			p.label, want.Mode, p.has.Name)
	}
	if len(p.has.Links) == 1 && !p.movesVLAN() {
		has := p.has.Links[0]
		onSubnet := subnet == "" || has.Subnet.Is(subnet)
		if onSubnet && want.Gateway != "" && want.Gateway != has.Subnet.Gateway {
			return nil, fmt.Errorf("%s: the gateway of subnet %s is %s, not %s; MAAS can only use the subnet's gateway, "+
				"so correct the plan or the subnet", p.label, has.Subnet.Name, cmp.Or(has.Subnet.Gateway, "unset"), want.Gateway)
		}
		if onSubnet && has.Mode == want.Mode && p.canKeepAddress(has.Address) && p.hasWantedRoute() {
			return nil, nil
		}
	}
	request := maas.LinkRequest{Mode: want.Mode, Subnet: subnet, Address: want.IP, Default: want.Gateway != ""}
	return []setting{p.linkSetting("link", request)}, nil
}

// canKeepAddress reports whether the link's current address satisfies the plan. If the plan gives this link no address,
// almost any address will do. The exception is a static link whose address the plan gives to another link.
func (p *port) canKeepAddress(address string) bool {
	if p.want.IP != "" {
		return address == p.want.IP
	}
	return p.want.Mode != maas.ModeStatic || !p.index.hasLinkAddress(address)
}

// hasWantedRoute reports whether the machine has the default route that the plan asks for, if it asks for one.
func (p *port) hasWantedRoute() bool {
	gateway, has := p.want.Gateway, p.machine.Gateways
	return gateway == "" || gateway == has["ipv4"].Address || gateway == has["ipv6"].Address
}

// mustUnlinkFirst reports whether this interface's current link would make MAAS refuse a new link. That happens if the
// link has an address that the plan gives to another interface, or if a DHCP link is to be replaced by a DHCP link.
func (p *port) mustUnlinkFirst(interfaces map[string]spec.Interface) bool {
	for _, has := range p.has.Links {
		for label, other := range interfaces {
			if label != p.label && other.IP != "" && other.IP == has.Address {
				return true
			}
		}
		if has.Mode == maas.ModeDHCP && p.want.Mode == maas.ModeDHCP {
			return true
		}
	}
	return false
}

func (p *port) linkSetting(verb string, r maas.LinkRequest) setting {
	value := joinLabelled(r.Mode, " ", r.Address, " on ", r.Subnet)
	if r.Default {
		value += ", default route"
	}
	return setting{key: verb + " " + p.label, value: value, send: func(ctx context.Context) error {
		if r.Mode == maas.ModeStatic && r.Address == "" {
			return p.linkToFreeAddress(ctx, p.has.ID, r)
		}
		return p.client.Link(ctx, p.machine.SystemID, p.has.ID, r)
	}}
}
