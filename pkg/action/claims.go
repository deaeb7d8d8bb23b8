package action

import (
	"encoding/json"
	"net"
	"net/netip"
	"reflect"
	"strings"
)

// Claims are the network addresses that an action gives to its target. A plan that gives one address to two targets is
// refused. To take part, the parameter struct *P has this method:
//
//	Claims() Claims
//
// The method is called without Validate, so it must skip any value that it cannot read.
type Claims struct {
	Addresses []Claim
	// TargetAddress says that the action makes the machine that answers at the target's `address`.
	TargetAddress bool
	// Release says that the action gives up the target's addresses, so a later stage may give them to another target.
	Release bool
}

// Claim is one address of a target.
type Claim struct {
	// Key names the parameter that holds the address.
	Key string
	// Address has the same text for every spelling, such as "MAC address 52:54:00:ab:cd:ef".
	Address string
	// Network names a network that may exist only inside the target's parent, such as a libvirt network. The same
	// address on two such networks may be intended. Network is empty if the address is on a network that several hosts
	// share.
	Network string
}

// AddMAC adds a MAC address, unless text is not one.
func (c *Claims) AddMAC(key, text, network string) {
	if mac, err := net.ParseMAC(strings.TrimSpace(text)); err == nil {
		c.Addresses = append(c.Addresses, Claim{key, "MAC address " + mac.String(), network})
	}
}

// AddIP adds an IP address, which may have a prefix length. It skips text that is no address, and the addresses that every
// host may have, such as 127.0.0.1.
func (c *Claims) AddIP(key, text, network string) {
	text, _, _ = strings.Cut(strings.TrimSpace(text), "/")
	if ip, err := netip.ParseAddr(text); err == nil && ip.IsGlobalUnicast() {
		c.Addresses = append(c.Addresses, Claim{key, "IP address " + ip.Unmap().String(), network})
	}
}

type claimer interface{ Claims() Claims }

// HasClaims tells whether the action's parameters have the method Claims.
func (a Action) HasClaims() bool {
	return a.Type != nil && reflect.PointerTo(a.Type).Implements(reflect.TypeFor[claimer]())
}

// Claims returns the claims of the action with these parameters. Call it only if HasClaims is true.
func (a Action) Claims(params Params) Claims {
	p := reflect.New(a.Type).Interface()
	if data, err := json.Marshal(params); err == nil {
		_ = json.Unmarshal(data, p) // a value that cannot be read claims nothing
	}
	return p.(claimer).Claims()
}
