package maas

import (
	"context"
	"net/netip"
	"slices"
	"strconv"
)

// Subnet is a subnet that MAAS manages.
type Subnet struct {
	ID      int    `json:"id"`
	Name    string `json:"name"`
	CIDR    string `json:"cidr"`
	Gateway string `json:"gateway_ip"`
	VLAN    VLAN   `json:"vlan"`
}

// Is reports whether text refers to this subnet. As in MAAS, text may be the subnet's name, CIDR or ID.
func (s Subnet) Is(text string) bool {
	id := strconv.Itoa(s.ID)
	names := []string{s.Name, s.CIDR, id, "name:" + s.Name, "cidr:" + s.CIDR, "id:" + id}
	if prefix, err := netip.ParsePrefix(text); err == nil && prefix.Masked().String() == s.CIDR {
		return true
	}
	return s != Subnet{} && slices.Contains(names, text)
}

// Contains reports whether an address is in the subnet.
func (s Subnet) Contains(address netip.Addr) bool {
	prefix, err := netip.ParsePrefix(s.CIDR)
	return err == nil && prefix.Contains(address)
}

// Range is a range of addresses. It includes both Start and End.
type Range struct {
	Start netip.Addr `json:"start"`
	End   netip.Addr `json:"end"`
}

// Subnets lists MAAS's subnets.
func (c *Client) Subnets(ctx context.Context) ([]Subnet, error) {
	var subnets []Subnet
	_, err := c.sendThrottled(ctx, request{path: "subnets/"}, &subnets)
	return subnets, err
}

// FreeAddress returns the lowest free address in a subnet, skipping each address for which avoid returns true. Like
// MAAS, it also skips addresses that MAAS has seen other devices use. If no address is left, it returns the zero Addr.
func (c *Client) FreeAddress(ctx context.Context, subnet int, avoid func(netip.Addr) bool) (netip.Addr, error) {
	var neighbours []struct {
		Address string `json:"ip"`
	}
	if _, err := c.sendThrottled(ctx, request{path: "discovery/"}, &neighbours); err != nil {
		return netip.Addr{}, err
	}
	seen := map[string]bool{}
	for _, n := range neighbours {
		seen[n.Address] = true
	}
	var free []Range
	path := "subnets/" + strconv.Itoa(subnet) + "/"
	_, err := c.sendThrottled(ctx, request{path: path, query: op("unreserved_ip_ranges")}, &free)
	for _, r := range free {
		for address := r.Start; address.IsValid() && !r.End.Less(address); address = address.Next() {
			if !seen[address.String()] && !avoid(address) {
				return address, err
			}
		}
	}
	return netip.Addr{}, err
}
