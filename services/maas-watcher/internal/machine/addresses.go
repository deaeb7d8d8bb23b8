package machine

import (
	"context"
	"net/netip"
	"slices"

	"github.com/muster-fleet/muster/internal/backend/maas"
)

// linkToFreeAddress makes a static link for which the plan names no address. MAAS would pick the lowest that is free,
// which may be meant for a target that has not been configured yet. So in a subnet where the plan gives out addresses,
// muster picks.
func (l *look) linkToFreeAddress(ctx context.Context, nic int, r maas.LinkRequest) error {
	select {
	case l.picking <- struct{}{}:
		defer func() { <-l.picking }()
	case <-ctx.Done():
		return ctx.Err()
	}
	subnets, err := l.client.Subnets(ctx)
	if err != nil {
		return err
	}
	i := slices.IndexFunc(subnets, func(s maas.Subnet) bool { return s.Is(r.Subnet) })
	if i >= 0 && l.intent.uses(subnets[i]) {
		address, err := l.client.FreeAddress(ctx, subnets[i].ID, l.intent.givesOut)
		if err != nil {
			return err
		}
		if !address.IsValid() {
			return l.fail(reasonRefused, "the subnet %s has no free address that the plan does not give to a target", r.Subnet)
		}
		r.Address = address.String()
	}
	return l.client.Link(ctx, l.machine.SystemID, nic, r)
}

func (in *intent) givesOut(address netip.Addr) bool {
	return in.linked[address] || in.addressed[address]
}

func (in *intent) uses(subnet maas.Subnet) bool {
	for _, addresses := range []map[netip.Addr]bool{in.linked, in.addressed} {
		for address := range addresses {
			if subnet.Contains(address) {
				return true
			}
		}
	}
	return false
}

// links tells whether some static link of the plan names the address.
func (in *intent) links(text string) bool {
	address, err := netip.ParseAddr(text)
	return err == nil && in.linked[address]
}
