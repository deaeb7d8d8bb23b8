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

	"github.com/muster-fleet/muster/internal/backend/maas"
)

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
	// Subnet, if set, is where its cable leads. One whose CIDR is no prefix holds any address. MAAS chooses its id.
	Subnet maas.Subnet
}

// Equip says what commissioning will find in a machine that does not exist yet.
func (s *MAAS) Equip(name string, h Hardware) {
	s.mu.Lock()
	defer s.mu.Unlock()
	h.Ports = slices.Clone(h.Ports)
	for i := range h.Ports {
		h.Ports[i].Subnet = s.addSubnet(h.Ports[i].Subnet)
	}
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
	m.commissioned, m.nics = true, nil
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
		s.lastLink++
		n.VLAN, n.Links = vlanOf(n.cabled), []maas.Link{{ID: s.lastLink, Mode: mode, Subnet: n.cabled}}
	}
	m.findDisks(hardware.Disks)
}

func (s *MAAS) restoreNetwork(m *machine, record maas.Machine) {
	m.nics, m.macs = nil, nil
	for _, has := range record.Interfaces {
		m.nics = append(m.nics, &nic{Interface: has})
		if has.Type == maas.Physical {
			m.macs, s.byMAC[has.MAC] = append(m.macs, has.MAC), m
		}
		for _, link := range has.Links {
			if s.lastLink = max(s.lastLink, link.ID); link.Address != "" {
				s.byAddress[link.Address] = m
			}
		}
	}
	for family, gateway := range record.Gateways {
		m.routes[family] = gateway.LinkID
	}
}

func (s *MAAS) operateInterface(r *http.Request, m *machine) answer {
	i := slices.IndexFunc(m.nics, func(n *nic) bool { return strconv.Itoa(n.ID) == r.PathValue("part") })
	operation, words := s.link, "link subnet"
	switch {
	case i < 0:
		return text(http.StatusNotFound, "No Interface matches the given query.")
	case r.Method == http.MethodPut:
		operation, words = s.updateInterface, "update interface"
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

func (s *MAAS) updateInterface(m *machine, n *nic, form url.Values) answer {
	name := cmp.Or(form.Get("name"), n.Name)
	id, _ := strconv.Atoi(form.Get("vlan"))
	vlan := cmp.Or(maas.VLAN{ID: id}, n.VLAN)
	switch {
	case slices.ContainsFunc(m.nics, func(other *nic) bool { return other != n && other.Name == name }):
		taken := fmt.Sprintf("Node %s (%s) already has an interface named '%s'.", m.SystemID, m.Hostname, name)
		return complaints{"name": {taken}}.answer()
	case vlan != n.VLAN && !s.hasVLAN(n, vlan):
		return complaints{"vlan": {fmt.Sprintf(notAChoice, "That choice")}}.answer()
	}
	if n.Name = name; form.Has("tags") {
		n.Tags = strings.Split(form.Get("tags"), ",")
	} else { // MAAS's form takes the list that it has for a parameter that was repeated
		n.Tags = n.Tags[max(len(n.Tags)-1, 0):]
	}
	if vlan != n.VLAN {
		n.VLAN, n.Links = vlan, []maas.Link{}
	}
	return ok(n.Interface)
}

func (s *MAAS) link(m *machine, n *nic, form url.Values) answer {
	subnet, known := s.subnet(n, form.Get("subnet"))
	s.lastLink++
	link := maas.Link{ID: s.lastLink, Mode: strings.ToLower(form.Get("mode")), Subnet: subnet}
	if link.Mode == maas.ModeStatic {
		if link.Address = form.Get("ip_address"); link.Address == "" {
			link.Address = s.pickAddress(m, subnet)
		}
	}
	master, isMember := m.record().MasterOf(n.Name)
	if master.Type == maas.Bond {
		return complaints{"bond": {
			fmt.Sprintf("Cannot link interface(%s) when interface is in a bond(%s).", n.Name, master.Name),
		}}.answer()
	}
	if wrong := s.checkLink(n, link, known, form); len(wrong) > 0 {
		return wrong.answer()
	}
	if holder := s.holder(link.Address); holder != nil && holder != n {
		return text(http.StatusNotFound, "IP address is already in use.")
	}
	if isMember { // of a bridge: MAAS accepts the link, and drops it
		return ok(n.Interface)
	}
	if form.Get("force") != "" {
		n.Links = nil
	}
	if n.Links = append(n.Links, link); known {
		n.VLAN = vlanOf(subnet)
	}
	if link.Address != "" {
		s.byAddress[link.Address] = m
	}
	if form.Get("default_gateway") != "" {
		m.routes[family(subnet.Gateway)] = link.ID
	}
	return ok(n.Interface)
}

func (s *MAAS) checkLink(n *nic, link maas.Link, knownSubnet bool, form url.Values) complaints {
	wrong := complaints{}
	needsSubnet := link.Mode == maas.ModeAuto || link.Mode == maas.ModeStatic
	if !knownSubnet && form.Get("subnet") != "" {
		wrong.add("subnet", notAChoice, "That choice")
	}
	prefix, notPrefix := netip.ParsePrefix(link.Subnet.CIDR)
	address, _ := netip.ParseAddr(form.Get("ip_address"))
	switch dynamic, isDynamic := s.dynamicRange(address); {
	case !slices.Contains([]string{maas.ModeAuto, maas.ModeDHCP, maas.ModeStatic, maas.ModeLinkUp}, link.Mode):
		wrong.add("mode", notAChoice, link.Mode)
	case !knownSubnet && needsSubnet:
		wrong.add("subnet", "This field is required.")
	case link.Mode == maas.ModeDHCP && slices.ContainsFunc(n.Links, func(l maas.Link) bool { return l.Mode == link.Mode }):
		wrong.add("mode", "Interface is already set to DHCP.")
	case address.IsValid() && notPrefix == nil && !prefix.Contains(address):
		wrong.add("ip_address", "IP address is not in the given subnet '%s:%s(vid=0)'.", link.Subnet.Name, prefix)
	case isDynamic:
		wrong.add("ip_address", "IP address is inside a dynamic range %s to %s.", dynamic.Start, dynamic.End)
	case form.Get("default_gateway") == "":
	case !needsSubnet:
		wrong.add("default_gateway", "Cannot use in mode '%s'.", link.Mode)
	case link.Subnet.Gateway == "":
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
	m.showGateways(r)
}

// showGateways shows the links that were made the default route. Otherwise the first link with a gateway serves, and
// one on the boot interface's VLAN comes before the others.
func (m *machine) showGateways(r *maas.Machine) {
	rank := map[string]int{}
	for _, n := range m.nics {
		for _, link := range n.Links {
			if link.Subnet.Gateway == "" || link.Mode == maas.ModeDHCP || link.Mode == maas.ModeLinkUp {
				continue
			}
			gateway, family, own := maas.Gateway{Address: link.Subnet.Gateway}, family(link.Subnet.Gateway), 1
			if link.ID == m.routes[family] {
				gateway.LinkID, own = link.ID, 3
			} else if n.VLAN == m.nics[0].VLAN {
				own = 2
			}
			if own > rank[family] {
				r.Gateways[family], rank[family] = gateway, own
			}
		}
	}
}

func family(address string) string {
	if strings.Contains(address, ":") {
		return "ipv6"
	}
	return "ipv4"
}
