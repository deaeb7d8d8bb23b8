package spec

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/muster-fleet/muster/pkg/action"
)

// Configure sets the links and the storage layout with which a Ready machine will be installed.
var Configure = action.Spec[ConfigureParams]{
	Name: "maas.configure", Service: service, Effect: action.Changes, Timeout: 5 * time.Minute, Barrier: protectsAddresses,
}

// ConfigureParams are the parameters of maas.configure, as salt-formula-maas has them.
type ConfigureParams struct {
	// Interface is the formula's older form: a static address, on the boot interface unless MAC is set.
	Interface Interface `json:"interface"`
	// Interfaces are applied in the order of their labels. Any that is not listed is left as it is.
	Interfaces map[string]Interface `json:"interfaces"`
	DiskLayout DiskLayout           `json:"disk_layout"`
}

// Interface is a physical network interface and its one link.
type Interface struct {
	MAC string `json:"mac"`
	// Type can only be eth.
	Type string `json:"type"`
	// Name renames the interface.
	Name string `json:"name"`
	// Mode is auto (the default), dhcp, static, or link_up, for which unconfigured is another word.
	Mode string `json:"mode"`
	IP   string `json:"ip"`
	// Subnet is the name or the CIDR of one of MAAS's. The default is the one that the interface is on.
	Subnet string `json:"subnet"`
	// Gateway, which must be the subnet's, makes this link the default route.
	Gateway string `json:"gateway"`
	// VLAN is MAAS's id of a VLAN, and not its tag. A Subnet brings its own.
	VLAN int      `json:"vlan"`
	Tags []string `json:"tags"`
}

// DiskLayout is a storage layout. MAAS chooses what is not set.
type DiskLayout struct {
	// Type is flat or lvm.
	Type       string   `json:"type"`
	RootSize   DiskSize `json:"root_size"`
	RootDevice string   `json:"root_device"`
	// PhysicalDevice is another name for RootDevice.
	PhysicalDevice string   `json:"physical_device"`
	VolumeGroup    string   `json:"volume_group"`
	VolumeName     string   `json:"volume_name"`
	VolumeSize     DiskSize `json:"volume_size"`
	BootableDevice string   `json:"bootable_device"`
	// Disk, the formula's custom layout, is read only to be refused with a reason.
	Disk any `json:"disk"`
}

// DiskSize is a Size for which a bare number means GiB, as it does to salt-formula-maas.
type DiskSize action.Size

// UnmarshalText implements encoding.TextUnmarshaler.
func (s *DiskSize) UnmarshalText(text []byte) error {
	size := string(text)
	if _, err := strconv.ParseFloat(size, 64); err == nil {
		size += "GiB"
	}
	if (*action.Size)(s).UnmarshalText([]byte(size)) != nil || *s == 0 {
		return fmt.Errorf("%.40q is not a size such as 20 or 20G, which are both action.GiB", text)
	}
	return nil
}

// MarshalText implements encoding.TextMarshaler.
func (s DiskSize) MarshalText() ([]byte, error) { return action.Size(s).MarshalText() }

// Validate checks the parameters. It leaves every interface in Interfaces, and all as MAAS spells it.
func (p *ConfigureParams) Validate() error {
	key := "interfaces"
	switch old := p.Interface; {
	case old.IP != "" && len(p.Interfaces) > 0:
		return action.BadKey("interface", "is the older form of interfaces; keep one of them")
	case old.IP != "":
		old.Mode = ModeStatic
		key, p.Interfaces = "interface", map[string]Interface{"interface": old}
	case old.setsMoreThanMAC():
		return action.BadKey("interface", "sets nothing without an ip; for any other mode than static, use interfaces")
	}
	p.Interface = Interface{}
	if err := p.validateInterfaces(key == "interface"); err != nil {
		return action.BadKey(key, "%v", err)
	}
	if err := p.DiskLayout.validate(); err != nil {
		return action.BadKey("disk_layout", "%v", err)
	}
	return nil
}

func (i Interface) setsMoreThanMAC() bool {
	return i.Type+i.Name+i.Mode+i.IP+i.Subnet+i.Gateway != "" || i.VLAN != 0 || len(i.Tags) > 0
}

func (p *ConfigureParams) validateInterfaces(older bool) error {
	taken, routed := map[string]string{}, map[bool]bool{}
	for _, label := range slices.Backward(slices.Sorted(maps.Keys(p.Interfaces))) {
		nic := p.Interfaces[label]
		switch err := nic.validate(); {
		case err != nil && older:
			return err
		case err != nil:
			return fmt.Errorf("%s: %w", label, err)
		case nic.MAC == "" && !older:
			return fmt.Errorf("%s: mac is needed to find the interface", label)
		}
		for _, own := range []string{nic.MAC, nic.Name, nic.IP} {
			if other, twice := taken[own]; twice && own != "" {
				return fmt.Errorf("%s and %s both have %s", label, other, own)
			}
			taken[own] = label
		}
		// A machine has one default route in each address family. As with the formula, the last label's wins.
		if v6 := strings.Contains(nic.Gateway, ":"); routed[v6] {
			nic.Gateway = ""
		} else {
			routed[v6] = nic.Gateway != ""
		}
		p.Interfaces[label] = nic
	}
	return nil
}

func (i *Interface) validate() (err error) {
	if i.Mode = cmp.Or(strings.ToLower(i.Mode), ModeAuto); i.Mode == "unconfigured" {
		i.Mode = ModeLinkUp
	}
	switch {
	case !slices.Contains([]string{"", "eth", Physical}, strings.ToLower(i.Type)):
		return fmt.Errorf("type is %.40q, but only physical interfaces (eth) are configured; make others in MAAS", i.Type)
	case !slices.Contains([]string{ModeAuto, ModeDHCP, ModeStatic, ModeLinkUp}, i.Mode):
		return fmt.Errorf("mode is %.40q, and must be auto, dhcp, static, link_up or unconfigured", i.Mode)
	case i.IP != "" && i.Mode != ModeStatic:
		return errors.New("ip needs mode: static")
	case i.Gateway != "" && i.Mode != ModeStatic && i.Mode != ModeAuto:
		return errors.New("gateway needs mode: static or auto")
	}
	for _, address := range []*string{&i.IP, &i.Gateway} {
		if parsed, err := netip.ParseAddr(*address); err == nil {
			*address = parsed.String()
		} else if *address != "" {
			return fmt.Errorf("%.50q is not an IP address such as 192.0.2.7", *address)
		}
	}
	i.Tags = strings.FieldsFunc(strings.Join(i.Tags, ","), func(r rune) bool { return r == ',' || unicode.IsSpace(r) })
	if i.MAC != "" {
		i.MAC, err = parseMAC(i.MAC)
	}
	return err
}

func (d *DiskLayout) validate() error {
	if d.RootDevice != "" && d.PhysicalDevice != "" {
		return errors.New("physical_device and root_device are the same setting; keep one")
	}
	d.Type, d.RootDevice, d.PhysicalDevice = strings.ToLower(d.Type), d.RootDevice+d.PhysicalDevice, ""
	switch {
	case d.Type == "custom" || d.Disk != nil:
		return errors.New("custom layouts (partitions, RAID, further volumes) are not supported; " +
			"use type flat or lvm, or set the layout in MAAS")
	case d.Type != "" && d.Type != LayoutFlat && d.Type != LayoutLVM:
		return fmt.Errorf("type is %.40q, and must be flat or lvm", d.Type)
	case d.Type != LayoutLVM && (d.VolumeGroup != "" || d.VolumeName != "" || d.VolumeSize != 0):
		return errors.New("volume_group, volume_name and volume_size need type: lvm")
	case d.Type == "" && (d.RootSize != 0 || d.RootDevice != ""):
		return errors.New("root_size and root_device need a type: flat or lvm")
	case d.RootSize != 0 && d.VolumeSize != 0 && d.VolumeSize/Alignment >= d.RootSize/Alignment:
		return errors.New("volume_size must be at least 4MiB less than root_size, the partition that holds the volume; " +
			"leave it out to fill the partition")
	}
	return nil
}
