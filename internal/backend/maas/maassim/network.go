package maassim

import (
	"cmp"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"github.com/muster-fleet/muster/internal/backend/maas"
)

// Hardware is what commissioning finds.
type Hardware struct {
	// Ports lists physical interfaces. A port with a new MAC address adds an interface. A port with the address of an
	// existing interface sets that interface's subnet.
	Ports []Port
	// Disks lists the disk names. The default is sda and sdb.
	Disks []string
	// DiskSize is the size of each disk. The default is DefaultDiskSize.
	DiskSize uint64
	UEFI     bool
	// Subnets lists further subnets that the machine's ports can reach, as for Port.Subnet.
	Subnets []maas.Subnet
	// Tags lists tags for which fabric 0 must have a VLAN.
	Tags []int
}

// Port is a physical interface.
type Port struct {
	// MAC defaults to the boot interface's address, or to a new address if Name is set.
	MAC string
	// Name defaults to eno0, eno1 and so on.
	Name string
	// Subnet, if set, is the subnet that the port is cabled to. If its CIDR does not parse, the subnet accepts any
	// address. The simulator assigns its ID. A port without a subnet is on a fabric of its own.
	Subnet maas.Subnet
}

// SetHardware sets what commissioning will find in a machine. Call it before the machine is created.
func (s *MAAS) SetHardware(name string, h Hardware) {
	s.mu.Lock()
	defer s.mu.Unlock()
	h.Ports, h.Subnets = slices.Clone(h.Ports), slices.Clone(h.Subnets)
	for i := range h.Subnets {
		h.Subnets[i] = s.addSubnet(h.Subnets[i])
	}
	for _, tag := range h.Tags {
		s.vlans[ownVLANs-tag] = maas.VLAN{ID: ownVLANs - tag, Tag: tag}
	}
	for i := range h.Ports {
		h.Ports[i].Subnet = s.addSubnet(h.Ports[i].Subnet)
	}
	s.hardware[nameKey(name)] = h
}

type nic struct {
	maas.Interface
	cabledTo maas.Subnet
	// reaches holds the machine's Hardware.Subnets.
	reaches []maas.Subnet
}

func (m *machine) addNIC(mac, prefix string) *nic {
	n := &nic{Interface: maas.Interface{ID: m.number*100 + len(m.nics), Type: maas.Physical, MAC: mac, Tags: []string{}}}
	n.Name = fmt.Sprint(prefix, len(m.nics))
	m.nics = append(m.nics, n)
	return n
}

// discover applies the result of commissioning: it finds the hardware, and resets the network and the storage.
func (s *MAAS) discover(m *machine) {
	hardware := s.hardware[nameKey(m.Hostname)]
	ports := slices.Clone(hardware.Ports)
	for i, port := range ports {
		if port.MAC == "" && port.Name != "" {
			port.MAC = fmt.Sprintf("02:00:01:%02x:%02x:%02x", byte(i), byte(m.number>>8), byte(m.number))
			ports[i] = port
		}
		if port.MAC != "" && !slices.Contains(m.macs, port.MAC) {
			m.macs, s.byMAC[port.MAC] = append(m.macs, port.MAC), m
		}
	}
	m.commissioned, m.nics = true, nil
	for i, mac := range m.macs {
		n, mode := m.addNIC(mac, "eno"), maas.ModeLinkUp
		if i == 0 {
			n.cabledTo, _ = s.subnet(n, pxe.Name)
			mode = maas.ModeAuto
		}
		if slices.ContainsFunc(ports, func(p Port) bool { return p.Name == n.Name }) {
			n.Name = fmt.Sprint("enp", i, "s0")
		}
		for _, port := range ports {
			if cmp.Or(port.MAC, m.macs[0]) == mac {
				n.Name, n.cabledTo = cmp.Or(port.Name, n.Name), cmp.Or(port.Subnet, n.cabledTo)
			}
		}
		s.lastLink++
		n.VLAN, n.Links = vlanOf(n.cabledTo), []maas.Link{{ID: s.lastLink, Mode: mode, Subnet: n.cabledTo}}
		if n.reaches = hardware.Subnets; n.VLAN.ID == 0 {
			n.VLAN = maas.VLAN{ID: ownVLANs + n.ID, Fabric: n.ID}
			s.vlans[n.VLAN.ID] = n.VLAN
		}
	}
	m.findDisks(hardware)
}

func (s *MAAS) restoreNetwork(m *machine, record maas.Machine) {
	m.nics, m.macs = nil, nil
	for _, has := range record.Interfaces {
		m.nics, s.vlans[has.VLAN.ID] = append(m.nics, &nic{Interface: has}), has.VLAN
		if has.Type == maas.Physical {
			m.macs, s.byMAC[has.MAC] = append(m.macs, has.MAC), m
		}
		for _, link := range has.Links {
			s.lastLink = max(s.lastLink, link.ID)
			if link.Address != "" {
				s.byAddress[link.Address] = m
			}
		}
	}
	for family, gateway := range record.Gateways {
		m.routes[family] = gateway.LinkID
	}
}

func (s *MAAS) operateInterface(r *http.Request, m *machine) response {
	n := m.nicByID(r.PathValue("part"))
	switch {
	case n == nil:
		return text(http.StatusNotFound, "No Interface matches the given query.")
	case r.Method == http.MethodPut:
		return s.writeInterface(m, "update interface", func() response { return s.updateInterface(m, n, r.Form) })
	case r.Method == http.MethodDelete:
		return s.writeInterface(m, "delete interface", func() response {
			m.deleteInterface(n)
			return text(http.StatusNoContent, "")
		})
	case r.Form.Get("op") == "link_subnet":
		return s.writeInterface(m, "link subnet", func() response { return s.link(m, n, r.Form) })
	}
	return unrecognised(r)
}

// writeInterface is writeSetting for a change to an interface. verb describes the change in a refusal.
func (s *MAAS) writeInterface(m *machine, verb string, apply func() response) response {
	return s.writeSetting(m, func() response {
		if !m.is(maas.New, maas.Ready, maas.FailedTesting, maas.Allocated, maas.Broken) {
			return text(http.StatusConflict,
				"Cannot %s interface because the machine is not New, Ready, Allocated, or Broken.", verb)
		}
		return apply()
	})
}

// writeSetting is write for a change to the network or the storage.
func (s *MAAS) writeSetting(m *machine, apply func() response) response {
	return s.write(m.Hostname, "configure", func() response {
		switch {
		case m.Locked || !s.user.Admin:
			return text(http.StatusForbidden, "")
		case s.triggerFault(m.Hostname, RejectSettings):
			return formErrors{"__all__": {"The machine's hardware does not allow this setting."}}.response()
		}
		return apply()
	})
}

func (s *MAAS) updateInterface(m *machine, n *nic, form url.Values) response {
	name, vlan, errs := cmp.Or(form.Get("name"), n.Name), n.VLAN, formErrors{}
	m.checkName(n, name, errs)
	if form.Has("vlan") {
		vlan = s.vlan(n, form.Get("vlan"), errs)
	}
	if len(errs) > 0 {
		return errs.response()
	}
	for _, child := range m.children(n) {
		child.Parents = slices.Clone(child.Parents)
		child.Parents[slices.Index(child.Parents, n.Name)] = name
	}
	n.Name = name
	m.setParams(n, paramsAfter(n, form))
	if form.Has("tags") {
		n.Tags = strings.Split(form.Get("tags"), ",")
	} else { // MAAS treats the current tags as a repeated parameter, and keeps only the last
		n.Tags = n.Tags[max(len(n.Tags)-1, 0):]
	}
	if vlan.ID != n.VLAN.ID {
		n.VLAN, n.Links = vlan, []maas.Link{}
		m.claimMembers(n)
	}
	return ok(n.Interface)
}

func (s *MAAS) link(m *machine, n *nic, form url.Values) response {
	subnet, known := s.subnet(n, form.Get("subnet"))
	s.lastLink++
	link := maas.Link{ID: s.lastLink, Mode: strings.ToLower(form.Get("mode")), Subnet: subnet}
	if link.Mode == maas.ModeStatic {
		link.Address = form.Get("ip_address")
		if link.Address == "" {
			link.Address = s.pickAddress(m, subnet)
		}
	}
	master, isMember := m.record().MasterOf(n.Name)
	if master.Type == maas.Bond {
		return formErrors{"bond": {
			fmt.Sprintf("Cannot link interface(%s) when interface is in a bond(%s).", n.Name, master.Name),
		}}.response()
	}
	if errs := s.checkLink(n, link, known, form); len(errs) > 0 {
		return errs.response()
	}
	if holder := s.holder(link.Address); holder != nil && holder != n {
		return text(http.StatusNotFound, "IP address is already in use.")
	}
	if isMember { // MAAS accepts a link on a bridge's member, but does not keep it
		return ok(n.Interface)
	}
	if form.Get("force") != "" {
		n.Links = nil
	}
	n.Links = append(n.Links, link)
	if known {
		n.VLAN = vlanOf(subnet)
		m.claimMembers(n)
	}
	if link.Address != "" {
		s.byAddress[link.Address] = m
	}
	if form.Get("default_gateway") != "" {
		m.routes[family(subnet.Gateway)] = link.ID
	}
	return ok(n.Interface)
}

func (s *MAAS) checkLink(n *nic, link maas.Link, knownSubnet bool, form url.Values) formErrors {
	errs := formErrors{}
	needsSubnet := link.Mode == maas.ModeAuto || link.Mode == maas.ModeStatic
	if !knownSubnet && form.Get("subnet") != "" {
		errs.add("subnet", notAChoice, "That choice")
	}
	prefix, prefixErr := netip.ParsePrefix(link.Subnet.CIDR)
	address, _ := netip.ParseAddr(form.Get("ip_address"))
	switch dynamic, isDynamic := s.dynamicRange(address); {
	case !slices.Contains([]string{maas.ModeAuto, maas.ModeDHCP, maas.ModeStatic, maas.ModeLinkUp}, link.Mode):
		errs.add("mode", notAChoice, link.Mode)
	case !knownSubnet && needsSubnet:
		errs.add("subnet", "This field is required.")
	case link.Mode == maas.ModeDHCP && slices.ContainsFunc(n.Links, func(l maas.Link) bool { return l.Mode == link.Mode }):
		errs.add("mode", "Interface is already set to DHCP.")
	case address.IsValid() && prefixErr == nil && !prefix.Contains(address):
		errs.add("ip_address", "IP address is not in the given subnet '%s:%s(vid=0)'.", link.Subnet.Name, prefix)
	case isDynamic:
		errs.add("ip_address", "IP address is inside a dynamic range %s to %s.", dynamic.Start, dynamic.End)
	case form.Get("default_gateway") == "":
	case !needsSubnet:
		errs.add("default_gateway", "Cannot use in mode '%s'.", link.Mode)
	case link.Subnet.Gateway == "":
		errs.add("default_gateway", "Cannot set as default gateway because subnet %s doesn't provide a gateway IP address.",
			link.Subnet.Name)
	}
	return errs
}

// address returns the machine's address in 127.<net>.0.0/17. It is a loopback address, so a connection to it never
// leaves this host.
func (m *machine) address(net byte) string {
	return netip.AddrFrom4([4]byte{127, net, byte(m.number / 250), byte(m.number%250 + 1)}).String()
}

// showNetwork adds the interfaces, addresses and gateways to a record. During and after an installation, the boot
// interface's auto link has an address in 127.18.0.0/17. While no link has an address, the record shows the DHCP lease
// from commissioning, in 127.19.0.0/17.
func (m *machine) showNetwork(r *maas.Machine) {
	r.Addresses, r.Gateways = []string{}, map[string]maas.Gateway{}
	for _, n := range m.nics {
		isBoot := n.MAC == m.nics[0].MAC && n.VLAN.ID == m.nics[0].VLAN.ID // also true for its bond or bridge
		shown := n.Interface
		shown.Links = append([]maas.Link{}, n.Links...)
		for j := range shown.Links {
			link := &shown.Links[j]
			if isBoot && link.Mode == maas.ModeAuto && m.is(maas.Deploying, maas.Deployed, maas.FailedDeployment) {
				link.Address = m.address(18)
			}
			if link.Address != "" {
				r.Addresses = append(r.Addresses, link.Address)
			}
		}
		r.Interfaces = append(r.Interfaces, shown)
	}
	r.BootInterface = r.Interfaces[0]
	if len(r.Addresses) == 0 && m.commissioned {
		r.Addresses = []string{m.address(19)}
	}
	m.showGateways(r)
}

// showGateways adds the default route of each address family to a record. It prefers a link that was explicitly set as
// the default, then a link on the boot interface's VLAN, then the first link that has a gateway.
func (m *machine) showGateways(r *maas.Machine) {
	bestPriority := map[string]int{}
	for _, n := range m.nics {
		for _, link := range n.Links {
			if link.Subnet.Gateway == "" || link.Mode == maas.ModeDHCP || link.Mode == maas.ModeLinkUp {
				continue
			}
			gateway, family := maas.Gateway{Address: link.Subnet.Gateway}, family(link.Subnet.Gateway)
			priority := 1
			if link.ID == m.routes[family] {
				gateway.LinkID, priority = link.ID, 3
			} else if n.VLAN.ID == m.nics[0].VLAN.ID {
				priority = 2
			}
			if priority > bestPriority[family] {
				r.Gateways[family], bestPriority[family] = gateway, priority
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
