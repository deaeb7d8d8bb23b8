package machine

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

// port is an interface as it is, and as it should be.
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
		case link != nil && p.inTheWay(interfaces):
			unlinks = append(unlinks, p.linking("unlink", maas.LinkRequest{Mode: maas.ModeLinkUp, Subnet: p.subnet()}))
		}
		rest = append(rest, link...)
	}
	return append(unlinks, rest...), nil
}

func (l *look) findPort(label string, want spec.Interface) (port, error) {
	m := l.machine
	p := port{look: l, label: label, has: m.BootInterface, want: want}
	if want.MAC == "" {
		return p, nil
	}
	for _, p.has = range m.Interfaces {
		if p.has.MAC == want.MAC && p.has.Type == maas.Physical {
			return p, nil
		}
	}
	return p, fmt.Errorf("%s: it has no interface with the MAC address %s, only %s",
		label, want.MAC, strings.Join(m.MACs(), ", "))
}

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
	value := phrase("", "name ", u.Name, ", tags ", tags, ", VLAN ", vlan)
	if value == "" {
		return nil
	}
	return []setting{{key: "update " + p.label, value: value, send: func(ctx context.Context) error {
		return p.client.UpdateInterface(ctx, p.machine.SystemID, p.has.ID, u)
	}}}
}

// movesVLAN tells whether the VLAN must be set by itself, which removes the links. A subnet brings its own.
func (p port) movesVLAN() bool {
	return p.want.VLAN != 0 && p.want.VLAN != p.has.VLAN.ID && p.want.Subnet == ""
}

// subnet returns the one that is asked for, else the one that the interface stays on, if any.
func (p port) subnet() string {
	if p.want.Subnet == "" && len(p.has.Links) > 0 && !p.movesVLAN() {
		return p.has.Links[0].Subnet.CIDR
	}
	return p.want.Subnet
}

func (p port) link() ([]setting, error) {
	want, subnet := p.want, p.subnet()
	if master, isMember := p.machine.MasterOf(p.has.Name); isMember {
		if want.Mode == maas.ModeLinkUp && want.Subnet == "" {
			return nil, nil
		}
		return nil, fmt.Errorf("%s: %s is a member of the %s %s, and so can have no link; link %[4]s in MAAS",
			p.label, p.has.Name, master.Type, master.Name)
	}
	if subnet == "" && (want.Mode == maas.ModeAuto || want.Mode == maas.ModeStatic) {
		return nil, fmt.Errorf("%s: mode %s needs a subnet, and %s is on none", p.label, want.Mode, p.has.Name)
	}
	if len(p.has.Links) == 1 && !p.movesVLAN() {
		has := p.has.Links[0]
		onSubnet := subnet == "" || has.Subnet.Is(subnet)
		if onSubnet && want.Gateway != "" && want.Gateway != has.Subnet.Gateway {
			return nil, fmt.Errorf("%s: MAAS routes by the subnet's gateway, and that of %s is not %s but %s",
				p.label, has.Subnet.Name, want.Gateway, cmp.Or(has.Subnet.Gateway, "none"))
		}
		if onSubnet && has.Mode == want.Mode && p.mayKeep(has.Address) && p.routed() {
			return nil, nil
		}
	}
	request := maas.LinkRequest{Mode: want.Mode, Subnet: subnet, Address: want.IP, Default: want.Gateway != ""}
	return []setting{p.linking("link", request)}, nil
}

// mayKeep tells whether an address will do. Where the plan names none, any will that it does not give to another link.
func (p port) mayKeep(address string) bool {
	if p.want.IP != "" {
		return address == p.want.IP
	}
	return p.want.Mode != maas.ModeStatic || !p.intent.links(address)
}

func (p port) routed() bool {
	gateway, has := p.want.Gateway, p.machine.Gateways
	return gateway == "" || gateway == has["ipv4"].Address || gateway == has["ipv6"].Address
}

// inTheWay tells whether MAAS would refuse a link while this interface keeps its own: it holds an address that is
// meant for another, or has DHCP and is to get that anew.
func (p port) inTheWay(interfaces map[string]spec.Interface) bool {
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

func (p port) linking(verb string, r maas.LinkRequest) setting {
	value := phrase(r.Mode, " ", r.Address, " on ", r.Subnet)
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
