package spec

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

// Interface describes a network interface and its single link.
type Interface struct {
	// MAC identifies a physical interface, and is required for one.
	MAC string `json:"mac"`
	// Type is eth (the default), bond, vlan or bridge.
	Type string `json:"type"`
	// Name renames a physical interface. For the other types, it defaults to the label.
	Name string `json:"name"`
	// Mode sets the link, which replaces the interface's other links: auto, dhcp, static, or link_up (also called
	// unconfigured). The default is auto. It is link_up for a member of a bond or bridge, and for a bond, VLAN interface or
	// bridge that has no subnet.
	Mode string `json:"mode"`
	// IP is the address of a static link. By default, the link gets a free address that the plan gives to no target.
	IP string `json:"ip"`
	// Subnet is the name or the CIDR of a subnet in MAAS. The default is a physical interface's current subnet.
	Subnet string `json:"subnet"`
	// Gateway makes this link the default route. It must equal the subnet's gateway in MAAS. If several links of one
	// address family have a gateway, the last label's counts.
	Gateway string `json:"gateway"`
	// VLAN is the ID in MAAS's database, not the 802.1Q tag. It is not used if Subnet is set.
	VLAN int `json:"vlan"`
	// Tags are the interface's tags in MAAS.
	Tags []string `json:"tags"`
	// MTU is the interface's MTU. MAAS also gives it to each parent that has none, or a smaller one.
	MTU int `json:"mtu"`
	// Parents lists what a bond, a VLAN interface or a bridge is built on. Each is a label, or the name in MAAS of an
	// interface that is not listed. Only a bond can have several. A member of a bond or bridge loses its link, and muster
	// moves the parents to the VLAN that the subnets need.
	Parents []string `json:"parents"`
	// VID is the 802.1Q tag of a VLAN interface. The default is the tag of its subnet, or of its bridge's subnet. The VLAN
	// must exist in MAAS.
	VID int `json:"vid"`
	// BondMode is required for a bond, because it must suit the switch. Examples are 802.3ad and active-backup.
	BondMode string `json:"bond_mode"`
	// BondLACPRate is the rate of LACP packets, as in MAAS.
	BondLACPRate string `json:"bond_lacp_rate"`
	// BondXmitHashPolicy is how a bond picks a member for each packet, as in MAAS.
	BondXmitHashPolicy string `json:"bond_xmit_hash_policy"`
	// BondMIIMon is the time between a bond's link checks, in milliseconds.
	BondMIIMon *int `json:"bond_miimon"`
	// BondUpDelay is the wait before a bond uses a member that has come up, in milliseconds.
	BondUpDelay *int `json:"bond_updelay"`
	// BondDownDelay is the wait before a bond drops a member that has gone down, in milliseconds.
	BondDownDelay *int `json:"bond_downdelay"`
	// BridgeType is standard or ovs.
	BridgeType string `json:"bridge_type"`
	// BridgeSTP turns on a bridge's spanning tree protocol.
	BridgeSTP *bool `json:"bridge_stp"`
	// BridgeFD is a bridge's forward delay, in seconds.
	BridgeFD *int `json:"bridge_fd"`
}

// IsVirtual reports whether the interface is a bond, a VLAN interface or a bridge.
func (i Interface) IsVirtual() bool { return i.Type == Bond || i.Type == Tagged || i.Type == Bridge }

// HasMembers reports whether the interface is a bond or a bridge. The parents of those can have no link.
func (i Interface) HasMembers() bool { return i.Type == Bond || i.Type == Bridge }

// Params returns the MTU and the settings of a bond or a bridge, by their keys, as far as they are set.
func (i Interface) Params() map[string]string {
	params := map[string]string{
		"bond_mode": i.BondMode, "bond_lacp_rate": i.BondLACPRate, "bond_xmit_hash_policy": i.BondXmitHashPolicy,
		"bond_miimon": textOf(i.BondMIIMon), "bond_updelay": textOf(i.BondUpDelay), "bond_downdelay": textOf(i.BondDownDelay),
		"bridge_type": i.BridgeType, "bridge_stp": textOf(i.BridgeSTP), "bridge_fd": textOf(i.BridgeFD),
	}
	if i.MTU != 0 {
		params["mtu"] = strconv.Itoa(i.MTU)
	}
	maps.DeleteFunc(params, func(_, value string) bool { return value == "" })
	return params
}

func textOf[T any](value *T) string {
	if value == nil {
		return ""
	}
	return fmt.Sprint(*value)
}

// choices lists the values that MAAS accepts for some of an interface's Params.
var choices = map[string][]string{
	"bond_mode": {
		"balance-rr", "active-backup", "balance-xor", "broadcast", "802.3ad", "balance-tlb", "balance-alb",
	},
	"bond_lacp_rate":        {"fast", "slow"},
	"bond_xmit_hash_policy": {"layer2", "layer2+3", "layer3+4", "encap2+3", "encap3+4"},
	"bridge_type":           {"standard", "ovs"},
}

// interfaceName matches the names that both MAAS and Linux accept.
var interfaceName = regexp.MustCompile(`^[\w.-]{1,15}$`)

func (i Interface) setsMoreThanMAC() bool {
	i.MAC = ""
	if len(i.Tags) == 0 {
		i.Tags = nil
	}
	return !reflect.ValueOf(i).IsZero()
}

func (p *ConfigureParams) validateInterfaces(olderForm bool) error {
	isMember := map[string]bool{}
	for label, nic := range p.Interfaces {
		nic.Type = strings.ToLower(nic.Type)
		for _, parent := range nic.Parents {
			isMember[parent] = isMember[parent] || nic.HasMembers()
		}
		p.Interfaces[label] = nic
	}
	usedBy := map[string]string{} // maps each MAC address, name and IP address to the interface that uses it
	hasGateway := map[bool]bool{} // true is IPv6, false is IPv4
	for _, label := range slices.Backward(slices.Sorted(maps.Keys(p.Interfaces))) {
		nic := p.Interfaces[label]
		if nic.IsVirtual() {
			nic.Name = cmp.Or(nic.Name, label)
		}
		err := cmp.Or(nic.validateType(), nic.validateLink(isMember[label]))
		switch {
		case err != nil && olderForm:
			return err
		case err != nil:
			return fmt.Errorf("%s: %w", label, err)
		case nic.MAC == "" && !olderForm && !nic.IsVirtual():
			return fmt.Errorf("%s: mac is needed to find the interface", label)
		}
		for _, value := range []string{nic.MAC, nic.Name, nic.IP} {
			if other, twice := usedBy[value]; twice && value != "" {
				return fmt.Errorf("%s and %s both have %s; each interface needs its own mac, name and ip", label, other, value)
			}
			usedBy[value] = label
		}
		// A machine has one default route for each address family. If several interfaces set a gateway, the interface whose
		// label sorts last wins, as in salt-formula-maas. This loop runs backwards so that it meets that interface first.
		if v6 := strings.Contains(nic.Gateway, ":"); hasGateway[v6] {
			nic.Gateway = ""
		} else {
			hasGateway[v6] = nic.Gateway != ""
		}
		p.Interfaces[label] = nic
	}
	return p.validateStack()
}

// validateType checks that the interface has the keys that its type needs, and no others.
func (i *Interface) validateType() error {
	params := i.Params()
	for _, key := range slices.Sorted(maps.Keys(params)) {
		if kind, _, ok := strings.Cut(key, "_"); ok && kind != i.Type {
			return fmt.Errorf("%s needs type: %s", key, kind)
		}
		if valid := choices[key]; valid != nil && !slices.Contains(valid, params[key]) {
			return fmt.Errorf("%s is %.40q, and must be one of %s", key, params[key], strings.Join(valid, ", "))
		}
	}
	switch {
	case !i.IsVirtual() && !slices.Contains([]string{"", "eth", Physical}, i.Type):
		return fmt.Errorf("type is %.40q, and must be eth, bond, vlan or bridge", i.Type)
	case i.MTU != 0 && (i.MTU < 552 || i.MTU > 65535):
		return errors.New("mtu must be from 552 to 65535")
	case i.VID != 0 && i.Type != Tagged:
		return errors.New("vid needs type: vlan")
	case i.VID > 4094:
		return errors.New("vid must be from 1 to 4094")
	case !i.IsVirtual() && len(i.Parents) > 0:
		return errors.New("parents needs type: bond, vlan or bridge")
	case !i.IsVirtual():
	case i.MAC != "":
		return fmt.Errorf("a %s interface gets its mac from its parents; list them under parents", i.Type)
	case i.VLAN != 0:
		return errors.New("vlan is only for a physical interface; set subnet, or vid for the tag of a VLAN interface")
	case len(i.Parents) == 0:
		return fmt.Errorf("a %s interface needs parents", i.Type)
	case len(i.Parents) > 1 && i.Type != Bond:
		return fmt.Errorf("a %s interface can have only one parent", i.Type)
	case i.Type == Bond && i.BondMode == "":
		return errors.New("a bond needs a bond_mode that suits the switch, such as 802.3ad or active-backup")
	case !interfaceName.MatchString(i.Name):
		return fmt.Errorf("%.40q cannot be an interface's name; set name to at most 15 letters, digits, dots, _ and -", i.Name)
	}
	return nil
}

func (i *Interface) validateLink(isMember bool) (err error) {
	i.Mode = strings.ToLower(i.Mode)
	if i.Mode == "unconfigured" || i.Mode == "" && (isMember || i.IsVirtual() && i.Subnet == "") {
		i.Mode = ModeLinkUp
	}
	i.Mode = cmp.Or(i.Mode, ModeAuto)
	switch {
	case !slices.Contains([]string{ModeAuto, ModeDHCP, ModeStatic, ModeLinkUp}, i.Mode):
		return fmt.Errorf("mode is %.40q, and must be auto, dhcp, static, link_up or unconfigured", i.Mode)
	case isMember && (i.Mode != ModeLinkUp || i.Subnet+i.IP+i.Gateway != ""):
		return errors.New("a member of a bond or a bridge can have no link; set mode, subnet and ip on the bond or the bridge")
	case i.IP != "" && i.Mode != ModeStatic:
		return errors.New("ip needs mode: static")
	case i.Gateway != "" && i.Mode != ModeStatic && i.Mode != ModeAuto:
		return errors.New("gateway needs mode: static or auto")
	case i.IsVirtual() && i.Subnet == "" && (i.Mode == ModeStatic || i.Mode == ModeAuto):
		return fmt.Errorf("mode %s needs a subnet", i.Mode)
	}
	for _, address := range []*string{&i.IP, &i.Gateway} {
		if parsed, err := netip.ParseAddr(*address); err == nil {
			*address = parsed.String()
		} else if *address != "" {
			return fmt.Errorf("%.50q is not an IP address such as 192.0.2.7", *address)
		}
	}
	i.Tags = strings.FieldsFunc(strings.Join(i.Tags, ","), func(r rune) bool { return r == ',' || unicode.IsSpace(r) })
	if i.MAC != "" {
		i.MAC, err = parseMAC(i.MAC)
	}
	return err
}
