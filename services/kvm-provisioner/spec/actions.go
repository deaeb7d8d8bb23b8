package spec

import (
	"slices"
	"strings"
	"time"

	"github.com/muster-fleet/muster/pkg/action"
)

// Present makes the target a running libvirt domain on its parent.
var Present = action.Spec[PresentParams]{
	Name: "vm.present", Service: service, Effect: action.Changes, Timeout: 10 * time.Minute, NeedsParent: true,
	Defaults: PresentParams{CPU: 1, Firmware: "bios", Autostart: true, CheckFit: true, RNG: RNG{Enabled: true}},
}

// Wait waits until the target, a libvirt domain on its parent, is in a state.
var Wait = action.Spec[WaitParams]{
	Name: "vm.wait", Service: service, Effect: action.Waits, Timeout: 10 * time.Minute, NeedsParent: true,
	Defaults: WaitParams{State: "running"},
}

// Absent powers the target off at once, and removes it from its parent.
var Absent = action.Spec[AbsentParams]{
	Name: "vm.absent", Service: service, Effect: action.Changes, Timeout: 10 * time.Minute, NeedsParent: true,
}

// FingerprintOutput is the output in which vm.present gives the fingerprint of the minion key that it seeded.
const FingerprintOutput = "fingerprint"

// WaitParams are the parameters of vm.wait.
type WaitParams struct {
	// State is running, stopped, paused or absent.
	State string `json:"state"`
	// ShowConsole puts the end of the VM's serial console into a failure's message. A guest may print secrets there.
	ShowConsole bool `json:"show_console"`
}

// Validate checks the parameters.
func (p *WaitParams) Validate() error {
	if !vmChoice(&p.State, "running", "stopped", "paused", "absent") {
		return action.BadKey("state", "must be running, stopped, paused or absent")
	}
	return nil
}

// AbsentParams are the parameters of vm.absent.
type AbsentParams struct {
	// KeepVolumes leaves the VM's volumes, which a later vm.present takes up again.
	KeepVolumes bool `json:"keep_volumes"`
	// Force removes a domain that muster did not make, whose disks stay. It also deletes the volumes of a VM that is
	// not defined on its parent, and might be on another hypervisor that shares the pool.
	Force bool `json:"force"`
}

// PresentParams are the parameters of vm.present. Only Memory is required.
type PresentParams struct {
	CPU    int         `json:"cpu"`
	Memory action.Size `json:"memory"`
	// Image is the http or https URL of a qcow2 or raw disk image. Without one, the first disk is blank.
	Image string `json:"image"`
	// Checksum is that of Image, as sha256:HEX or sha512:HEX. The digits alone will do.
	Checksum string `json:"checksum"`
	// Disks become vda, vdb and so on. The default is one disk, named system.
	Disks []Disk `json:"disks"`
	// NICs are in the order in which the guest sees them. The default is one on libvirt's network "default";
	// an empty list gives none.
	NICs      []NIC      `json:"nics"`
	CloudInit *CloudInit `json:"cloud_init"`
	Minion    *Minion    `json:"minion"`

	// Firmware is bios or efi.
	Firmware string `json:"firmware"`
	// Loader is the firmware's file under the hypervisor's /usr/share. Left out, libvirt picks one.
	Loader string `json:"loader"`
	// Machine is one of QEMU's machine types, such as q35.
	Machine string `json:"machine"`
	// CPUMode is host-model, host-passthrough or maximum. The default is host-model where the hypervisor has KVM.
	CPUMode string `json:"cpu_mode"`
	// CPUSet pins the vCPUs to these CPUs of the hypervisor, such as "1-4,^3,6".
	CPUSet string `json:"cpuset"`
	RNG    RNG    `json:"rng"`
	// VNC gives the VM a screen on the hypervisor's loopback address.
	VNC bool `json:"vnc"`
	// Autostart has the VM start whenever its hypervisor does.
	Autostart bool `json:"autostart"`
	// CheckFit refuses a VM that needs what its hypervisor does not have, before anything is written.
	CheckFit bool `json:"check_fit"`
	// Accept lists the ways in which a VM that exists may differ from the plan: hardware, image, cloud_init,
	// foreign (muster did not make it) and twin (another hypervisor has a domain of the same name).
	Accept []string `json:"accept"`
	// ShowConsole puts the end of the VM's serial console into a failure's message. A guest may print secrets there.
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
	// Size may be left out for the first disk, and for one with an image. That gives 8GiB, or the image's size if more.
	Size action.Size `json:"size"`
	// Image and Checksum are what the disk starts as. For the first disk they default to the VM's.
	Image    string `json:"image"`
	Checksum string `json:"checksum"`
	// Format is qcow2, or raw for a disk that has no image.
	Format string `json:"format"`
	// Bus is virtio, scsi, sata or ide.
	Bus string `json:"bus"`
}

// NIC is a network interface on either a bridge of the hypervisor or a libvirt network.
type NIC struct {
	Bridge  string `json:"bridge"`
	Network string `json:"network"`
	// VirtualPort is openvswitch for a bridge of Open vSwitch.
	VirtualPort string `json:"virtualport"`
	// Model defaults to virtio.
	Model string `json:"model"`
	// MAC defaults to one derived from the VM's name and the NIC's position.
	MAC string `json:"mac"`
}

// RNG is the virtio device that gives the guest the hypervisor's randomness.
type RNG struct {
	// Enabled defaults to true.
	Enabled bool `json:"enabled"`
	// Backend is /dev/urandom, which is the default, /dev/random or /dev/hwrng.
	Backend string `json:"backend"`
	// Bytes limits what the guest may read in each period of PeriodMS milliseconds, which defaults to 1000.
	Bytes    uint32 `json:"bytes"`
	PeriodMS uint32 `json:"period_ms"`
}

// CloudInit is what cloud-init finds at the first boot. Each value is text, a map, or a reference to a secret or a file.
type CloudInit struct {
	// Datasource is the disk's layout: nocloud, or OpenStack's configdrive, which is the default with NetworkData.
	Datasource string `json:"datasource"`
	// UserData is passed on as it is if it is text, and as #cloud-config if it is a map.
	UserData any `json:"user_data"`
	// NetworkConfig is in cloud-init's own format, version 1 or 2. It needs nocloud.
	NetworkConfig any `json:"network_config"`
	// NetworkData is OpenStack's network_data.json. It needs configdrive.
	NetworkData any `json:"network_data"`
}

// Minion has cloud-init configure a Salt minion, and give it a key whose fingerprint later stages know.
type Minion struct {
	// ID defaults to the target's name.
	ID string `json:"id"`
	// Master is one master or several. Left out, the minion looks for the host "salt".
	Master []string `json:"master"`
	// Config is further settings of the minion: a map, or a model's. A master in it wins over Master.
	Config any `json:"config"`
	// OwnKey seeds no key, for a minion that makes its own or has one in its user data.
	OwnKey bool `json:"own_key"`
}

// vmChoice puts a value in lower case, makes an empty one the first choice, and tells whether it is a choice.
func vmChoice(value *string, choices ...string) bool {
	if *value = strings.ToLower(*value); *value == "" {
		*value = choices[0]
	}
	return slices.Contains(choices, *value)
}
