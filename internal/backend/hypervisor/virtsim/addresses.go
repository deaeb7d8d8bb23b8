package virtsim

import (
	"context"
	"net/netip"
	"slices"

	"github.com/muster-fleet/muster/internal/backend/hypervisor"
)

// Addresses is what each source on a hypervisor says about one NIC.
type Addresses struct {
	Leases     []hypervisor.Lease
	Agent, ARP []netip.Addr
}

// SetAddresses sets what a hypervisor knows about the NIC with a MAC address.
func (s *Sim) SetAddresses(host, mac string, addresses Addresses) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.host(host).nics[mac] = addresses
}

// lease gives a NIC a lease in 198.18.0.0/15, which is reserved for tests, or renews the lease that it has.
func (h *host) lease(mac string) {
	lease := hypervisor.Lease{Expires: 1}
	if known := h.nics[mac].Leases; len(known) > 0 {
		lease = hypervisor.Lease{Address: known[0].Address, Expires: known[0].Expires + 1}
	} else {
		n := len(h.nics) + 1
		lease.Address = netip.AddrFrom4([4]byte{198, 18, byte(n >> 8), byte(n)})
	}
	h.nics[mac] = Addresses{Leases: []hypervisor.Lease{lease}}
}

func (c *conn) addresses(ctx context.Context, nic hypervisor.NIC) (known Addresses, err error) {
	err = c.call(ctx, func() error {
		known = c.host.nics[nic.MAC]
		return nil
	})
	return known, err
}

func (c *conn) Leases(ctx context.Context, nic hypervisor.NIC) ([]hypervisor.Lease, error) {
	known, err := c.addresses(ctx, nic)
	return slices.Clone(known.Leases), err
}

func (c *conn) AgentAddresses(ctx context.Context, _ string, nic hypervisor.NIC) ([]netip.Addr, error) {
	known, err := c.addresses(ctx, nic)
	return slices.Clone(known.Agent), err
}

func (c *conn) ARPAddresses(ctx context.Context, _ string, nic hypervisor.NIC) ([]netip.Addr, error) {
	known, err := c.addresses(ctx, nic)
	return slices.Clone(known.ARP), err
}
