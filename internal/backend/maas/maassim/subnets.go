package maassim

import (
	"cmp"
	"iter"
	"maps"
	"net/http"
	"net/netip"
	"slices"
	"strconv"

	"github.com/muster-fleet/muster/internal/backend/maas"
)

// pxe is the subnet that machines boot from, unless Config.Subnets has a subnet with the same name.
var pxe = maas.Subnet{ID: 1, Name: "pxe", CIDR: "127.18.0.0/15", Gateway: "127.19.255.254"}

// ownVLANs is the ID around which the simulator numbers the VLANs that have no subnet.
const ownVLANs = 1_000_000

// maxScan limits the search for free addresses, because an IPv6 subnet is too large to scan.
const maxScan = 1 << 16

// addSubnet returns the subnet with its ID set. If a subnet of that name exists, the ID is that subnet's. Otherwise the
// subnet is added with a new ID.
func (s *MAAS) addSubnet(subnet maas.Subnet) maas.Subnet {
	if subnet == (maas.Subnet{}) {
		return subnet
	}
	subnet.ID = 0
	for i, known := range s.subnets {
		if known.Name == subnet.Name {
			s.subnets[i].VLAN.Tag = max(known.VLAN.Tag, subnet.VLAN.Tag) // one machine may get it tagged, and another not
			subnet.ID = known.ID
			return subnet
		}
		subnet.ID = max(subnet.ID, known.ID+1)
	}
	s.subnets = append(s.subnets, subnet)
	return subnet
}

// subnet finds a subnet by name, CIDR or ID. It prefers the subnet that the interface is cabled to, or reaches.
func (s *MAAS) subnet(n *nic, name string) (maas.Subnet, bool) {
	for _, subnet := range slices.Concat([]maas.Subnet{n.cabledTo}, n.reaches, s.subnets) {
		if subnet.Is(name) {
			return subnet, true
		}
	}
	return maas.Subnet{}, false
}

// vlanOf returns a subnet's VLAN. If that has no ID, it gets the subnet's.
func vlanOf(subnet maas.Subnet) maas.VLAN {
	subnet.VLAN.ID = cmp.Or(subnet.VLAN.ID, subnet.ID)
	return subnet.VLAN
}

// allVLANs returns the subnets' VLANs, and then those that have no subnet.
func (s *MAAS) allVLANs() (vlans []maas.VLAN) {
	for _, subnet := range s.subnets {
		vlans = append(vlans, vlanOf(subnet))
	}
	for _, id := range slices.Sorted(maps.Keys(s.vlans)) {
		if !slices.Contains(vlans[:len(s.subnets)], s.vlans[id]) {
			vlans = append(vlans, s.vlans[id])
		}
	}
	return vlans
}

// vlan finds the VLAN whose ID a form gives. It also knows the VLAN that the interface is cabled to.
func (s *MAAS) vlan(n *nic, id string, errs formErrors) maas.VLAN {
	for _, vlan := range append(s.allVLANs(), vlanOf(n.cabledTo)) {
		if strconv.Itoa(vlan.ID) == id {
			return vlan
		}
	}
	errs.add("vlan", notAChoice, "That choice")
	return maas.VLAN{}
}

func (s *MAAS) listVLANs(r *http.Request) response {
	fabric := r.PathValue("fabric")
	return ok(slices.DeleteFunc(s.allVLANs(), func(v maas.VLAN) bool { return strconv.Itoa(v.Fabric) != fabric }))
}

func (s *MAAS) dynamicRange(address netip.Addr) (maas.Range, bool) {
	for _, r := range s.cfg.DynamicRanges {
		if !address.Less(r.Start) && !r.End.Less(address) {
			return r, true
		}
	}
	return maas.Range{}, false
}

// holder returns the interface that has the given static address, or nil.
func (s *MAAS) holder(address string) *nic {
	m := s.byAddress[address]
	if m == nil || s.byID[m.SystemID] == nil {
		return nil
	}
	for _, n := range m.nics {
		if slices.ContainsFunc(n.Links, func(l maas.Link) bool { return l.Address == address }) {
			return n
		}
	}
	return nil
}

// free yields the addresses of a subnet that are neither in use nor reserved, lowest first.
func (s *MAAS) free(subnet maas.Subnet) iter.Seq[netip.Addr] {
	return func(yield func(netip.Addr) bool) {
		prefix, _ := netip.ParsePrefix(subnet.CIDR)
		address := prefix.Masked().Addr()
		for range maxScan {
			address = address.Next()
			if !prefix.Contains(address.Next()) { // the last address is for broadcasts
				return
			}
			_, dynamic := s.dynamicRange(address)
			if dynamic || address.String() == subnet.Gateway || s.holder(address.String()) != nil {
				continue
			}
			if !yield(address) {
				return
			}
		}
	}
}

// pickAddress chooses an address for a static link that was requested without one. Like MAAS, it avoids
// Config.Neighbours.
func (s *MAAS) pickAddress(m *machine, subnet maas.Subnet) string {
	if subnet != pxe { // in pxe, each machine has a fixed address instead
		for address := range s.free(subnet) {
			if !slices.Contains(s.cfg.Neighbours, address.String()) {
				return address.String()
			}
		}
	}
	return m.address(18)
}

func (s *MAAS) listSubnets(*http.Request) response {
	subnets := slices.Clone(s.subnets)
	for i := range subnets {
		subnets[i].VLAN = vlanOf(subnets[i])
	}
	return ok(subnets)
}

func (s *MAAS) unreservedRanges(r *http.Request) response {
	subnet, known := s.subnet(&nic{}, r.PathValue("subnet"))
	switch {
	case r.Form.Get("op") != "unreserved_ip_ranges":
		return unrecognised(r)
	case !known:
		return text(http.StatusNotFound, "No Subnet matches the given query.")
	}
	ranges := []maas.Range{}
	for address := range s.free(subnet) {
		if last := len(ranges) - 1; last >= 0 && ranges[last].End.Next() == address {
			ranges[last].End = address
		} else {
			ranges = append(ranges, maas.Range{Start: address, End: address})
		}
	}
	return ok(ranges)
}

func (s *MAAS) listNeighbours(*http.Request) response {
	neighbours := []map[string]string{}
	for _, address := range s.cfg.Neighbours {
		neighbours = append(neighbours, map[string]string{"ip": address})
	}
	return ok(neighbours)
}
