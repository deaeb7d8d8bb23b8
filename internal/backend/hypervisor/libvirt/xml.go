package libvirt

import (
	"cmp"
	"encoding/xml"
	"fmt"

	"libvirt.org/go/libvirtxml"

	"github.com/muster-fleet/muster/internal/backend/hypervisor"
)

// mark is the XML element that muster adds to the metadata of each domain it creates. The XML names are stored on
// hypervisors, and must never change.
type mark struct {
	XMLName     xml.Name `xml:"https://github.com/muster-fleet/muster/vm/1 made"`
	By          string   `xml:"by,attr"`
	Fingerprint string   `xml:"minion-key,attr,omitempty"`
	HostKey     string   `xml:"host-key,attr,omitempty"`
	OldLeases   string   `xml:"old-leases,attr,omitempty"`
	Parent      string   `xml:"parent,attr,omitempty"`
}

func encodeDomain(d hypervisor.Domain, caps capabilities) (string, error) {
	out := libvirtxml.Domain{
		Type: caps.domainType, Name: d.Name, UUID: d.UUID,
		VCPU:     &libvirtxml.DomainVCPU{Value: d.CPUs, CPUSet: d.CPUSet},
		Memory:   &libvirtxml.DomainMemory{Value: d.MemoryMiB, Unit: "MiB"},
		OS:       encodeOS(d, caps),
		Features: &libvirtxml.DomainFeatureList{ACPI: &libvirtxml.DomainFeature{}, APIC: &libvirtxml.DomainFeatureAPIC{}},
		Devices:  encodeDevices(d),
	}
	if d.CPUMode != "" || caps.domainType == "kvm" { // QEMU's default CPU is too old for current distributions
		out.CPU = &libvirtxml.DomainCPU{Mode: cmp.Or(d.CPUMode, "host-model")}
	}
	if d.Mark != "" {
		text, err := xml.Marshal(mark{
			By: d.Mark, Fingerprint: d.Fingerprint, HostKey: d.HostKey, OldLeases: d.OldLeases, Parent: d.Parent,
		})
		if err != nil {
			return "", err
		}
		out.Metadata = &libvirtxml.DomainMetadata{XML: string(text)}
	}
	return out.Marshal()
}

func encodeOS(d hypervisor.Domain, caps capabilities) *libvirtxml.DomainOS {
	out := &libvirtxml.DomainOS{
		Type:        &libvirtxml.DomainOSType{Type: "hvm", Machine: d.Machine},
		BootDevices: []libvirtxml.DomainBootDevice{{Dev: "hd"}},
	}
	switch {
	case d.EFI && d.Loader == "":
		out.Firmware, out.Type.Machine = "efi", cmp.Or(d.Machine, caps.efiMachine())
		// Ask for firmware that has no Secure Boot keys enrolled. With keys, the firmware would reject every unsigned image.
		out.FirmwareInfo = &libvirtxml.DomainOSFirmwareInfo{
			Features: []libvirtxml.DomainOSFirmwareFeature{{Name: "enrolled-keys", Enabled: "no"}},
		}
	case d.EFI:
		out.Loader = &libvirtxml.DomainLoader{Path: d.Loader, Type: "pflash", Readonly: "yes"}
	case d.Loader != "":
		out.Loader = &libvirtxml.DomainLoader{Path: d.Loader, Type: "rom", Readonly: "yes"}
	}
	return out
}

func encodeDevices(d hypervisor.Domain) *libvirtxml.DomainDeviceList {
	out := &libvirtxml.DomainDeviceList{
		// Cloud images log to the serial port, and some of their boot loaders also need a video device.
		Serials: []libvirtxml.DomainSerial{{Source: &libvirtxml.DomainChardevSource{Pty: &libvirtxml.DomainChardevSourcePty{}}}},
		Videos:  []libvirtxml.DomainVideo{{Model: libvirtxml.DomainVideoModel{Type: "vga"}}},
		// If the guest runs QEMU's agent, libvirt can ask it for the guest's addresses.
		Channels: []libvirtxml.DomainChannel{{
			Source: &libvirtxml.DomainChardevSource{UNIX: &libvirtxml.DomainChardevSourceUNIX{Mode: "bind"}},
			Target: &libvirtxml.DomainChannelTarget{VirtIO: &libvirtxml.DomainChannelTargetVirtIO{Name: agentChannel}},
		}},
	}
	if d.ConsoleLog != "" {
		out.Serials[0].Log = &libvirtxml.DomainChardevLog{File: d.ConsoleLog, Append: "off"}
	}
	disksByPrefix := map[string]rune{}
	for _, disk := range d.Disks {
		prefix := devicePrefixes[disk.Bus]
		out.Disks = append(out.Disks, encodeDisk(disk, prefix+string('a'+disksByPrefix[prefix])))
		disksByPrefix[prefix]++
		if disk.Bus == "scsi" {
			out.Controllers = []libvirtxml.DomainController{{Type: "scsi", Model: "virtio-scsi"}}
		}
	}
	for _, nic := range d.NICs {
		out.Interfaces = append(out.Interfaces, encodeNIC(nic))
	}
	if d.RNG.Backend != "" {
		out.RNGs = []libvirtxml.DomainRNG{{
			Model:   "virtio",
			Backend: &libvirtxml.DomainRNGBackend{Random: &libvirtxml.DomainRNGBackendRandom{Device: d.RNG.Backend}},
		}}
		if d.RNG.Bytes != 0 {
			out.RNGs[0].Rate = &libvirtxml.DomainRNGRate{Bytes: d.RNG.Bytes, Period: d.RNG.PeriodMS}
		}
	}
	if d.VNC {
		out.Graphics = []libvirtxml.DomainGraphic{{VNC: &libvirtxml.DomainGraphicVNC{AutoPort: "yes", Listen: "127.0.0.1"}}}
	}
	return out
}

var devicePrefixes = map[string]string{"virtio": "vd", "scsi": "sd", "sata": "sd", "ide": "hd"}

// encodeDisk returns a disk's XML, which refers to the disk by its path. If the XML named a pool and a volume instead,
// libvirt would leave the disk's backing file out of the guest's AppArmor profile.
func encodeDisk(disk hypervisor.Disk, device string) libvirtxml.DomainDisk {
	out := libvirtxml.DomainDisk{
		Device: "disk",
		Driver: &libvirtxml.DomainDiskDriver{Name: "qemu", Type: string(disk.Format)},
		Source: &libvirtxml.DomainDiskSource{File: &libvirtxml.DomainDiskSourceFile{File: disk.Path}},
		Target: &libvirtxml.DomainDiskTarget{Dev: device, Bus: disk.Bus},
	}
	if disk.ReadOnly {
		out.ReadOnly = &libvirtxml.DomainDiskReadOnly{}
	}
	if disk.Backing != "" {
		out.BackingStore = &libvirtxml.DomainDiskBackingStore{
			Format: &libvirtxml.DomainDiskFormat{Type: string(disk.BackingFormat)},
			Source: &libvirtxml.DomainDiskSource{File: &libvirtxml.DomainDiskSourceFile{File: disk.Backing}},
		}
	}
	return out
}

func encodeNIC(nic hypervisor.NIC) libvirtxml.DomainInterface {
	out := libvirtxml.DomainInterface{
		Source: &libvirtxml.DomainInterfaceSource{},
		MAC:    &libvirtxml.DomainInterfaceMAC{Address: nic.MAC},
		Model:  &libvirtxml.DomainInterfaceModel{Type: nic.Model},
	}
	if nic.Bridge != "" {
		out.Source.Bridge = &libvirtxml.DomainInterfaceSourceBridge{Bridge: nic.Bridge}
	} else {
		out.Source.Network = &libvirtxml.DomainInterfaceSourceNetwork{Network: nic.Network}
	}
	if nic.OpenVSwitch {
		out.VirtualPort = &libvirtxml.DomainInterfaceVirtualPort{Params: &libvirtxml.DomainInterfaceVirtualPortParams{
			OpenVSwitch: &libvirtxml.DomainInterfaceVirtualPortParamsOpenVSwitch{},
		}}
	}
	return out
}

// decodeDomain parses the XML of a domain, which another tool may have created. It ignores the settings that
// hypervisor.Domain has no field for.
func decodeDomain(text string) (hypervisor.Domain, error) {
	var in libvirtxml.Domain
	if err := in.Unmarshal(text); err != nil {
		return hypervisor.Domain{}, fmt.Errorf("read the domain's XML: %w", err)
	}
	var marked struct {
		Metadata struct{ Mark mark } `xml:"metadata"`
	}
	if err := xml.Unmarshal([]byte(text), &marked); err != nil {
		return hypervisor.Domain{}, fmt.Errorf("read the domain's metadata: %w", err)
	}
	boot, made := orZero(in.OS), marked.Metadata.Mark
	d := hypervisor.Domain{
		Name: in.Name, UUID: in.UUID, Mark: made.By, Fingerprint: made.Fingerprint, Parent: made.Parent,
		HostKey: made.HostKey, OldLeases: made.OldLeases,
		CPUs:   cmp.Or(orZero(in.VCPU).Current, orZero(in.VCPU).Value),
		CPUSet: orZero(in.VCPU).CPUSet, CPUMode: orZero(in.CPU).Mode,
		MemoryMiB: orZero(in.Memory).Value / 1024, // libvirt reports memory in KiB
		Machine:   orZero(boot.Type).Machine, Loader: orZero(boot.Loader).Path,
		EFI: boot.Firmware == "efi" || orZero(boot.Loader).Type == "pflash",
	}
	decodeDevices(orZero(in.Devices), &d)
	return d, nil
}

func decodeDevices(in libvirtxml.DomainDeviceList, d *hypervisor.Domain) {
	for _, disk := range in.Disks {
		source, backing := orZero(disk.Source), orZero(disk.BackingStore)
		d.Disks = append(d.Disks, hypervisor.Disk{
			Path:   cmp.Or(orZero(source.File).File, orZero(source.Volume).Volume),
			Format: hypervisor.Format(orZero(disk.Driver).Type), Bus: orZero(disk.Target).Bus, ReadOnly: disk.ReadOnly != nil,
			Backing: orZero(orZero(backing.Source).File).File, BackingFormat: hypervisor.Format(orZero(backing.Format).Type),
		})
	}
	for _, nic := range in.Interfaces {
		source := orZero(nic.Source)
		d.NICs = append(d.NICs, hypervisor.NIC{
			Bridge: orZero(source.Bridge).Bridge, Network: orZero(source.Network).Network,
			Model: orZero(nic.Model).Type, MAC: orZero(nic.MAC).Address,
			OpenVSwitch: orZero(orZero(nic.VirtualPort).Params).OpenVSwitch != nil,
		})
	}
	for _, rng := range in.RNGs {
		rate := orZero(rng.Rate)
		d.RNG = hypervisor.RNG{Backend: orZero(orZero(rng.Backend).Random).Device, Bytes: rate.Bytes, PeriodMS: rate.Period}
	}
	for _, screen := range in.Graphics {
		d.VNC = d.VNC || screen.VNC != nil
	}
	if len(in.Serials) > 0 {
		d.ConsoleLog = orZero(in.Serials[0].Log).File
	}
}

// orZero returns *p, or the zero value if p is nil. It lets a missing XML element be read as an empty element.
func orZero[T any](p *T) (v T) {
	if p != nil {
		v = *p
	}
	return v
}
