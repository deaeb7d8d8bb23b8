package maas

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
)

// The interface types that muster needs to recognise. MAAS also uses Physical as the type of a hardware disk.
const (
	Physical = "physical"
	Bond     = "bond"
	Bridge   = "bridge"
	Tagged   = "vlan" // a VLAN interface
)

// The modes of a link.
const (
	ModeAuto   = "auto"
	ModeDHCP   = "dhcp"
	ModeStatic = "static"
	ModeLinkUp = "link_up"
)

// Interface is a network interface. A bond, a bridge or a VLAN interface has the same MAC address as a physical
// interface.
type Interface struct {
	ID    int      `json:"id"`
	Name  string   `json:"name"`
	Type  string   `json:"type"`
	MAC   string   `json:"mac_address"`
	Tags  []string `json:"tags"`
	VLAN  VLAN     `json:"vlan"`
	Links []Link   `json:"links"`
	// Parents are the names of the interfaces that this one is built on, such as a bond's members.
	Parents []string `json:"parents"`
	Params  Params   `json:"params"`
}

// Params holds an interface's further settings, such as mtu and bond_mode. Each value is spelt as in a request.
type Params map[string]string

// UnmarshalJSON implements json.Unmarshaler.
func (p *Params) UnmarshalJSON(data []byte) error {
	var value any
	err := json.Unmarshal(data, &value)
	settings, _ := value.(map[string]any) // older versions of MAAS send "" if there are none
	*p = nil
	if len(settings) > 0 {
		*p = Params{}
	}
	for key, value := range settings {
		(*p)[key] = FormValue(value)
	}
	return err
}

// MasterOf returns the bond or bridge that has the named interface as a member. A member has no links of its own.
func (m Machine) MasterOf(member string) (Interface, bool) {
	for _, nic := range m.Interfaces {
		if (nic.Type == Bond || nic.Type == Bridge) && slices.Contains(nic.Parents, member) {
			return nic, true
		}
	}
	return Interface{}, false
}

// VLAN is a VLAN of a fabric, which is a set of connected switches.
type VLAN struct {
	// ID identifies the VLAN in MAAS's database.
	ID int `json:"id"`
	// Tag is the 802.1Q tag, or 0 for the fabric's untagged VLAN.
	Tag    int `json:"vid"`
	Fabric int `json:"fabric_id"`
}

// VLANs lists a fabric's VLANs.
func (c *Client) VLANs(ctx context.Context, fabric int) (vlans []VLAN, err error) {
	_, err = c.sendThrottled(ctx, request{path: "fabrics/" + strconv.Itoa(fabric) + "/vlans/"}, &vlans)
	return vlans, err
}

// Link joins an interface to a subnet.
type Link struct {
	ID      int    `json:"id"`
	Mode    string `json:"mode"`
	Address string `json:"ip_address,omitempty"`
	Subnet  Subnet `json:"subnet,omitzero"`
}

// Gateway is a machine's default route in one address family.
type Gateway struct {
	Address string `json:"gateway_ip"`
	// LinkID is the link that was explicitly set as the default route. It is 0 if MAAS chose the route.
	LinkID int `json:"link_id"`
}

// InterfaceUpdate holds the fields to change on an interface. Empty fields are not sent.
type InterfaceUpdate struct {
	Name string
	// Tags is the complete new list of tags. Always set it: if an update has no tags, MAAS drops all but the last of
	// the interface's tags.
	Tags   []string
	VLAN   int
	Params Params
}

func (u InterfaceUpdate) form() url.Values {
	fields := map[string]string{"name": u.Name, "tags": strings.Join(u.Tags, ","), "vlan": formatIfPositive(u.VLAN)}
	maps.Copy(fields, u.Params)
	return nonEmptyFields(fields)
}

// UpdateInterface sets the non-empty fields of u on an interface. Changing the VLAN removes the interface's links.
func (c *Client) UpdateInterface(ctx context.Context, systemID string, nic int, u InterfaceUpdate) error {
	return c.write(ctx, request{method: http.MethodPut, path: interfacePath(systemID, nic), form: u.form()})
}

// NewInterface describes a bond, a VLAN interface or a bridge to create.
type NewInterface struct {
	InterfaceUpdate
	Type string
	// Parents holds the IDs of the interfaces below. A bond's parents must all be on the bond's VLAN.
	Parents []int
	// MAC defaults to a parent's address.
	MAC string
}

// CreateInterface creates an interface. A new bond or bridge removes the links of its parents. MAAS accepts a second VLAN
// interface for one parent and VLAN, if its name differs.
func (c *Client) CreateInterface(ctx context.Context, systemID string, n NewInterface) error {
	form, key := n.form(), "parent"
	if n.Type == Bond {
		key = "parents"
	}
	for _, parent := range n.Parents {
		form.Add(key, strconv.Itoa(parent))
	}
	if n.MAC != "" {
		form.Set("mac_address", n.MAC)
	}
	return c.write(ctx, request{path: nodePath(systemID) + "interfaces/", query: op("create_" + n.Type), form: form})
}

// DeleteInterface deletes a bond, a VLAN interface or a bridge, and every interface that is built on it. It refuses a
// physical interface, which MAAS would delete too.
func (c *Client) DeleteInterface(ctx context.Context, systemID string, nic Interface) error {
	if !slices.Contains([]string{Bond, Tagged, Bridge}, nic.Type) {
		return fmt.Errorf("%s is a %s interface, which muster never deletes", nic.Name, nic.Type)
	}
	return c.write(ctx, request{method: http.MethodDelete, path: interfacePath(systemID, nic.ID)})
}

// LinkRequest describes the link that Client.Link creates.
type LinkRequest struct {
	Mode, Subnet, Address string
	// Default makes the subnet's gateway the machine's default route. A link cannot have a gateway other than its
	// subnet's.
	Default bool
}

// Link replaces all of an interface's links with one new link, and moves the interface to the subnet's VLAN. MAAS
// refuses a DHCP link if the interface already has a DHCP link, even on another subnet.
func (c *Client) Link(ctx context.Context, systemID string, nic int, l LinkRequest) error {
	form := nonEmptyFields(map[string]string{
		"mode": strings.ToUpper(l.Mode), "subnet": l.Subnet, "ip_address": l.Address, "force": "1",
	})
	if l.Default {
		form.Set("default_gateway", "true")
	}
	return c.write(ctx, request{path: interfacePath(systemID, nic), query: op("link_subnet"), form: form})
}

func interfacePath(systemID string, nic int) string {
	return nodePath(systemID) + "interfaces/" + strconv.Itoa(nic) + "/"
}

func nodePath(systemID string) string { return "nodes/" + url.PathEscape(systemID) + "/" }
