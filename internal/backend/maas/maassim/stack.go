package maassim

import (
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/muster-fleet/muster/internal/backend/maas"
)

// This file serves the calls that create and delete bonds, VLAN interfaces and bridges.

// defaultParams gives the settings that each type of interface has besides its MTU.
var defaultParams = map[string]maas.Params{
	maas.Bond: {
		"bond_mode": "balance-rr", "bond_miimon": "100", "bond_updelay": "0", "bond_downdelay": "0",
		"bond_lacp_rate": "fast", "bond_num_grat_arp": "1", "bond_xmit_hash_policy": "layer2",
	},
	maas.Bridge: {"bridge_fd": "15", "bridge_stp": "false", "bridge_type": "standard"},
}

var bondModes = []string{"balance-rr", "active-backup", "balance-xor", "broadcast", "802.3ad", "balance-tlb", "balance-alb"}

func (m *machine) nicWith(matches func(*nic) bool) *nic {
	if i := slices.IndexFunc(m.nics, matches); i >= 0 {
		return m.nics[i]
	}
	return nil
}

func (m *machine) nicNamed(name string) *nic {
	return m.nicWith(func(n *nic) bool { return n.Name == name })
}

func (m *machine) nicByID(id string) *nic {
	return m.nicWith(func(n *nic) bool { return strconv.Itoa(n.ID) == id })
}

// hasChild reports whether an interface of one of the given types is built on parent.
func (m *machine) hasChild(parent *nic, types ...string) bool {
	return m.nicWith(func(n *nic) bool {
		return slices.Contains(types, n.Type) && slices.Contains(n.Parents, parent.Name)
	}) != nil
}

func (m *machine) children(parent *nic) []*nic {
	return slices.DeleteFunc(slices.Clone(m.nics), func(n *nic) bool { return !slices.Contains(n.Parents, parent.Name) })
}

func (s *MAAS) createInterface(r *http.Request, m *machine) response {
	kind := strings.TrimPrefix(r.Form.Get("op"), "create_")
	check := map[string]func(*nic, []*nic, formErrors){
		maas.Bond: m.checkBond, maas.Tagged: m.checkTagged, maas.Bridge: m.checkBridge,
	}[kind]
	if check == nil {
		return unrecognised(r)
	}
	return s.writeInterface(m, "create "+kind, func() response {
		n, parents, errs := s.parseInterface(m, kind, r.Form)
		if len(errs) == 0 {
			check(n, parents, errs)
		}
		if len(errs) == 0 && m.nicNamed(n.Name) != nil {
			errs.add("__all__", "Interface with this Node config and Name already exists.")
		}
		if len(errs) > 0 {
			return errs.response()
		}
		n.ID, m.nics = m.newID(), append(m.nics, n)
		m.setParams(n, n.Params)
		m.claimMembers(n)
		s.linkUp(n)
		return ok(n.Interface)
	})
}

// parseInterface returns the interface that a form describes, and its parents.
func (s *MAAS) parseInterface(m *machine, kind string, form url.Values) (n *nic, parents []*nic, errs formErrors) {
	n = &nic{Interface: maas.Interface{Name: form.Get("name"), Type: kind, Tags: []string{}, Params: defaultParams[kind]}}
	errs = formErrors{}
	field := "parent"
	if kind == maas.Bond {
		field = "parents"
	}
	for _, id := range form[field] {
		if parent := m.nicByID(id); parent != nil {
			parents, n.Parents = append(parents, parent), append(n.Parents, parent.Name)
		} else {
			errs[field] = []string{fmt.Sprintf("“%s” is not a valid value.", id)}
		}
	}
	if len(parents) == 0 || len(errs) > 0 {
		errs.add("mac_address", "This field cannot be blank.")
		return n, nil, errs
	}
	n.reaches = parents[0].reaches
	n.MAC, n.VLAN, n.Params = cmp.Or(form.Get("mac_address"), parents[0].MAC), parents[0].VLAN, paramsAfter(n, form)
	if form.Has("tags") {
		n.Tags = strings.Split(form.Get("tags"), ",")
	}
	if form.Has("vlan") {
		n.VLAN = s.vlan(parents[0], form.Get("vlan"), errs)
	}
	return n, parents, errs
}

// paramsAfter returns an interface's settings with those of a form added. It makes a new map, so that records returned
// earlier do not change.
func paramsAfter(n *nic, form url.Values) maas.Params {
	params := maas.Params{}
	maps.Copy(params, n.Params)
	for key := range form {
		if key == "mtu" || defaultParams[n.Type][key] != "" {
			params[key] = form.Get(key)
		}
	}
	return params
}

func (m *machine) checkBond(n *nic, parents []*nic, errs formErrors) {
	if mode := n.Params["bond_mode"]; !slices.Contains(bondModes, mode) {
		errs.add("bond_mode", "'%s' is not a valid bond_mode.  It should be one of: '%s'.", mode, strings.Join(bondModes, "', '"))
	}
	used := slices.DeleteFunc(slices.Clone(n.Parents), func(name string) bool {
		return len(m.children(m.nicNamed(name))) == 0
	})
	if len(used) > 0 {
		errs.add("parents", "Interfaces already in-use: %s.", strings.Join(used, ", "))
	}
	if slices.ContainsFunc(parents, func(p *nic) bool { return p.VLAN.ID != n.VLAN.ID }) {
		errs.add("parents", "All parents must belong to the same VLAN.")
	}
}

func (m *machine) checkTagged(n *nic, parents []*nic, errs formErrors) {
	parent := parents[0]
	n.Name = cmp.Or(n.Name, fmt.Sprint(parent.Name, ".", n.VLAN.Tag))
	switch {
	case parent.Type == maas.Tagged:
		errs.add("parent", "A VLAN interface can't have another VLAN interface as parent.")
	case m.hasChild(parent, maas.Bond):
		errs.add("parent", "A VLAN interface can't have a parent that is already in a bond.")
	case n.VLAN.Tag == 0:
		errs.add("vlan", "A VLAN interface can only belong to a tagged VLAN.")
	case n.VLAN.Fabric != parent.VLAN.Fabric:
		errs.add("vlan", "A VLAN interface can only belong to a tagged VLAN on the same fabric as its parent interface.")
	default:
		m.checkName(n, n.Name, errs)
	}
}

func (m *machine) checkBridge(_ *nic, parents []*nic, errs formErrors) {
	switch {
	case parents[0].Type == maas.Bridge:
		errs.add("parent", "A bridge interface can't have another bridge interface as parent.")
	case m.hasChild(parents[0], maas.Bond, maas.Bridge):
		errs.add("parent", "A bridge interface can't have a parent that is already in a bond or a bridge.")
	default:
		return
	}
	errs.add("mac_address", "This field cannot be blank.")
}

func (m *machine) checkName(n *nic, name string, errs formErrors) {
	if other := m.nicNamed(name); other != nil && other != n {
		errs.add("name", "Node %s (%s) already has an interface named '%s'.", m.SystemID, m.Hostname, name)
	}
}

// setParams stores an interface's settings. Like MAAS, it raises the MTU of the interfaces below to the new one, and lowers
// the MTU of those above.
func (m *machine) setParams(n *nic, params maas.Params) {
	n.Params = params
	mtuOf := func(n *nic) int {
		mtu, _ := strconv.Atoi(n.Params["mtu"])
		return mtu
	}
	for _, other := range m.nics {
		isBelow, isAbove := slices.Contains(n.Parents, other.Name), slices.Contains(other.Parents, n.Name)
		if mtuOf(n) != 0 && (isBelow && mtuOf(other) < mtuOf(n) || isAbove && mtuOf(other) > mtuOf(n)) {
			m.setParams(other, paramsAfter(other, url.Values{"mtu": {params["mtu"]}}))
		}
	}
}

// claimMembers removes the links of a bond's or a bridge's members, and moves the members to its VLAN.
func (m *machine) claimMembers(n *nic) {
	if n.Type != maas.Bond && n.Type != maas.Bridge {
		return
	}
	for _, name := range n.Parents {
		member := m.nicNamed(name)
		member.VLAN, member.Links = n.VLAN, []maas.Link{}
		m.claimMembers(member)
	}
}

// linkUp leaves an interface with one link that has no address.
func (s *MAAS) linkUp(n *nic) {
	s.lastLink++
	n.Links = []maas.Link{{ID: s.lastLink, Mode: maas.ModeLinkUp}}
}

// deleteInterface deletes an interface, and each that is left without a parent. Like MAAS, it deletes even a physical one.
func (m *machine) deleteInterface(n *nic) {
	for _, child := range m.children(n) {
		child.Parents = slices.DeleteFunc(slices.Clone(child.Parents), func(name string) bool { return name == n.Name })
		if len(child.Parents) == 0 {
			m.deleteInterface(child)
		}
	}
	m.nics = slices.DeleteFunc(m.nics, func(other *nic) bool { return other == n })
}

// resetNetwork serves restore_networking_configuration. The physical interfaces keep their VLANs and MTUs.
func (s *MAAS) resetNetwork(m *machine) response {
	m.nics = slices.DeleteFunc(m.nics, func(n *nic) bool { return n.Type != maas.Physical })
	for _, n := range m.nics {
		s.linkUp(n)
	}
	boot := m.nics[0]
	boot.Links[0].Mode = maas.ModeAuto
	boot.Links[0].Subnet, _ = s.subnet(boot, pxe.Name)
	return s.show(m)
}
