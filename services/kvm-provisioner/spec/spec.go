// Package spec declares the actions and settings of kvm-provisioner, the worker that manages VMs through libvirt.
package spec

import (
	"errors"
	"slices"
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
	// Hypervisors lists the hypervisors to watch from startup. Any other hypervisor is watched once a task uses it.
	Hypervisors Hosts `setting:"libvirt.hypervisors"`
	// SingleHost allows a plan to name several hypervisors although the URI has no {host}. All VMs then run on the one
	// hypervisor that the URI names.
	SingleHost bool `setting:"libvirt.single_host"`
}

// Hosts is a list of host names or addresses.
type Hosts []string

// UnmarshalText parses a list that is separated by commas or spaces, and drops duplicates.
func (h *Hosts) UnmarshalText(text []byte) error {
	for _, name := range action.SplitList(string(text)) {
		if api.CheckName(name) != nil || strings.ContainsAny(name, "/@") {
			return errors.New("must list host names or addresses, with no ranges or URIs")
		}
		if !slices.Contains(*h, name) {
			*h = append(*h, name)
		}
	}
	return nil
}
