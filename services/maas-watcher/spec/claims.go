package spec

import (
	"maps"
	"slices"

	"github.com/muster-fleet/muster/pkg/action"
)

// Claims returns the MAC addresses by which MAAS identifies the machine.
func (p *EnlistParams) Claims() (claims action.Claims) {
	if p.Interface.MAC != "" {
		claims.AddMAC("interface", p.Interface.MAC, "")
		return claims
	}
	for _, mac := range p.PXEInterfaceMAC {
		claims.AddMAC("pxe_interface_mac", mac, "")
	}
	return claims
}

// Claims returns the machine's static IP addresses. MAAS gives each address to only one machine.
func (p *ConfigureParams) Claims() (claims action.Claims) {
	claims.AddIP("interface", p.Interface.IP, "")
	for _, label := range slices.Sorted(maps.Keys(p.Interfaces)) {
		claims.AddIP("interfaces", p.Interfaces[label].IP, "")
	}
	return claims
}
