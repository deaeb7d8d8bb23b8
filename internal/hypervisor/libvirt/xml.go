package libvirt

import (
	"encoding/xml"
	"fmt"

	"libvirt.org/go/libvirtxml"

	"github.com/muster-fleet/muster/internal/hypervisor"
)

// mark is muster's element in a domain's metadata. Its namespace is stored on hypervisors, and must never change.
type mark struct {
	XMLName xml.Name `xml:"https://github.com/muster-fleet/muster/vm/1 made"`
	By      string   `xml:"by,attr"`
}

// encodeDomain writes a domain for a hypervisor that has these capabilities.
func encodeDomain(d hypervisor.Domain, capabilities string) (string, error) {
	out := libvirtxml.Domain{
		Type: "qemu", Name: d.Name, UUID: d.UUID,
		VCPU:   &libvirtxml.DomainVCPU{Value: d.CPUs},
		Memory: &libvirtxml.DomainMemory{Value: d.MemoryMiB, Unit: "MiB"},
		OS: &libvirtxml.DomainOS{
			Type:        &libvirtxml.DomainOSType{Type: "hvm"},
			BootDevices: []libvirtxml.DomainBootDevice{{Dev: "hd"}},
		},
		Features: &libvirtxml.DomainFeatureList{ACPI: &libvirtxml.DomainFeature{}, APIC: &libvirtxml.DomainFeatureAPIC{}},
		Devices: &libvirtxml.DomainDeviceList{
			// Cloud images log to the serial port, and the boot loaders of some need a screen as well.
			Serials: []libvirtxml.DomainSerial{{
				Source: &libvirtxml.DomainChardevSource{Pty: &libvirtxml.DomainChardevSourcePty{}},
			}},
			Videos: []libvirtxml.DomainVideo{{Model: libvirtxml.DomainVideoModel{Type: "vga"}}},
		},
	}
	var caps libvirtxml.Caps
	if err := caps.Unmarshal(capabilities); err != nil {
		return "", fmt.Errorf("read the hypervisor's capabilities: %w", err)
	}
	if hasKVM(caps) {
		// QEMU's default CPU is too old for current distributions.
		out.Type, out.CPU = "kvm", &libvirtxml.DomainCPU{Mode: "host-model"}
	}
	if d.Mark != "" {
		text, err := xml.Marshal(mark{By: d.Mark})
		if err != nil {
			return "", err
		}
		out.Metadata = &libvirtxml.DomainMetadata{XML: string(text)}
	}
	for i, disk := range d.Disks {
		out.Devices.Disks = append(out.Devices.Disks, encodeDisk(disk, "vd"+string(rune('a'+i))))
	}
	for _, nic := range d.NICs {
		out.Devices.Interfaces = append(out.Devices.Interfaces, encodeNIC(nic))
	}
	return out.Marshal()
}

func hasKVM(caps libvirtxml.Caps) bool {
	for _, guest := range caps.Guests {
		for _, domain := range guest.Arch.Domains {
			if domain.Type == "kvm" && caps.Host.CPU != nil && guest.Arch.Name == caps.Host.CPU.Arch {
				return true
			}
		}
	}
	return false
}

// encodeDisk names the disk by its path, since AppArmor's profile misses the backing file of one named by its pool.
func encodeDisk(disk hypervisor.Disk, device string) libvirtxml.DomainDisk {
	out := libvirtxml.DomainDisk{
		Device: "disk",
		Driver: &libvirtxml.DomainDiskDriver{Name: "qemu", Type: string(disk.Format)},
		Source: &libvirtxml.DomainDiskSource{File: &libvirtxml.DomainDiskSourceFile{File: disk.Path}},
		Target: &libvirtxml.DomainDiskTarget{Dev: device, Bus: "virtio"},
	}
	if disk.ReadOnly {
		out.ReadOnly = &libvirtxml.DomainDiskReadOnly{}
	}
	return out
}

func encodeNIC(nic hypervisor.NIC) libvirtxml.DomainInterface {
	source := &libvirtxml.DomainInterfaceSource{}
	if nic.Bridge != "" {
		source.Bridge = &libvirtxml.DomainInterfaceSourceBridge{Bridge: nic.Bridge}
	} else {
		source.Network = &libvirtxml.DomainInterfaceSourceNetwork{Network: nic.Network}
	}
	return libvirtxml.DomainInterface{
		Source: source,
		MAC:    &libvirtxml.DomainInterfaceMAC{Address: nic.MAC},
		Model:  &libvirtxml.DomainInterfaceModel{Type: nic.Model},
	}
}

// decodeDomain reads any domain, whoever made it. What hypervisor.Domain cannot express is left empty.
func decodeDomain(text string) (hypervisor.Domain, error) {
	var in libvirtxml.Domain
	if err := in.Unmarshal(text); err != nil {
		return hypervisor.Domain{}, fmt.Errorf("read the domain's XML: %w", err)
	}
	d := hypervisor.Domain{
		Name: in.Name, UUID: in.UUID, CPUs: value(in.VCPU).Value,
		MemoryMiB: value(in.Memory).Value / 1024, // libvirt answers in KiB
	}
	var marked struct {
		Metadata struct{ Mark mark } `xml:"metadata"`
	}
	if err := xml.Unmarshal([]byte(text), &marked); err != nil {
		return hypervisor.Domain{}, fmt.Errorf("read the domain's metadata: %w", err)
	}
	d.Mark = marked.Metadata.Mark.By
	for _, disk := range value(in.Devices).Disks {
		d.Disks = append(d.Disks, hypervisor.Disk{
			Path:     value(value(disk.Source).File).File,
			Format:   hypervisor.Format(value(disk.Driver).Type),
			ReadOnly: disk.ReadOnly != nil,
		})
	}
	for _, nic := range value(in.Devices).Interfaces {
		source := value(nic.Source)
		d.NICs = append(d.NICs, hypervisor.NIC{
			Bridge: value(source.Bridge).Bridge, Network: value(source.Network).Network,
			Model: value(nic.Model).Type, MAC: value(nic.MAC).Address,
		})
	}
	return d, nil
}

// value reads an optional XML element as an empty one.
func value[T any](p *T) (v T) {
	if p != nil {
		v = *p
	}
	return v
}
