package libvirt

import (
	"context"
	"fmt"
	"path"
	"slices"

	virt "github.com/digitalocean/go-libvirt"
	"libvirt.org/go/libvirtxml"

	"github.com/muster-fleet/muster/internal/backend/hypervisor"
)

// maxIDEDisks is how many disks QEMU's only IDE controller takes.
const maxIDEDisks = 4

func (c *conn) Support(ctx context.Context, d hypervisor.Domain) (hypervisor.Support, error) {
	if d.Loader != "" { // looking for the file may need a transient pool
		if err := c.acquire(ctx, c.scans); err != nil {
			return hypervisor.Support{}, err
		}
		defer c.scans.release()
	}
	return query(ctx, c, func() (s hypervisor.Support, err error) {
		caps, err := c.capabilities()
		if err != nil {
			return s, err
		}
		offers, err := c.domainCapabilities(caps, encodeOS(d, caps).Type.Machine)
		if err != nil {
			return hypervisor.Support{Unknown: []string{"the machine type exists"}}, ignoreRefusal(err)
		}
		s = compareCapabilities(offers, d)
		if err := c.checkBridges(&s, d.NICs); err != nil {
			return s, err
		}
		if d.Loader != "" && !slices.Contains(orZero(orZero(offers.OS).Loader).Values, d.Loader) {
			err = c.checkUnlistedLoader(&s, d)
		}
		return s, err
	})
}

// domainCapabilities returns what the hypervisor offers a domain of one machine type. "" is the default type.
func (c *conn) domainCapabilities(caps capabilities, machine string) (offers libvirtxml.DomainCaps, err error) {
	var name virt.OptString
	if machine != "" {
		name = virt.OptString{machine}
	}
	text, err := c.rpc.ConnectGetDomainCapabilities(nil, nil, name, virt.OptString{caps.domainType}, 0)
	if err != nil {
		return offers, err
	}
	if err := offers.Unmarshal(text); err != nil {
		return offers, fmt.Errorf("read the hypervisor's domain capabilities: %w", err)
	}
	return offers, nil
}

func enumValues(enums []libvirtxml.DomainCapsEnum, name string) []string {
	for _, enum := range enums {
		if enum.Name == name {
			return enum.Values
		}
	}
	return nil
}

func offersEFI(offers libvirtxml.DomainCaps) bool {
	return slices.Contains(enumValues(orZero(offers.OS).Enums, "firmware"), "efi")
}

// compareCapabilities passes whatever the capabilities say nothing about.
func compareCapabilities(offers libvirtxml.DomainCaps, d hypervisor.Domain) (s hypervisor.Support) {
	onMachine := " for the machine type " + offers.Machine
	if most := orZero(offers.VCPU).Max; most > 0 && d.CPUs > most {
		s.Impossible = append(s.Impossible, fmt.Sprintf("at most %d vCPUs%s", most, onMachine))
	}
	buses, disksOn := enumValues(orZero(orZero(offers.Devices).Disk).Enums, "bus"), map[string]int{}
	for _, disk := range d.Disks {
		disksOn[disk.Bus]++
		if disksOn[disk.Bus] == 1 && len(buses) > 0 && !slices.Contains(buses, disk.Bus) {
			s.Impossible = append(s.Impossible, "no disk bus "+disk.Bus+onMachine)
		}
	}
	if disksOn["ide"] > maxIDEDisks {
		s.Impossible = append(s.Impossible, fmt.Sprintf("at most %d disks on the bus ide", maxIDEDisks))
	}
	modes := orZero(offers.CPU).Modes
	isWanted := func(m libvirtxml.DomainCapsCPUMode) bool { return m.Name == d.CPUMode && m.Supported == "yes" }
	if d.CPUMode != "" && len(modes) > 0 && !slices.ContainsFunc(modes, isWanted) {
		without := map[string]string{"qemu": " without KVM"}[offers.Domain]
		s.Missing = append(s.Missing, "no CPU mode "+d.CPUMode+without)
	}
	if d.EFI && d.Loader == "" && !offersEFI(offers) {
		s.Missing = append(s.Missing, "no UEFI firmware"+onMachine)
	}
	if d.RNG.Backend == "/dev/hwrng" {
		s.Unknown = append(s.Unknown, "/dev/hwrng works")
	}
	return s
}

// checkBridges notes the bridges about which the list of the host's interfaces proves nothing. That list may be
// unavailable, and does not always have the bridges of Open vSwitch.
func (c *conn) checkBridges(s *hypervisor.Support, nics []hypervisor.NIC) error {
	if !slices.ContainsFunc(nics, func(nic hypervisor.NIC) bool { return nic.Bridge != "" }) {
		return nil
	}
	_, interfaces, err := c.networksAndInterfaces()
	for _, nic := range nics {
		if nic.Bridge != "" && !slices.Contains(interfaces, nic.Bridge) && (nic.OpenVSwitch || len(interfaces) == 0) {
			s.Unknown = append(s.Unknown, "the bridge "+nic.Bridge+" exists")
		}
	}
	return err
}

// checkUnlistedLoader looks for a firmware file that the capabilities do not list. They list no BIOS, and only the UEFI
// firmware that has a descriptor.
func (c *conn) checkUnlistedLoader(s *hypervisor.Support, d hypervisor.Domain) error {
	var exists bool
	readable, err := c.inDirectory(path.Dir(d.Loader), func(pool virt.StoragePool) error {
		_, err := c.rpc.StorageVolLookupByName(pool, path.Base(d.Loader))
		exists = err == nil
		if hasCode(err, virt.ErrNoStorageVol) {
			return nil
		}
		return err
	})
	switch {
	case !readable:
		s.Unknown = append(s.Unknown, "the loader "+d.Loader+" exists")
	case !exists:
		s.Missing = append(s.Missing, "no loader "+d.Loader)
	case d.EFI: // libvirt must also find a template for the UEFI variables, which qemu.conf may name
		s.Unknown = append(s.Unknown, "the loader "+d.Loader+" has a template for its UEFI variables")
	}
	return err
}
