package actions

import (
	"context"
	"net/netip"
	"slices"

	"github.com/muster-fleet/muster/internal/backend/maas"
	"github.com/muster-fleet/muster/services/maas-watcher/spec"
)

// linkToFreeAddress creates a static link for which the plan gives no address. MAAS would pick the lowest free address,
// but the plan may reserve that address for a target that is not configured yet. So if the plan assigns any address in
// the subnet, muster itself picks an address that the plan does not use.
func (l *look) linkToFreeAddress(ctx context.Context, nic int, r maas.LinkRequest) error {
	select {
	case l.addressLock <- struct{}{}:
		defer func() { <-l.addressLock }()
	case <-ctx.Done():
		return ctx.Err()
	}
	subnets, err := l.client.Subnets(ctx)
	if err != nil {
		return err
	}
	i := slices.IndexFunc(subnets, func(s maas.Subnet) bool { return s.Is(r.Subnet) })
	if i >= 0 && l.index.assignsIn(subnets[i]) {
		address, err := l.client.FreeAddress(ctx, subnets[i].ID, l.index.assigns)
		if err != nil {
			return err
		}
		if !address.IsValid() {
			return l.fail(spec.ReasonRefused, "the subnet %s has no address left: all are in use or reserved by the plan; "+
				"free an address in MAAS, or use another subnet", r.Subnet)
		}
		r.Address = address.String()
	}
	return l.client.Link(ctx, l.machine.SystemID, nic, r)
}

// assigns reports whether the plan gives the address to a static link or to a target.
func (idx *planIndex) assigns(address netip.Addr) bool {
	return idx.linkAddresses[address] || idx.targetAddresses[address]
}

// assignsIn reports whether the plan assigns any address in the subnet.
func (idx *planIndex) assignsIn(subnet maas.Subnet) bool {
	for _, addresses := range []map[netip.Addr]bool{idx.linkAddresses, idx.targetAddresses} {
		for address := range addresses {
			if subnet.Contains(address) {
				return true
			}
		}
	}
	return false
}

// hasLinkAddress reports whether the plan gives the address to a static link.
func (idx *planIndex) hasLinkAddress(text string) bool {
	address, err := netip.ParseAddr(text)
	return err == nil && idx.linkAddresses[address]
}
