package maas

import (
	"net/netip"
	"slices"
)

// Address returns where a Deployed machine is to be found. That is its address on the network that it boots from. If
// it has no link there, it is the address of its default route, or else its only one. The order of Addresses means
// nothing, so a machine for which none of these decides has no address.
//
// Nor has a machine in any other status: what it shows is a lease left over from commissioning, which another machine
// may hold by now.
func (m Machine) Address() string {
	if m.Status != Deployed {
		return ""
	}
	var all []Link
	for _, nic := range m.Interfaces {
		all = append(all, nic.Links...)
	}
	all = slices.DeleteFunc(all, isUnaddressed)
	choices := slices.DeleteFunc(slices.Clone(m.bootLinks()), isUnaddressed)
	if len(choices) == 0 {
		choices = slices.DeleteFunc(slices.Clone(all), func(l Link) bool { return !m.routesBy(l) })
	}
	if len(choices) == 0 && len(all) == 1 {
		choices = all
	}
	for _, link := range choices {
		if address := m.addressOf(link, all); address != "" {
			return address
		}
	}
	return ""
}

func isUnaddressed(l Link) bool { return l.Mode == ModeLinkUp }

// bootLinks returns the links of the boot interface, or of the bond or the bridge that has taken it over.
func (m Machine) bootLinks() []Link {
	nic := m.BootInterface
	for range m.Interfaces {
		master, isMember := m.MasterOf(nic.Name)
		if !isMember {
			break
		}
		nic = master
	}
	return nic.Links
}

func (m Machine) routesBy(l Link) bool {
	for _, route := range m.Gateways {
		if route.LinkID == l.ID || route.LinkID == 0 && route.Address != "" && route.Address == l.Subnet.Gateway {
			return true
		}
	}
	return false
}

// addressOf returns a link's address. A lease may show only among the machine's addresses.
func (m Machine) addressOf(link Link, all []Link) string {
	if link.Address != "" || link.Mode != ModeDHCP {
		return link.Address
	}
	leases := slices.DeleteFunc(slices.Clone(m.Addresses), func(text string) bool {
		address, _ := netip.ParseAddr(text)
		return link.Subnet.CIDR != "" && !link.Subnet.Contains(address) ||
			slices.ContainsFunc(all, func(other Link) bool { return other.Address == text })
	})
	if len(leases) != 1 {
		return ""
	}
	return leases[0]
}
