// Package spec declares the actions and settings of kvm-provisioner, the worker that manages VMs through libvirt.
//
// # Reasons
//
// `mismatch` means that the VM or its leftover disks differ from the plan, or that the VM is on another hypervisor. Nothing
// was changed. `unreachable` can be about the hypervisor or the image's server.
//
// # Events
//
// `muster.event.vm.up.<name>` says that a VM runs. `muster.event.vm.down.<name>` says that it is `stopped`, `stopping`,
// `paused`, `crashed` or `gone`. The data has `state`, `previous`, `message` and `parent`.
//
// The events cover every VM of a watched hypervisor, whoever made it. Each VM's state is published when the watch begins.
// Changes during an outage are published when the outage ends.
package spec

import (
	"errors"
	"strings"

	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/api"
)

var service = action.Service{Name: "kvm-provisioner", Noun: api.NounVM}

// Worker declares kvm-provisioner for the catalogue of workers.
var Worker = action.Worker{
	Service:  service,
	Summary:  "libvirt",
	Actions:  []action.Action{Present.Action(), Wait.Action(), Absent.Action()},
	Settings: action.SettingsOf[Settings](),
}

// Settings say how to reach the hypervisors.
type Settings struct {
	// URI is a libvirt URI. In it, `{host}` stands for the parent's address in the plan, else for its address in
	// Hypervisors, and else for its name.
	URI string `setting:"libvirt.uri,required,site"`
	// SSHConfig is a file in OpenSSH's format, for a URI with qemu+ssh. It defaults to the user's and the system's own.
	SSHConfig string `setting:"libvirt.ssh_config,path,site"`
	// Pool is the storage pool for images and disks. The default is the pool named `default`.
	Pool string `setting:"libvirt.pool,site"`
	// Hypervisors lists hypervisors, each as NAME or NAME=ADDRESS. muster watches them from its start, and any other
	// hypervisor once a task uses it. `muster doctor` tries their pools; on a server, it prefers an address that a run has
	// given.
	Hypervisors Hosts `setting:"libvirt.hypervisors"`
	// SingleHost lets one machine play all of a plan's hypervisors, as in a lab. Without it, a URI that has no `{host}`
	// serves only one parent. If the plan or the hypervisor has VMs of a second parent, every task fails as `invalid` and
	// changes nothing.
	SingleHost bool `setting:"libvirt.single_host"`
}

// Hosts lists hypervisors, each as NAME or NAME=ADDRESS.
type Hosts []string

// UnmarshalText parses a list that is separated by commas or spaces, and drops duplicates.
func (h *Hosts) UnmarshalText(text []byte) error {
	isHost := func(host string) bool { return api.CheckName(host) == nil && !strings.ContainsAny(host, "/@=") }
	for _, entry := range action.SplitList(string(text)) {
		name, address, hasAddress := strings.Cut(entry, "=")
		if !isHost(name) || hasAddress && !isHost(strings.TrimLeft(address, ":")) {
			return errors.New("must list host names or addresses, or NAME=ADDRESS, with no ranges or URIs")
		}
		switch listed, isListed := h.Addresses()[name]; {
		case !isListed:
			*h = append(*h, entry)
		case listed != address:
			return errors.New("lists a hypervisor twice, with different addresses")
		}
	}
	return nil
}

// Addresses returns each hypervisor's address by its name. The address is empty if the list gives none.
func (h Hosts) Addresses() map[string]string {
	addresses := map[string]string{}
	for _, entry := range h {
		name, address, _ := strings.Cut(entry, "=")
		addresses[name] = address
	}
	return addresses
}
