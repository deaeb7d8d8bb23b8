package libvirt

import (
	"cmp"
	"context"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"

	virt "github.com/digitalocean/go-libvirt"
	"libvirt.org/go/libvirtxml"

	"github.com/muster-fleet/muster/internal/backend/hypervisor"
)

// Resize defines the domain again. libvirt's own setters would take four calls, and a worker that died between two of them
// would leave a VM that seems to have the new memory, and boots with the old.
func (c *conn) Resize(ctx context.Context, name string, size hypervisor.Size) error {
	return c.withDomain(ctx, name, func(handle virt.Domain) error {
		// Without the flag Secure, the XML would lack a screen's password.
		text, stored, err := c.domainXML(handle, virt.DomainXMLInactive|virt.DomainXMLSecure)
		if err != nil {
			return err
		}
		if text, err = replaceElements(text, sizeElements(stored, size)); err != nil {
			return err
		}
		_, err = c.rpc.DomainDefineXML(text)
		return err
	})
}

// sizeElements returns the elements of a domain's XML that must change for it to have a size, by name.
func sizeElements(d libvirtxml.Domain, size hypervisor.Size) map[string]any {
	elements := map[string]any{}
	if memory, kib := orZero(d.Memory), size.MemoryMiB*1024; memory.Value/1024 != size.MemoryMiB {
		memory.Value = kib
		elements["memory"], elements["currentMemory"] = memory, libvirtxml.DomainCurrentMemory{Value: kib, Unit: "KiB"}
	}
	if vcpu := orZero(d.VCPU); cmp.Or(vcpu.Current, vcpu.Value) != size.CPUs {
		elements["vcpu"] = withCPUs(vcpu, size.CPUs)
	}
	return elements
}

// withCPUs keeps any room that the domain has for hot-plugged vCPUs.
func withCPUs(vcpu libvirtxml.DomainVCPU, cpus uint) libvirtxml.DomainVCPU {
	if vcpu.Current != 0 && cpus < vcpu.Value {
		vcpu.Current = cpus
	} else {
		vcpu.Current, vcpu.Value = 0, cpus
	}
	return vcpu
}

// replaceElements replaces children of a document's root, and keeps every other byte. Decoding and encoding the whole
// document would drop whatever libvirtxml does not know.
func replaceElements(text string, elements map[string]any) (string, error) {
	var out strings.Builder
	decoder, copied, inRoot := xml.NewDecoder(strings.NewReader(text)), int64(0), false
	for {
		offset := decoder.InputOffset()
		token, err := decoder.Token()
		if errors.Is(err, io.EOF) {
			return out.String() + text[copied:], nil
		}
		start, isElement := token.(xml.StartElement)
		if isElement && inRoot {
			err = decoder.Skip()
		}
		if element := elements[start.Name.Local]; err == nil && element != nil && start.Name.Space == "" {
			out.WriteString(text[copied:offset])
			copied = decoder.InputOffset()
			err = xml.NewEncoder(&out).EncodeElement(element, xml.StartElement{Name: start.Name})
		}
		if err != nil {
			return "", fmt.Errorf("edit the domain's XML: %w", err)
		}
		inRoot = inRoot || isElement
	}
}

func (c *conn) ResizeObstacles(ctx context.Context, name string, size hypervisor.Size) (hypervisor.Obstacles, error) {
	return query(ctx, c, func() (o hypervisor.Obstacles, err error) {
		handle, err := c.rpc.DomainLookupByName(name)
		if err != nil {
			return o, err
		}
		_, stored, err := c.domainXML(handle, virt.DomainXMLInactive)
		if err != nil {
			return o, err
		}
		o.Any = obstaclesIn(stored, size)
		persistent, err := c.rpc.DomainIsPersistent(handle)
		if err != nil {
			return o, err
		}
		if persistent == 0 {
			o.Any = append(o.Any, "no stored definition, so a shutdown would remove it")
		}
		saved, err := c.rpc.DomainHasManagedSaveImage(handle, 0)
		if err != nil {
			return o, err
		}
		if saved != 0 {
			o.Any = append(o.Any, "a saved state, with which it would resume")
		}
		snapshots, err := c.rpc.DomainSnapshotNum(handle, 0)
		if snapshots > 0 {
			o.Disks = append(o.Disks, "a snapshot")
		}
		return o, err
	})
}

// obstaclesIn lists the settings that would have to change together with the size. muster sets none of them itself.
func obstaclesIn(d libvirtxml.Domain, size hypervisor.Size) (found []string) {
	addIf := func(has bool, what string) {
		if has {
			found = append(found, what)
		}
	}
	changes, cpu := sizeElements(d, size), orZero(d.CPU)
	otherCPUs, otherMemory := changes["vcpu"] != nil, changes["memory"] != nil
	most := withCPUs(orZero(d.VCPU), size.CPUs).Value
	addIf(otherCPUs && most != orZero(d.VCPU).Value && cpu.Topology != nil, "a CPU topology")
	addIf(otherCPUs && d.VCPUs != nil, "settings for single vCPUs")
	for _, pin := range orZero(d.CPUTune).VCPUPin {
		addIf(pin.VCPU >= most, "a pin for vCPU "+strconv.Itoa(int(pin.VCPU)))
	}
	addIf((otherCPUs || otherMemory) && cpu.Numa != nil, "NUMA cells")
	addIf(otherMemory && len(orZero(d.Devices).Memorydevs) > 0, "memory devices")
	limit := orZero(orZero(d.MemoryTune).HardLimit).Value
	addIf(otherMemory && limit != 0 && limit <= uint64(size.MemoryMiB)*1024, "a hard limit below the new memory")
	addIf(d.OnPoweroff == "restart", "on_poweroff set to restart, so it would never stop")
	return found
}
