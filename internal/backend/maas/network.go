package maas

import (
	"context"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
)

// The types of an interface, apart from a VLAN's. Physical is also the type of a disk that is hardware.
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

// Interface is a network interface. A bond, a bridge or a VLAN shares its MAC address with a physical one.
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

// MasterOf returns the bond or the bridge of which an interface is a member. A member has no links of its own.
func (m Machine) MasterOf(member string) (Interface, bool) {
	for _, nic := range m.Interfaces {
		if (nic.Type == Bond || nic.Type == Bridge) && slices.Contains(nic.Parents, member) {
			return nic, true
		}
	}
	return Interface{}, false
}

// VLAN is known by MAAS's id for it, which is not its tag.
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
	// LinkID is the link that was made the default route. It is 0 if MAAS chose the route.
	LinkID int `json:"link_id"`
}

// InterfaceUpdate is what can be set on an interface. Empty fields are not sent.
type InterfaceUpdate struct {
	Name string
	// Tags are all that the interface is to have. Sent none, MAAS keeps only the last of those that it has.
	Tags []string
	VLAN int
}

// UpdateInterface changes what is set in u. A change of VLAN removes the interface's links.
func (c *Client) UpdateInterface(ctx context.Context, systemID string, nic int, u InterfaceUpdate) error {
	form := filled(map[string]string{"name": u.Name, "tags": strings.Join(u.Tags, ","), "vlan": positive(u.VLAN)})
	return c.write(ctx, request{method: http.MethodPut, path: interfacePath(systemID, nic), form: form})
}

// LinkRequest describes a link.
type LinkRequest struct {
	Mode, Subnet, Address string
	// Default makes the subnet's gateway the machine's. MAAS has no other gateway for a link.
	Default bool
}

// Link replaces an interface's links by one, and moves it to the subnet's VLAN. MAAS refuses DHCP for an interface
// that has it already, be it on another subnet.
func (c *Client) Link(ctx context.Context, systemID string, nic int, l LinkRequest) error {
	form := filled(map[string]string{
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
