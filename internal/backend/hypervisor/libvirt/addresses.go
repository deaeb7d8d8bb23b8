package libvirt

import (
	"context"
	"net/netip"
	"slices"
	"strings"

	virt "github.com/digitalocean/go-libvirt"
	"libvirt.org/go/libvirtxml"

	"github.com/muster-fleet/muster/internal/backend/hypervisor"
)

// agentChannel is the name of the virtio port on which QEMU's guest agent listens.
const agentChannel = "org.qemu.guest_agent.0"

func (c *conn) Leases(ctx context.Context, nic hypervisor.NIC) ([]hypervisor.Lease, error) {
	return query(ctx, c, func() (leases []hypervisor.Lease, err error) {
		networks, _, err := c.rpc.ConnectListAllNetworks(1, virt.ConnectListNetworksActive)
		if err != nil {
			return nil, ignoreRefusal(err)
		}
		for _, network := range networks {
			if nic.Network != "" && nic.Network != network.Name {
				continue
			}
			listed, _, err := c.rpc.NetworkGetDhcpLeases(network, virt.OptString{nic.MAC}, 1, 0)
			if ignoreRefusal(err) != nil {
				return nil, err
			}
			for _, lease := range listed {
				if address, err := netip.ParseAddr(lease.Ipaddr); err == nil && (nic.Network != "" || lease.Iface == nic.Bridge) {
					leases = append(leases, hypervisor.Lease{Address: address, Expires: lease.Expirytime})
				}
			}
		}
		return leases, nil
	})
}

// AgentAddresses asks one agent at a time, and counts a question until libvirt has answered it, even if ctx ends first.
// A frozen guest can block the question, and must not use up the connection's calls.
func (c *conn) AgentAddresses(ctx context.Context, domain string, nic hypervisor.NIC) ([]netip.Addr, error) {
	if connected, err := c.hasAgent(ctx, domain); !connected {
		return nil, err
	}
	if err := c.acquire(ctx, c.agents); err != nil {
		return nil, err
	}
	var addresses []netip.Addr
	if err := c.await(ctx, func() (err error) {
		defer c.agents.release()
		addresses, err = c.interfaceAddresses(context.WithoutCancel(ctx), domain, nic, virt.DomainInterfaceAddressesSrcAgent)
		return err
	}); err != nil {
		return nil, err // the abandoned goroutine may still write to addresses
	}
	return addresses, nil
}

func (c *conn) hasAgent(ctx context.Context, name string) (bool, error) {
	return query(ctx, c, func() (bool, error) {
		handle, err := c.rpc.DomainLookupByName(name)
		if err != nil {
			return false, err
		}
		_, live, err := c.domainXML(handle, 0)
		return slices.ContainsFunc(orZero(live.Devices).Channels, func(channel libvirtxml.DomainChannel) bool {
			port := orZero(orZero(channel.Target).VirtIO)
			return port.Name == agentChannel && port.State == "connected"
		}), err
	})
}

func (c *conn) ARPAddresses(ctx context.Context, domain string, nic hypervisor.NIC) ([]netip.Addr, error) {
	return c.interfaceAddresses(ctx, domain, nic, virt.DomainInterfaceAddressesSrcArp)
}

func (c *conn) interfaceAddresses(
	ctx context.Context, domain string, nic hypervisor.NIC, source virt.DomainInterfaceAddressesSource,
) ([]netip.Addr, error) {
	return query(ctx, c, func() (addresses []netip.Addr, err error) {
		handle, err := c.rpc.DomainLookupByName(domain)
		if err != nil {
			return nil, err
		}
		interfaces, err := c.rpc.DomainInterfaceAddresses(handle, uint32(source), 0)
		for _, found := range interfaces {
			if len(found.Hwaddr) == 0 || !strings.EqualFold(found.Hwaddr[0], nic.MAC) {
				continue
			}
			for _, listed := range found.Addrs {
				if address, err := netip.ParseAddr(listed.Addr); err == nil {
					addresses = append(addresses, address)
				}
			}
		}
		return addresses, ignoreRefusal(err)
	})
}
