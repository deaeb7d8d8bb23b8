package maassim

import (
	"cmp"
	"iter"
	"net/http"
	"net/netip"
	"slices"

	"github.com/muster-fleet/muster/internal/backend/maas"
)

// pxe is the subnet that machines boot from, unless the Config has one of that name.
var pxe = maas.Subnet{ID: 1, Name: "pxe", CIDR: "127.18.0.0/15", Gateway: "127.19.255.254"}

// maxScan bounds the search for free addresses, which would not end in an IPv6 subnet.
const maxScan = 1 << 16

// addSubnet gives a subnet the id of the one that has its name, or else a new id.
func (s *MAAS) addSubnet(subnet maas.Subnet) maas.Subnet {
	if subnet == (maas.Subnet{}) {
		return subnet
	}
	subnet.ID = 0
	for _, known := range s.subnets {
		if known.Name == subnet.Name {
			subnet.ID = known.ID
			return subnet
		}
		subnet.ID = max(subnet.ID, known.ID+1)
	}
	s.subnets = append(s.subnets, subnet)
	return subnet
}

// subnet finds one by name, and prefers the one that the interface is cabled to.
func (s *MAAS) subnet(n *nic, name string) (maas.Subnet, bool) {
	for _, subnet := range append([]maas.Subnet{n.cabled}, s.subnets...) {
		if subnet.Is(name) {
			return subnet, true
		}
	}
	return maas.Subnet{}, false
}

// vlanOf puts a subnet that names no VLAN on one of its own, with the same id.
func vlanOf(subnet maas.Subnet) maas.VLAN { return cmp.Or(subnet.VLAN, maas.VLAN{ID: subnet.ID}) }

func (s *MAAS) hasVLAN(n *nic, vlan maas.VLAN) bool {
	return vlanOf(n.cabled) == vlan || slices.ContainsFunc(s.subnets, func(on maas.Subnet) bool { return vlanOf(on) == vlan })
}

func (s *MAAS) dynamicRange(address netip.Addr) (maas.Range, bool) {
	for _, r := range s.cfg.DynamicRanges {
		if !address.Less(r.Start) && !r.End.Less(address) {
			return r, true
		}
	}
	return maas.Range{}, false
}

// holder returns the interface that has a static address, if any does.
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

// free yields the addresses of a subnet that nothing holds or reserves, lowest first.
func (s *MAAS) free(subnet maas.Subnet) iter.Seq[netip.Addr] {
	return func(yield func(netip.Addr) bool) {
		prefix, _ := netip.ParsePrefix(subnet.CIDR)
		address := prefix.Masked().Addr()
		for range maxScan {
			if address = address.Next(); !prefix.Contains(address.Next()) {
				return
			}
			_, dynamic := s.dynamicRange(address)
			if text := address.String(); !dynamic && text != subnet.Gateway && s.holder(text) == nil && !yield(address) {
				return
			}
		}
	}
}

// pickAddress chooses for a static link that names no address. As MAAS does, it avoids those of neighbours.
func (s *MAAS) pickAddress(m *machine, subnet maas.Subnet) string {
	if subnet != pxe { // whose addresses are divided among the machines
		for address := range s.free(subnet) {
			if !slices.Contains(s.cfg.Neighbours, address.String()) {
				return address.String()
			}
		}
	}
	return m.address(18)
}

func (s *MAAS) listSubnets(*http.Request) answer { return ok(s.subnets) }

func (s *MAAS) unreservedRanges(r *http.Request) answer {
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

func (s *MAAS) listNeighbours(*http.Request) answer {
	neighbours := []map[string]string{}
	for _, address := range s.cfg.Neighbours {
		neighbours = append(neighbours, map[string]string{"ip": address})
	}
	return ok(neighbours)
}
