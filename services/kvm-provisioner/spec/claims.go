package spec

import (
	"encoding/json"
	"maps"
	"net"
	"slices"
	"strings"

	"github.com/muster-fleet/muster/internal/text/yamldoc"
	"github.com/muster-fleet/muster/pkg/action"
)

// Claims says that a VM which is removed gives up its addresses.
func (*AbsentParams) Claims() action.Claims { return action.Claims{Release: true} }

// Claims returns the VM's MAC addresses, and the static IP addresses in its cloud-init data. It cannot see into a
// reference, such as {file: PATH}, until the worker has resolved the reference.
func (p *PresentParams) Claims() action.Claims {
	claims := action.Claims{TargetAddress: true}
	for _, nic := range p.NICs {
		claims.AddMAC("nics", nic.MAC, nic.localNetwork())
	}
	if c := p.CloudInit; c != nil {
		for _, static := range slices.Concat(staticAddresses(c.NetworkConfig), staticAddresses(c.NetworkData)) {
			claims.AddIP("cloud_init", static.ip, p.localNetworkOf(static.mac))
		}
	}
	return claims
}

// localNetwork names the NIC's network if that may exist only inside the hypervisor. libvirt's networks are often isolated
// or behind NAT, and their bridges are named virbr0 and so on. For any other bridge it returns "".
func (n NIC) localNetwork() string {
	if strings.HasPrefix(n.Bridge, "virbr") {
		return n.Bridge
	}
	return n.Network
}

// localNetworkOf returns localNetwork for the NIC with a MAC address. If no NIC has that address, the NIC could be any of
// them, and the result names all of the VM's local networks.
func (p *PresentParams) localNetworkOf(mac string) string {
	if p.NICs == nil {
		return "default"
	}
	var networks []string
	for _, nic := range p.NICs {
		if sameMAC(nic.MAC, mac) {
			return nic.localNetwork()
		}
		if network := nic.localNetwork(); network != "" {
			networks = append(networks, network)
		}
	}
	slices.Sort(networks)
	return strings.Join(slices.Compact(networks), ",")
}

func sameMAC(a, b string) bool {
	first, err := net.ParseMAC(a)
	second, _ := net.ParseMAC(b)
	return err == nil && slices.Equal(first, second)
}

// staticAddress is an IP address, with the MAC address of its interface if the data gives one.
type staticAddress struct{ ip, mac string }

// networkSettings has the keys that hold static addresses, in the three formats that cloud-init reads.
type networkSettings struct {
	// Network may wrap version 1 or 2.
	Network *networkSettings
	// Config is version 1.
	Config []struct {
		Name    string
		MAC     string `json:"mac_address"`
		Subnets []struct{ Address string }
	}
	// These are version 2.
	Ethernets, Bonds, Bridges, VLANs map[string]netplanDevice
	// Links and Networks are OpenStack's format.
	Links []struct {
		ID  string
		MAC string `json:"ethernet_mac_address"`
	}
	Networks []struct {
		Link    string
		Address string `json:"ip_address"`
	}
}

type netplanDevice struct {
	Match struct{ MACAddress string }
	// Addresses holds texts, or maps from an address to its options.
	Addresses []any
}

// staticAddresses returns the addresses in a network_config or network_data, given as a map or as text. It skips the
// loopback interface, on which several hosts may share an address on purpose.
func staticAddresses(value any) (found []staticAddress) {
	if text, isText := value.(string); isText {
		value = nil
		if root, problem := yamldoc.Read([]byte(text)); problem == nil && root != nil {
			_ = root.Decode(&value) // cloud-init reports data that it cannot read
		}
	}
	var s networkSettings
	if data, err := json.Marshal(value); err == nil {
		_ = json.Unmarshal(data, &s) // a key of another type is skipped, and the rest is read
	}
	if s.Network != nil {
		s = *s.Network
	}
	for _, device := range s.Config {
		for _, subnet := range device.Subnets {
			if device.Name != "lo" {
				found = append(found, staticAddress{subnet.Address, device.MAC})
			}
		}
	}
	for _, devices := range []map[string]netplanDevice{s.Ethernets, s.Bonds, s.Bridges, s.VLANs} {
		for _, name := range slices.Sorted(maps.Keys(devices)) {
			if name != "lo" {
				found = append(found, devices[name].staticAddresses()...)
			}
		}
	}
	macs := map[string]string{}
	for _, link := range s.Links {
		macs[link.ID] = link.MAC
	}
	for _, network := range s.Networks {
		found = append(found, staticAddress{network.Address, macs[network.Link]})
	}
	return found
}

func (d netplanDevice) staticAddresses() (found []staticAddress) {
	for _, address := range d.Addresses {
		switch address := address.(type) {
		case string:
			found = append(found, staticAddress{address, d.Match.MACAddress})
		case map[string]any:
			for _, ip := range slices.Sorted(maps.Keys(address)) {
				found = append(found, staticAddress{ip, d.Match.MACAddress})
			}
		}
	}
	return found
}
