package spec

import (
	"time"

	"github.com/muster-fleet/muster/pkg/action"
)

// Configure sets the network interfaces and the storage layout of a Ready machine, for its next installation.
//
// It writes only what differs, and waits for a machine that is on its way to Ready. A Deploying or Deployed machine
// succeeds if it has the settings, and otherwise fails with `mismatch`. Another user's machine always fails with
// `mismatch`.
//
// If a machine has part of a custom layout and nothing else, muster adds the rest. Otherwise it clears the storage
// settings and starts again, but never deletes a disk from MAAS. A missing or small disk fails with `mismatch` before the
// first write. A layout that lacks `/`, has a cycle or uses a device twice is refused when the plan is read.
//
// On a UEFI machine with nothing at `/boot/efi`, muster puts a 512 MiB EFI partition first on the boot disk. If the whole
// boot disk is a member of a RAID or volume group, muster uses a partition that fills the disk. The RAID's other whole
// disks get such a partition too.
var Configure = action.Spec[ConfigureParams]{
	Name: "maas.configure", Service: service, Effect: action.Changes, Timeout: 30 * time.Minute, Barrier: protectsAddresses,
	Outputs: outputs,
}

// ConfigureParams are the parameters of maas.configure. They use the keys of salt-formula-maas.
type ConfigureParams struct {
	// Interface is salt-formula-maas's older form for a single static address. It applies to the boot interface unless
	// its `mac` is set.
	Interface Interface `json:"interface"`
	// Interfaces describes network interfaces, each under a label of your choice. An interface that is not listed stays
	// unchanged, unless it is a parent of a listed one, or MAAS lowers its MTU to that of the interface below it.
	Interfaces map[string]Interface `json:"interfaces"`
	// DiskLayout is the storage layout. A new layout replaces all of the machine's storage settings. A size or name that
	// you leave out is MAAS's choice in a new layout, and may be anything in an existing one.
	DiskLayout DiskLayout `json:"disk_layout"`
}

// Validate checks the parameters. It moves Interface into Interfaces, and rewrites the values in MAAS's spelling.
func (p *ConfigureParams) Validate() error {
	key := "interfaces"
	switch old := p.Interface; {
	case old.IP != "" && len(p.Interfaces) > 0:
		return action.BadKey("interface", "is the older form of interfaces, and cannot be combined with it; keep one of them")
	case len(old.Parents) > 0:
		return action.BadKey("interface", "can only be a physical interface; for other types, use interfaces")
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
