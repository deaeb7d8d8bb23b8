package maas

import (
	"net/netip"
	"slices"
)

// Address returns the IP address at which a Deployed machine can be reached. It uses the first of these that the
// machine has:
//
//   - a link on the network that the machine boots from;
//   - the link of the machine's default route;
//   - the machine's only link.
//
// If there is no such link, Address returns "". It does not guess from m.Addresses, whose order has no meaning.
//
// Address also returns "" for a machine that is not Deployed. MAAS then shows a DHCP lease left over from
// commissioning, which another machine may hold by now.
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
		choices = slices.DeleteFunc(slices.Clone(all), func(l Link) bool { return !m.isDefaultRoute(l) })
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

// bootLinks returns the links of the boot interface. If the boot interface is a member of a bond or a bridge, it
// returns the links of that bond or bridge.
func (m Machine) bootLinks() []Link {
	nic := m.BootInterface
	// A bond can itself be in a bridge. Bounding the loop guards against a cycle.
	for range m.Interfaces {
		master, isMember := m.MasterOf(nic.Name)
		if !isMember {
			break
		}
		nic = master
	}
	return nic.Links
}

// isDefaultRoute reports whether one of the machine's default routes uses the link.
func (m Machine) isDefaultRoute(l Link) bool {
	for _, route := range m.Gateways {
		if route.LinkID == l.ID || route.LinkID == 0 && route.Address != "" && route.Address == l.Subnet.Gateway {
			return true
		}
	}
	return false
}

// addressOf returns a link's IP address. MAAS may list a DHCP lease only in m.Addresses, and not on the link. addressOf
// then searches m.Addresses for an address that is in the link's subnet and belongs to no other link. Exactly one
// address must qualify.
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
