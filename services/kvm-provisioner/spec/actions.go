package spec

import (
	"slices"
	"strings"
	"time"

	"github.com/muster-fleet/muster/pkg/action"
)

// Present creates the target as a libvirt VM, unless the VM exists, and starts the VM. The target's parent is the
// hypervisor.
//
// If only the VM's disks exist and they match the plan, muster uses them with their data. It waits for a paused VM. A new
// VM uses KVM if the hypervisor has it, and otherwise software emulation.
//
// The VM's UUID and default MAC addresses derive from its name, so a VM that is made again keeps them. The name may have
// 200 characters, but no `/`, `<` or `&`.
var Present = action.Spec[PresentParams]{
	Name: "vm.present", Service: service, Effect: action.Changes, Timeout: 10 * time.Minute, NeedsParent: true,
	Defaults: PresentParams{CPU: 1, Firmware: "bios", Autostart: true, CheckFit: true, RNG: RNG{Enabled: true}},
	Outputs:  []string{FingerprintOutput, HostKeyOutput, AddressOutput},
}

// Wait waits until the target, a libvirt VM, reaches a given state. The target's parent is the hypervisor.
//
// It works for any VM, whoever made it, and for a VM that does not exist yet.
var Wait = action.Spec[WaitParams]{
	Name: "vm.wait", Service: service, Effect: action.Waits, Timeout: 10 * time.Minute, NeedsParent: true,
	Defaults: WaitParams{State: "running"},
}

// Absent powers off the target VM without a shutdown, and removes the VM from its hypervisor (the target's parent).
//
// It deletes the VM's disks. First it follows the backing chain of every volume and disk on the hypervisor. It fails with
// `volume_in_use`, and changes nothing, in these cases:
//   - Another VM has one of the volumes attached. Detach the volume.
//   - A clone or an external snapshot is an overlay of a disk. Remove the clone, or merge the snapshot with
//     `virsh blockcommit` and delete its file.
//   - A stopped VM has a qcow2 disk that libvirt cannot read, as on a block device. Set `force` if that disk is no such
//     overlay.
//   - The parent has the disks but not the VM, as after a migration, `virsh undefine` or `keep_volumes`. Correct the
//     parent, or set `force` if no hypervisor uses the disks.
//   - The VM is stopped or missing, and another hypervisor has a VM of that name. Correct the parent, or set `force` if
//     the two hypervisors share no pool.
//   - The VM is stopped or missing, but a QEMU has locked a disk. `--check` does not test this. Correct the parent, or set
//     `keep_volumes` to remove only the leftover definition.
//
// Disks without a VM need no `force` if muster began that VM on this parent and never defined it, or if this run removed
// the VM.
var Absent = action.Spec[AbsentParams]{
	Name: "vm.absent", Service: service, Effect: action.Changes, Timeout: 10 * time.Minute, NeedsParent: true,
	Destroys: action.Destruction{Verb: "delete the disks of", Noun: "VM", Unless: "keep_volumes"},
}

// The outputs of vm.present.
const (
	// FingerprintOutput holds the fingerprint of the VM's Salt minion key. Every success reports it, and a later
	// salt.registered accepts only that key.
	FingerprintOutput = "fingerprint"
	// HostKeyOutput holds the VM's public SSH host key, as "ssh-ed25519 AAAA…". Every success reports it, if the VM was
	// made with `host_key`.
	HostKeyOutput = "host_key"
	// AddressOutput holds the address that libvirt gave for the VM. Later stages connect to it. muster prefers IPv4, and
	// ignores link-local addresses.
	AddressOutput = "address"
)

// WaitParams are the parameters of vm.wait.
type WaitParams struct {
	// State is the state to wait for: running, stopped, paused or absent.
	State string `json:"state"`
	// ShowConsole adds the last ten lines of the VM's serial console to a failure message. Viewers can read those lines,
	// which may contain secrets.
	ShowConsole bool `json:"show_console"`
}

// Validate checks State, and converts it to lower case.
func (p *WaitParams) Validate() error {
	if !normalizeChoice(&p.State, "running", "stopped", "paused", "absent") {
		return action.BadKey("state", "must be running, stopped, paused or absent")
	}
	return nil
}

// AbsentParams are the parameters of vm.absent.
type AbsentParams struct {
	// KeepVolumes keeps the VM's volumes, so that a later vm.present can reuse the disks and the minion's key. To delete
	// them later, set Force.
	KeepVolumes bool `json:"keep_volumes"`
	// Force removes a VM that muster did not create, but keeps that VM's disks. It also deletes volumes that muster cannot
	// prove to be unused, such as those of a VM that is not defined on its parent. Another hypervisor that shares the pool
	// might be using those.
	Force bool `json:"force"`
}

// PresentParams are the parameters of vm.present. Only Memory is required.
type PresentParams struct {
	// CPU is the number of virtual CPUs.
	CPU int `json:"cpu"`
	// Memory is the VM's memory, such as 4GiB. 4G means the same. It is required.
	Memory action.Size `json:"memory"`
	// Image is the http or https URL of a qcow2 image, or of a raw image with a partition table. Without an image, the
	// first disk is blank. muster checks that the file is whole, so a raw image without partitions needs a Content-Length,
	// chunked encoding or a checksum. A broken download is restarted only if the server gave a Content-Length.
	Image string `json:"image"`
	// Checksum is the expected hash of Image, as sha256:HEX or sha512:HEX. The prefix is optional. With a checksum, each
	// hypervisor fetches the image once. Without one, each stage fetches it again if its ETag, Last-Modified, length or
	// redirect has changed, or if the server sends neither header.
	Checksum string `json:"checksum"`
	// Disks lists the VM's disks, which the guest sees as vda, vdb and so on. The default is one disk, named system.
	Disks []Disk `json:"disks"`
	// NICs lists the network interfaces, in the order in which the guest sees them. The default is one interface on
	// libvirt's network "default". An empty list means no interfaces.
	NICs []NIC `json:"nics"`
	// CloudInit holds the data that cloud-init reads at the VM's first boot. Each of `user_data`, `network_config` and
	// `network_data` may be a `{file: PATH}`, `{secret: NAME}` or `{model: …}`.
	CloudInit *CloudInit `json:"cloud_init"`
	// Minion makes cloud-init configure a Salt minion in the VM, with a new RSA key. The settings go to the module
	// `salt_minion` in the vendor data, so your user data overrides them.
	Minion *Minion `json:"minion"`
	// HostKey makes cloud-init install a new Ed25519 host key at the first boot, and generate no other. Later ssh.* stages
	// accept only that key, so the VM needs no entry in known_hosts. Your user data may add keys of other types under
	// `ssh_keys`. muster refuses a #cloud-config that has its own Ed25519 key or turns vendor data off, but cannot see
	// those settings in a multipart message or an #include.
	HostKey bool `json:"host_key"`
	// LearnAddress set to true waits until libvirt knows the VM's address, and so does a later stage that uses the output
	// `address`. With false, muster never asks. By default, it asks only if the VM has no address in the plan, no name in
	// DNS and no MAAS stage. It then waits up to two minutes if a later port.wait or ssh.* stage connects to the VM, or a
	// stage uses `target.address`. Otherwise it asks only once.
	LearnAddress *bool `json:"learn_address"`
	// Resize gives an existing VM the plan's cpu, memory and larger disks. A running VM is shut down gracefully for that,
	// and started again. Disks that were kept without a VM grow too. A VM is not resized if muster did not make it, or if
	// it differs in another way that `accept` does not list.
	Resize bool `json:"resize"`

	// Firmware is bios or efi. efi enrols no Secure Boot keys, and needs libvirt 7.2 or a Loader.
	Firmware string `json:"firmware"`
	// Loader is the path of the firmware file, under /usr/share on the hypervisor. By default, libvirt picks the file.
	Loader string `json:"loader"`
	// Machine is QEMU's machine type. The default is q35 if libvirt picks the UEFI firmware, and otherwise libvirt's
	// choice.
	Machine string `json:"machine"`
	// CPUMode is host-model, host-passthrough or maximum. The default is host-model if the hypervisor has KVM.
	CPUMode string `json:"cpu_mode"`
	// CPUSet pins the vCPUs to these CPUs of the hypervisor, such as "1-4,^3,6".
	CPUSet string `json:"cpuset"`
	// RNG configures the VM's random number generator.
	RNG RNG `json:"rng"`
	// VNC gives the VM a VNC display without a password, on the hypervisor's loopback address.
	VNC bool `json:"vnc"`
	// Autostart starts the VM whenever its hypervisor boots. muster also corrects this on an existing VM.
	Autostart bool `json:"autostart"`
	// CheckFit checks that the hypervisor has the resources that the VM needs, before anything is written. Set it to false
	// to overcommit memory.
	CheckFit bool `json:"check_fit"`
	// Accept lists the ways in which an existing VM may differ from the plan: `hardware`, `image`, `cloud_init`, `foreign`
	// and `twin`. The VM then succeeds, and its message names the differences.
	Accept []string `json:"accept"`
	// ShowConsole adds the last ten lines of the VM's serial console to a failure message. Viewers can read those lines,
	// which may contain secrets.
	ShowConsole bool `json:"show_console"`
}

// The values of PresentParams.Accept.
const (
	AcceptHardware  = "hardware"
	AcceptImage     = "image"
	AcceptCloudInit = "cloud_init"
	AcceptForeign   = "foreign"
	AcceptTwin      = "twin"
)

// Disk is a thinly provisioned disk.
type Disk struct {
	// Name is part of the volume's name. It defaults to system for the first disk, and is required for the others.
	Name string `json:"name"`
	// Size is optional for the first disk and for a disk with an image. The default is 8GiB, or the image's size if that
	// is larger.
	Size action.Size `json:"size"`
	// Image is the URL of the disk's initial content. For the first disk, it defaults to the VM's image.
	Image string `json:"image"`
	// Checksum is the expected hash of Image. If the disk uses the VM's image, it defaults to the VM's checksum.
	Checksum string `json:"checksum"`
	// Format is qcow2 (the default) or raw. A disk with an image must be qcow2.
	Format string `json:"format"`
	// Bus is virtio (the default), scsi, sata or ide.
	Bus string `json:"bus"`
}

// NIC is a network interface on either a bridge of the hypervisor or a libvirt network.
type NIC struct {
	// Bridge names a bridge on the hypervisor. Set either Bridge or Network.
	Bridge string `json:"bridge"`
	// Network names a libvirt network.
	Network string `json:"network"`
	// VirtualPort must be openvswitch if the bridge belongs to Open vSwitch.
	VirtualPort string `json:"virtualport"`
	// Model is the type of network card that QEMU emulates. It defaults to virtio. `muster validate` refuses a name that
	// looks like a misspelling of a known model.
	Model string `json:"model"`
	// MAC defaults to an address that is derived from the VM's name and the interface's position.
	MAC string `json:"mac"`
}

// RNG is the virtio device that passes random numbers from the hypervisor to the guest.
type RNG struct {
	// Enabled gives the VM a random number generator.
	Enabled bool `json:"enabled"`
	// Backend is the hypervisor's source of random numbers: /dev/urandom (the default), /dev/random or /dev/hwrng.
	Backend string `json:"backend"`
	// Bytes is the maximum number of bytes that the guest may read in each period. By default there is no limit.
	Bytes uint32 `json:"bytes"`
	// PeriodMS is the length of the period for Bytes, in milliseconds. It defaults to 1000.
	PeriodMS uint32 `json:"period_ms"`
}

// CloudInit is the data that cloud-init reads at the first boot. UserData, NetworkConfig and NetworkData may each be
// text, a map, or a reference to a secret or a file.
type CloudInit struct {
	// Datasource is the layout of the cloud-init disk: nocloud, or OpenStack's configdrive. The default is configdrive if
	// NetworkData is set, and otherwise nocloud.
	Datasource string `json:"datasource"`
	// UserData is cloud-init's user data. Text is passed unchanged, and a map is passed as #cloud-config.
	UserData any `json:"user_data" script:"true"`
	// NetworkConfig is in cloud-init's own format, version 1 or 2. It needs the datasource nocloud.
	NetworkConfig any `json:"network_config" script:"true"`
	// NetworkData is OpenStack's network_data.json. It needs the datasource configdrive.
	NetworkData any `json:"network_data" script:"true"`
}

// Minion makes cloud-init configure a Salt minion and install a new key for it. vm.present outputs the key's
// fingerprint, so that later stages can verify the minion.
type Minion struct {
	// ID is the minion's id. It defaults to the target's name.
	ID string `json:"id"`
	// Master lists one or more Salt masters. By default, the minion connects to the host "salt".
	Master []string `json:"master"`
	// Config holds further minion settings, as a map or as a reference to a map in the model. A master that is set here
	// overrides Master. muster sets `rejected_retry: true` unless you set it here.
	Config any `json:"config"`
	// OwnKey stops muster from generating a key. Set it if the minion generates its own key, or the user data has a key.
	OwnKey bool `json:"own_key"`
	// Install names the apt repository that has the package salt-minion. Without it, the image or its distribution must have
	// that package. Debian 12 and Ubuntu 24.04 do not.
	Install *Install `json:"install"`
}

// Install says where a Debian or Ubuntu guest gets Salt.
type Install struct {
	// Version is the version of Salt, in quotes, such as "3007" or "3007.1". apt installs no other. It is required, because
	// a minion must not be newer than its master.
	Version string `json:"version"`
	// Repository is the URL of an apt repository, such as a mirror. The default is the Salt Project's.
	Repository string `json:"repository"`
	// Suite is the repository's suite, whose component main has the package. It defaults to stable.
	Suite string `json:"suite"`
	// Key is the OpenPGP public key that signs the repository, in ASCII armour, as with {file: PATH}. It can also be an
	// https URL, which the guest fetches without a proxy. The default is the Salt Project's URL.
	Key any `json:"key"`
}

// normalizeChoice converts *value to lower case, and replaces an empty value with the first choice. It reports whether
// the result is one of the choices.
func normalizeChoice(value *string, choices ...string) bool {
	*value = strings.ToLower(*value)
	if *value == "" {
		*value = choices[0]
	}
	return slices.Contains(choices, *value)
}
