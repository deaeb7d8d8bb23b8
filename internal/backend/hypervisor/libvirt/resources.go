package libvirt

import (
	"context"
	"fmt"

	virt "github.com/digitalocean/go-libvirt"
	"libvirt.org/go/libvirtxml"

	"github.com/muster-fleet/muster/internal/backend/hypervisor"
)

// capabilities holds the parts of a hypervisor's capabilities XML that muster uses.
type capabilities struct {
	// arch describes the host's native architecture. muster runs no guests of other architectures.
	arch libvirtxml.CapsGuestArch
	// domainType is "kvm" if the host supports KVM, and otherwise "qemu", which means software emulation.
	domainType string
	selinux    bool
}

func (c *conn) capabilities() (capabilities, error) {
	text, err := c.rpc.ConnectGetCapabilities()
	if err != nil {
		return capabilities{}, err
	}
	return decodeCapabilities(text)
}

func decodeCapabilities(text string) (capabilities, error) {
	caps := capabilities{domainType: "qemu"}
	var in libvirtxml.Caps
	if err := in.Unmarshal(text); err != nil {
		return caps, fmt.Errorf("read the hypervisor's capabilities: %w", err)
	}
	for _, guest := range in.Guests {
		if guest.OSType == "hvm" && guest.Arch.Name == orZero(in.Host.CPU).Arch {
			caps.arch = guest.Arch
		}
	}
	for _, domain := range caps.arch.Domains {
		if domain.Type == "kvm" {
			caps.domainType = domain.Type
		}
		caps.arch.Machines = append(caps.arch.Machines, domain.Machines...)
	}
	for _, model := range in.Host.SecModel {
		caps.selinux = caps.selinux || model.Name == "selinux"
	}
	return caps, nil
}

// efiMachine returns the machine type for a UEFI guest, or "" to use libvirt's default. On x86_64 the type is q35,
// because some distributions build their UEFI firmware only for q35.
func (caps capabilities) efiMachine() string {
	if caps.arch.Name == "x86_64" {
		return "q35"
	}
	return ""
}

func (c *conn) Resources(ctx context.Context, poolName string) (hypervisor.Resources, error) {
	return query(ctx, c, func() (r hypervisor.Resources, err error) {
		_, pool, err := c.pool(poolName)
		if err != nil {
			return r, err
		}
		caps, err := c.capabilities()
		if err != nil {
			return r, err
		}
		r.PoolFree = orZero(pool.Available).Value
		// Under SELinux, or on NFS with root_squash, virtlogd cannot open a log in the pool, and the domain fails to start.
		r.LogsToPool = !caps.selinux && pool.Type != "netfs"
		r.Aliases = map[string]string{}
		for _, machine := range caps.arch.Machines {
			r.Machines = append(r.Machines, machine.Name)
			if machine.Canonical != "" {
				r.Aliases[machine.Name] = machine.Canonical
			}
		}
		if r.EFI, err = c.hasEFI(caps); err != nil {
			return r, err
		}
		if r.CPUs, r.MemoryMiB, err = c.cpusAndMemory(); err != nil {
			return r, err
		}
		r.Networks, r.Interfaces, err = c.networksAndInterfaces()
		return r, err
	})
}

func (c *conn) hasEFI(caps capabilities) (bool, error) {
	offers, err := c.domainCapabilities(caps, caps.efiMachine())
	return offersEFI(offers), ignoreRefusal(err)
}

func (c *conn) cpusAndMemory() (cpus []int, memoryMiB uint, err error) {
	_, memoryKiB, _, _, _, _, _, _, err := c.rpc.NodeGetInfo()
	if err != nil {
		return nil, 0, err
	}
	online, _, _, err := c.rpc.NodeGetCPUMap(1, 0, 0)
	for cpu := range 8 * len(online) {
		if online[cpu/8]&(1<<(cpu%8)) != 0 {
			cpus = append(cpus, cpu)
		}
	}
	return cpus, uint(memoryKiB / 1024), err
}

// networksAndInterfaces lists libvirt's active networks and the host's interfaces. If libvirt refuses to give a list,
// that list is empty, because the drivers for networks and interfaces are optional.
func (c *conn) networksAndInterfaces() (networks, interfaces []string, err error) {
	active, _, err := c.rpc.ConnectListAllNetworks(1, virt.ConnectListNetworksActive)
	if ignoreRefusal(err) != nil {
		return nil, nil, err
	}
	for _, network := range active {
		networks = append(networks, network.Name)
	}
	all, _, err := c.rpc.ConnectListAllInterfaces(1, 0)
	for _, link := range all {
		interfaces = append(interfaces, link.Name)
	}
	return networks, interfaces, ignoreRefusal(err)
}

// ignoreRefusal returns nil if err translates to a *hypervisor.Refusal, and otherwise returns err.
func ignoreRefusal(err error) error {
	if hypervisor.IsRefusal(translate(err)) {
		return nil
	}
	return err
}
