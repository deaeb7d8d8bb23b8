package spec

import (
	"slices"
	"strings"

	"github.com/muster-fleet/muster/internal/text/suggest"
)

// nicModels lists the network cards that libvirt or QEMU has a name for. libvirt cannot say which of them a hypervisor
// has, and passes any other name on to QEMU, which refuses it only when the VM starts.
var nicModels = []string{
	"virtio", "virtio-transitional", "virtio-non-transitional", "virtio-net", "virtio-net-ccw", "virtio-net-device",
	"virtio-net-pci", "virtio-net-pci-transitional", "virtio-net-pci-non-transitional",
	"e1000", "e1000e", "e1000-82540em", "e1000-82544gc", "e1000-82545em", "igb", "rtl8139", "vmxnet3", "pcnet", "tulip",
	"ne2k_pci", "ne2k_isa", "usb-net", "rocker", "spapr-vlan", "sungem", "sunhme", "lan9118", "smc91c111",
	"i82550", "i82551", "i82557a", "i82557b", "i82557c", "i82558a", "i82558b", "i82559a", "i82559b", "i82559c", "i82559er",
	"i82562", "i82801",
}

// HasKnownModel tells whether muster knows the NIC's model. A newer QEMU may have others.
func (n NIC) HasKnownModel() bool { return slices.Contains(nicModels, strings.ToLower(n.Model)) }

// intendedModel returns the known model of which the NIC's model is a misspelling, or "".
func (n NIC) intendedModel() string {
	if n.HasKnownModel() {
		return ""
	}
	return suggest.Closest(n.Model, nicModels)
}
