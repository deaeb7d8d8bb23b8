package maassim

import (
	"cmp"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/muster-fleet/muster/internal/maas"
)

// pxe is the subnet that machines boot from, unless the Config has one of that name.
var pxe = maas.Subnet{ID: 1, Name: "pxe", CIDR: "127.18.0.0/15", Gateway: "127.19.255.254"}

// Hardware is what commissioning finds.
type Hardware struct {
	// Ports adds interfaces to those that the machine was enlisted with, or says where those lead.
	Ports []Port
	// Disks are their names. The default is sda and sdb.
	Disks []string
}

// Port is a physical interface.
type Port struct {
	// MAC is the boot interface's if empty.
	MAC string
	// Subnet, if set, is where its cable leads. One whose CIDR is no prefix holds any address.
	Subnet maas.Subnet
}

// Equip says what commissioning will find in a machine that does not exist yet.
func (s *MAAS) Equip(name string, h Hardware) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.hardware[key(name)] = h
}

type nic struct {
	maas.Interface
	cabled maas.Subnet
}

func (m *machine) plug(mac, prefix string) *nic {
	n := &nic{Interface: maas.Interface{ID: m.number*100 + len(m.nics), Type: maas.Physical, MAC: mac, Tags: []string{}}}
	n.Name = fmt.Sprint(prefix, len(m.nics))
	m.nics = append(m.nics, n)
	return n
}

// discover ends commissioning, which resets the network and the storage.
func (s *MAAS) discover(m *machine) {
	hardware := s.hardware[key(m.Hostname)]
	for _, port := range hardware.Ports {
		if port.MAC != "" && !slices.Contains(m.macs, port.MAC) {
			m.macs, s.byMAC[port.MAC] = append(m.macs, port.MAC), m
		}
	}
	m.commissioned, m.nics, m.gateway = true, nil, nil
	for i, mac := range m.macs {
		n, mode := m.plug(mac, "eno"), maas.ModeLinkUp
		if i == 0 {
			n.cabled, _ = s.subnet(n, pxe.Name)
			mode = maas.ModeAuto
		}
		for _, port := range hardware.Ports {
			if cmp.Or(port.MAC, m.macs[0]) == mac {
				n.cabled = cmp.Or(port.Subnet, n.cabled)
			}
		}
		n.VLAN.ID, n.Links = n.cabled.ID, []maas.Link{{Mode: mode, Subnet: n.cabled}}
	}
	m.findDisks(hardware.Disks)
}

func (s *MAAS) subnet(n *nic, name string) (maas.Subnet, bool) {
	for _, subnet := range slices.Concat([]maas.Subnet{n.cabled}, s.cfg.Subnets, []maas.Subnet{pxe}) {
		if subnet.Is(name) {
			return subnet, true
		}
	}
	return maas.Subnet{}, false
}

func (s *MAAS) operateInterface(r *http.Request, m *machine) answer {
	i := slices.IndexFunc(m.nics, func(n *nic) bool { return strconv.Itoa(n.ID) == r.PathValue("part") })
	operation, words := s.link, "link subnet"
	switch {
	case i < 0:
		return text(http.StatusNotFound, "No Interface matches the given query.")
	case r.Method == http.MethodPut:
		operation, words = updateInterface, "update interface"
	case r.Form.Get("op") != "link_subnet":
		return unrecognised(r)
	}
	return s.setting(m, func() answer {
		if !m.is(maas.New, maas.Ready, maas.FailedTesting, maas.Allocated, maas.Broken) {
			return text(http.StatusConflict,
				"Cannot %s interface because the machine is not New, Ready, Allocated, or Broken.", words)
		}
		return operation(m, m.nics[i], r.Form)
	})
}

// setting is write for a change to the network or the storage.
func (s *MAAS) setting(m *machine, carryOut func() answer) answer {
	return s.write(m.Hostname, "configure", func() answer {
		switch {
		case m.Locked || !s.user.Admin:
			return text(http.StatusForbidden, "")
		case s.strikes(m.Hostname, RejectSettings):
			return complaints{"__all__": {"The machine's hardware does not allow this setting."}}.answer()
		}
		return carryOut()
	})
}

func updateInterface(m *machine, n *nic, form url.Values) answer {
	name := cmp.Or(form.Get("name"), n.Name)
	if slices.ContainsFunc(m.nics, func(other *nic) bool { return other != n && other.Name == name }) {
		return complaints{"name": {fmt.Sprintf("Node %s already has an interface named '%s'.", m.Hostname, name)}}.answer()
	}
	if n.Name = name; form.Has("tags") {
		n.Tags = strings.Split(form.Get("tags"), ",")
	} else { // MAAS's form takes the list that it has for a parameter that was repeated
		n.Tags = n.Tags[max(len(n.Tags)-1, 0):]
	}
	if vlan, err := strconv.Atoi(form.Get("vlan")); err == nil && vlan != n.VLAN.ID {
		n.VLAN.ID, n.Links = vlan, nil
	}
	return ok(n.Interface)
}

// link takes each subnet to be on a VLAN of its own, with the same id.
func (s *MAAS) link(m *machine, n *nic, form url.Values) answer {
	subnet, known := s.subnet(n, form.Get("subnet"))
	link := maas.Link{Mode: strings.ToLower(form.Get("mode")), Subnet: subnet}
	if link.Mode == maas.ModeStatic {
		link.Address = cmp.Or(form.Get("ip_address"), m.address(18))
	}
	if wrong := checkLink(n, link, known, form); len(wrong) > 0 {
		return wrong.answer()
	}
	if holder := s.byAddress[link.Address]; holder != nil && holder != n && s.holds(holder, link.Address) {
		return text(http.StatusNotFound, "IP address is already in use.")
	}
	if form.Get("force") != "" {
		n.Links = nil
	}
	if n.Links = append(n.Links, link); known {
		n.VLAN.ID = subnet.ID
	}
	if link.Address != "" {
		s.byAddress[link.Address] = n
	}
	if form.Get("default_gateway") != "" {
		m.gateway = append(slices.DeleteFunc(m.gateway, func(other *nic) bool { return other == n }), n)
	}
	return ok(n.Interface)
}

// holds tells whether an interface that was given an address still exists, and still has it.
func (s *MAAS) holds(n *nic, address string) bool {
	m := s.byMAC[n.MAC]
	return m != nil && slices.Contains(m.nics, n) &&
		slices.ContainsFunc(n.Links, func(l maas.Link) bool { return l.Address == address })
}

func checkLink(n *nic, link maas.Link, knownSubnet bool, form url.Values) complaints {
	wrong := complaints{}
	prefix, notPrefix := netip.ParsePrefix(link.Subnet.CIDR)
	address, _ := netip.ParseAddr(form.Get("ip_address"))
	switch {
	case !slices.Contains([]string{maas.ModeAuto, maas.ModeDHCP, maas.ModeStatic, maas.ModeLinkUp}, link.Mode):
		wrong.add("mode", notAChoice, link.Mode)
	case !knownSubnet && form.Get("subnet") != "":
		wrong.add("subnet", notAChoice, "That choice")
	case !knownSubnet && (link.Mode == maas.ModeAuto || link.Mode == maas.ModeStatic):
		wrong.add("subnet", "This field is required.")
	case link.Mode == maas.ModeDHCP && slices.ContainsFunc(n.Links, func(l maas.Link) bool { return l.Mode == link.Mode }):
		wrong.add("mode", "Interface is already set to DHCP.")
	case address.IsValid() && notPrefix == nil && !prefix.Contains(address):
		wrong.add("ip_address", "IP address is not in the given subnet '%s'.", link.Subnet.Name)
	case form.Get("default_gateway") != "" && link.Subnet.Gateway == "":
		wrong.add("default_gateway", "Cannot set as default gateway because subnet %s doesn't provide a gateway IP address.",
			link.Subnet.Name)
	}
	return wrong
}

// address is the machine's own in 127.net.0.0/17, so that whatever dials it stays on loopback.
func (m *machine) address(net byte) string {
	return netip.AddrFrom4([4]byte{127, net, byte(m.number / 250), byte(m.number%250 + 1)}).String()
}

// showNetwork shows the commissioning lease, from 127.19.0.0/17, for as long as no link has an address. An
// installation gives the boot interface's automatic link one from 127.18.0.0/17.
func (m *machine) showNetwork(r *maas.Machine) {
	r.Addresses, r.Gateways = []string{}, map[string]maas.Gateway{}
	for i, n := range m.nics {
		shown := n.Interface
		shown.Links = append([]maas.Link{}, n.Links...)
		for j := range shown.Links {
			link := &shown.Links[j]
			if i == 0 && link.Mode == maas.ModeAuto && m.is(maas.Deploying, maas.Deployed, maas.FailedDeployment) {
				link.Address = m.address(18)
			}
			if link.Address != "" {
				r.Addresses = append(r.Addresses, link.Address)
			}
		}
		r.Interfaces = append(r.Interfaces, shown)
	}
	if r.BootInterface = r.Interfaces[0]; len(r.Addresses) == 0 && m.commissioned {
		r.Addresses = []string{m.address(19)}
	}
	for _, n := range append(m.nics[:1:1], m.gateway...) {
		for _, link := range n.Links {
			if gateway, err := netip.ParseAddr(link.Subnet.Gateway); err == nil && link.Mode != maas.ModeLinkUp {
				r.Gateways[map[bool]string{true: "ipv4", false: "ipv6"}[gateway.Is4()]] = maas.Gateway{Address: gateway.String()}
			}
		}
	}
}
