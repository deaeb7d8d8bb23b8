// Package spec declares kvm-provisioner: the vm.* actions and the settings.
package spec

import (
	"errors"
	"slices"
	"strings"

	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/api"
)

var service = action.Service{Name: "kvm-provisioner", Noun: api.NounVM}

// Worker is the declaration.
var Worker = action.Worker{
	Service:  service,
	Summary:  "libvirt",
	Actions:  []action.Action{Present.Action(), Wait.Action(), Absent.Action()},
	Settings: action.SettingsOf[Settings](),
}

// Settings say how to reach the hypervisors.
type Settings struct {
	// URI is a libvirt URI, in which {host} stands for a target's parent. Without {host} it names one hypervisor,
	// and a plan with a second parent is refused.
	URI string `setting:"libvirt.uri,required,site"`
	// Pool is the storage pool for images and disks. It defaults to "default".
	Pool string `setting:"libvirt.pool,site"`
	// Hypervisors are watched from the start. Any other hypervisor is watched once a task has named it.
	Hypervisors Hosts `setting:"libvirt.hypervisors"`
	// SingleHost lets the hypervisor of a URI without {host} stand for every parent.
	SingleHost bool `setting:"libvirt.single_host"`
}

// Hosts is a list of host names or addresses.
type Hosts []string

// UnmarshalText reads a list with commas or spaces between its entries, and drops repeats.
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
