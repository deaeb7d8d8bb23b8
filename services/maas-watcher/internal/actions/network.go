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
	*look
	label string
	has   maas.Interface
	want  spec.Interface
}

// networkSettings returns the writes that give the listed interfaces their names and links.
func (l *look) networkSettings(interfaces map[string]spec.Interface) ([]setting, error) {
	var unlinks, rest []setting
	for _, label := range slices.Sorted(maps.Keys(interfaces)) {
		p, err := l.findPort(label, interfaces[label])
		if err != nil {
			return nil, err
		}
		rest = append(rest, p.update()...)
		link, err := p.link()
		switch {
		case err != nil:
			return nil, err
		case link != nil && p.mustUnlinkFirst(interfaces):
			unlinks = append(unlinks, p.linkSetting("unlink", maas.LinkRequest{Mode: maas.ModeLinkUp, Subnet: p.subnet()}))
		}
		rest = append(rest, link...)
	}
	return append(unlinks, rest...), nil
}

// findPort finds the physical interface with the wanted MAC address, or the boot interface if the plan gives no MAC.
func (l *look) findPort(label string, want spec.Interface) (port, error) {
	m := l.machine
	p := port{look: l, label: label, has: m.BootInterface, want: want}
	if want.MAC == "" {
		return p, nil
	}
	for _, nic := range m.Interfaces {
		if nic.MAC == want.MAC && nic.Type == maas.Physical {
			p.has = nic
			return p, nil
		}
	}
	return p, fmt.Errorf("%s: the machine has no interface with the MAC address %s; its MAC addresses are: %s",
		label, want.MAC, strings.Join(m.MACs(), ", "))
}

// update returns the write that corrects the interface's name, tags and VLAN, if any of them differs.
func (p port) update() []setting {
	u := maas.InterfaceUpdate{Tags: p.has.Tags}
	var tags, vlan string
	if p.want.Name != p.has.Name {
		u.Name = p.want.Name
	}
	same := slices.Equal(slices.Sorted(slices.Values(p.want.Tags)), slices.Sorted(slices.Values(p.has.Tags)))
	if len(p.want.Tags) > 0 && !same {
		u.Tags, tags = p.want.Tags, strings.Join(p.want.Tags, " ")
	}
	if p.movesVLAN() {
		u.VLAN, vlan = p.want.VLAN, strconv.Itoa(p.want.VLAN)
	}
	value := joinLabelled("", "name ", u.Name, ", tags ", tags, ", VLAN ", vlan)
	if value == "" {
		return nil
	}
	return []setting{{key: "update " + p.label, value: value, send: func(ctx context.Context) error {
		return p.client.UpdateInterface(ctx, p.machine.SystemID, p.has.ID, u)
	}}}
}

// movesVLAN reports whether the VLAN must be changed with an update, which removes the interface's links. No update is
// needed if the plan names a subnet, because linking to a subnet also sets the VLAN.
func (p port) movesVLAN() bool {
	return p.want.VLAN != 0 && p.want.VLAN != p.has.VLAN.ID && p.want.Subnet == ""
}

// subnet returns the subnet for the link: the plan's, or else the interface's current subnet. It is "" if there is
// neither, or if the interface is moving to another VLAN.
func (p port) subnet() string {
	if p.want.Subnet == "" && len(p.has.Links) > 0 && !p.movesVLAN() {
		return p.has.Links[0].Subnet.CIDR
	}
	return p.want.Subnet
}

// link returns the write that gives the interface the wanted link, unless the interface has that link already.
func (p port) link() ([]setting, error) {
	want, subnet := p.want, p.subnet()
	if master, isMember := p.machine.MasterOf(p.has.Name); isMember {
		if want.Mode == maas.ModeLinkUp && want.Subnet == "" {
			return nil, nil
		}
		return nil, fmt.Errorf("%s: %s is a member of the %s %s, so it cannot have a link; link %[4]s in MAAS instead",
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
func (p port) canKeepAddress(address string) bool {
	if p.want.IP != "" {
		return address == p.want.IP
	}
	return p.want.Mode != maas.ModeStatic || !p.index.hasLinkAddress(address)
}

// hasWantedRoute reports whether the machine has the default route that the plan asks for, if it asks for one.
func (p port) hasWantedRoute() bool {
	gateway, has := p.want.Gateway, p.machine.Gateways
	return gateway == "" || gateway == has["ipv4"].Address || gateway == has["ipv6"].Address
}

// mustUnlinkFirst reports whether this interface's current link would make MAAS refuse a new link. That happens if the
// link has an address that the plan gives to another interface, or if a DHCP link is to be replaced by a DHCP link.
func (p port) mustUnlinkFirst(interfaces map[string]spec.Interface) bool {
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

func (p port) linkSetting(verb string, r maas.LinkRequest) setting {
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
