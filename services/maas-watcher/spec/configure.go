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

// Configure sets the network links and the storage layout of a Ready machine, for its next installation.
var Configure = action.Spec[ConfigureParams]{
	Name: "maas.configure", Service: service, Effect: action.Changes, Timeout: 5 * time.Minute, Barrier: protectsAddresses,
	Outputs: outputs,
}

// ConfigureParams are the parameters of maas.configure. They use the keys of salt-formula-maas.
type ConfigureParams struct {
	// Interface is salt-formula-maas's older form for a single static address. It applies to the boot interface unless
	// its `mac` is set.
	Interface Interface `json:"interface"`
	// Interfaces describes network interfaces, each under a label of your choice. They are configured in the order of
	// their labels. Network cards that are not listed stay unchanged.
	Interfaces map[string]Interface `json:"interfaces"`
	DiskLayout DiskLayout           `json:"disk_layout"`
}

// Interface describes a physical network interface and its single link.
type Interface struct {
	MAC string `json:"mac"`
	// Type can only be eth.
	Type string `json:"type"`
	// Name renames the interface.
	Name string `json:"name"`
	// Mode is auto (the default), dhcp, static or link_up. unconfigured is an alias for link_up.
	Mode string `json:"mode"`
	IP   string `json:"ip"`
	// Subnet is the name or the CIDR of a subnet in MAAS. The default is the interface's current subnet.
	Subnet string `json:"subnet"`
	// Gateway makes this link the default route. It must equal the subnet's gateway in MAAS.
	Gateway string `json:"gateway"`
	// VLAN is the ID in MAAS's database, not the 802.1Q tag. It is not used if Subnet is set.
	VLAN int      `json:"vlan"`
	Tags []string `json:"tags"`
}

// DiskLayout is a storage layout. MAAS uses its defaults for keys that are not set.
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
	// Disk is salt-formula-maas's key for a custom layout. It is not supported, and setting it is an error.
	Disk any `json:"disk"`
}

// DiskSize is an action.Size in which a number without a unit means GiB, as in salt-formula-maas.
type DiskSize action.Size

// UnmarshalText implements encoding.TextUnmarshaler.
func (s *DiskSize) UnmarshalText(text []byte) error {
	size := string(text)
	if _, err := strconv.ParseFloat(size, 64); err == nil {
		size += "GiB"
	}
	err := (*action.Size)(s).UnmarshalText([]byte(size))
	if err != nil || *s == 0 {
		return fmt.Errorf("%.40q is not a size such as 20 or 20G, which both mean 20 GiB", text)
	}
	return nil
}

// MarshalText implements encoding.TextMarshaler.
func (s DiskSize) MarshalText() ([]byte, error) { return action.Size(s).MarshalText() }

// Validate checks the parameters. It moves Interface into Interfaces, and rewrites the values in MAAS's spelling.
func (p *ConfigureParams) Validate() error {
	key := "interfaces"
	switch old := p.Interface; {
	case old.IP != "" && len(p.Interfaces) > 0:
		return action.BadKey("interface", "is the older form of interfaces, and cannot be combined with it; keep one of them")
	case old.IP != "":
		old.Mode = ModeStatic
		key, p.Interfaces = "interface", map[string]Interface{"interface": old}
	case old.setsMoreThanMAC():
		return action.BadKey("interface", "sets nothing without an ip; for a mode other than static, use interfaces")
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

func (p *ConfigureParams) validateInterfaces(olderForm bool) error {
	usedBy := map[string]string{} // maps each MAC address, name and IP address to the interface that uses it
	hasGateway := map[bool]bool{} // true is IPv6, false is IPv4
	for _, label := range slices.Backward(slices.Sorted(maps.Keys(p.Interfaces))) {
		nic := p.Interfaces[label]
		err := nic.validate()
		switch {
		case err != nil && olderForm:
			return err
		case err != nil:
			return fmt.Errorf("%s: %w", label, err)
		case nic.MAC == "" && !olderForm:
			return fmt.Errorf("%s: mac is needed to find the interface", label)
		}
		for _, value := range []string{nic.MAC, nic.Name, nic.IP} {
			if other, twice := usedBy[value]; twice && value != "" {
				return fmt.Errorf("%s and %s both have %s; each interface needs its own mac, name and ip", label, other, value)
			}
			usedBy[value] = label
		}
		// A machine has one default route for each address family. If several interfaces set a gateway, the interface whose
		// label sorts last wins, as in salt-formula-maas. This loop runs backwards so that it meets that interface first.
		if v6 := strings.Contains(nic.Gateway, ":"); hasGateway[v6] {
			nic.Gateway = ""
		} else {
			hasGateway[v6] = nic.Gateway != ""
		}
		p.Interfaces[label] = nic
	}
	return nil
}

func (i *Interface) validate() (err error) {
	i.Mode = cmp.Or(strings.ToLower(i.Mode), ModeAuto)
	if i.Mode == "unconfigured" {
		i.Mode = ModeLinkUp
	}
	switch {
	case !slices.Contains([]string{"", "eth", Physical}, strings.ToLower(i.Type)):
		return fmt.Errorf("type is %.40q, but only physical interfaces (eth) can be configured; "+
			"create bonds, bridges and VLAN interfaces in MAAS", i.Type)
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
	d.Type = strings.ToLower(d.Type)
	d.RootDevice, d.PhysicalDevice = cmp.Or(d.RootDevice, d.PhysicalDevice), ""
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
