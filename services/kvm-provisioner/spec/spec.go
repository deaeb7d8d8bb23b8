// Package spec declares the actions and settings of kvm-provisioner, the worker that manages VMs through libvirt.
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
	// URI is a libvirt URI, in which {host} is replaced by the VM's hypervisor (the target's parent). A URI without {host}
	// names a single hypervisor, and a plan with more than one parent is then refused.
	URI string `setting:"libvirt.uri,required,site"`
	// SSHConfig is a file in OpenSSH's format, for a URI with qemu+ssh. It defaults to the user's and the system's own.
	SSHConfig string `setting:"libvirt.ssh_config,path,site"`
	// Pool is the storage pool for images and disks. It defaults to "default".
	Pool string `setting:"libvirt.pool,site"`
	// Hypervisors lists the hypervisors to watch from startup, and for `muster doctor` to try. Each is NAME, or NAME=ADDRESS
	// if it is reached at an address. Any other hypervisor is watched once a task uses it.
	Hypervisors Hosts `setting:"libvirt.hypervisors"`
	// SingleHost allows a plan to name several hypervisors although the URI has no {host}. All VMs then run on the one
	// hypervisor that the URI names.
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
