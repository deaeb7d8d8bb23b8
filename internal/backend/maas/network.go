package maas

import (
	"context"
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

// VLAN identifies a VLAN by its ID in MAAS's database. The ID is not the VLAN tag.
type VLAN struct {
	ID int `json:"id"`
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
	Tags []string
	VLAN int
}

// UpdateInterface sets the non-empty fields of u on an interface. Changing the VLAN removes the interface's links.
func (c *Client) UpdateInterface(ctx context.Context, systemID string, nic int, u InterfaceUpdate) error {
	form := nonEmptyFields(map[string]string{
		"name": u.Name, "tags": strings.Join(u.Tags, ","), "vlan": formatIfPositive(u.VLAN),
	})
	return c.write(ctx, request{method: http.MethodPut, path: interfacePath(systemID, nic), form: form})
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
