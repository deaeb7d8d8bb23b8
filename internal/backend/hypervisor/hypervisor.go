// Package hypervisor defines the interface through which kvm-provisioner manages VMs and their disks. It uses libvirt's
// terms: a domain is a VM, a pool is a storage directory, and a volume is a file in a pool.
//
// Package libvirt implements the interface for real hypervisors, and package virtsim simulates it. Both pass the
// conformance suite in package hypervisortest.
package hypervisor

import (
	"context"
	"errors"
	"io"
	"net/netip"

	"github.com/google/uuid"
)

// Host identifies a hypervisor. Address may be empty.
type Host struct{ Name, Address string }

// DescriptorsPerDial is the number of file descriptors that a Dialer needs: two to resolve the host's name, and one for
// an SSH agent. Only one descriptor stays open after the dial.
const DescriptorsPerDial = 3

// Dialer connects to a hypervisor. Cancelling ctx aborts the dial, but does not close a connection that was returned.
type Dialer func(ctx context.Context, host Host) (Conn, error)

// Conn is a connection to one hypervisor. It is safe for concurrent use, and does not reconnect after it is lost.
//
// Every call returns when its ctx ends, though the hypervisor may still carry out the request. If the hypervisor
// rejected a request, the error is ErrNotFound, ErrExists or a *Refusal. After any other error, the outcome of the
// request is unknown.
type Conn interface {
	Domains
	Volumes
	Addresses
	// Resources describes the hypervisor and one of its storage pools.
	Resources(ctx context.Context, pool string) (Resources, error)
	// Support says whether the hypervisor could start a domain with this hardware. It defines nothing, and of the domain's
	// disks it reads only the buses. It does not repeat what Resources shows.
	Support(ctx context.Context, domain Domain) (Support, error)
	// FileUses lists the files that each domain and each copy-on-write overlay depends on. It first refreshes every
	// file-based storage pool. A backing file may have a backing file of its own, and FileUses follows each such chain to
	// its end, even outside the pools.
	FileUses(ctx context.Context) ([]FileUse, error)
	// Close closes the connection and aborts the calls in progress.
	Close()
}

// Domains manages a hypervisor's virtual machines, which are identified by name.
type Domains interface {
	// Watch returns the current state of every domain, and a channel of later changes. An event may repeat a state that
	// the caller already knows. The channel is closed when the connection is lost or closed, and the caller must read it
	// until then.
	Watch(ctx context.Context) (map[string]State, <-chan Event, error)
	// Domain returns the definition that a domain will use at its next start, and the domain's current status.
	Domain(ctx context.Context, name string) (Domain, Status, error)
	// LiveDomain returns the definition that a domain is running with. Changes that need a restart are not included.
	LiveDomain(ctx context.Context, name string) (Domain, error)
	// State returns only a domain's state, which is cheaper than calling Domain.
	State(ctx context.Context, name string) (State, error)
	// States returns the state of every domain, in one round trip.
	States(ctx context.Context) (map[string]State, error)
	// MemoryInUse returns the memory, in MiB, of each domain that is not stopped.
	MemoryInUse(ctx context.Context) (map[string]uint, error)
	// AllDomains returns every domain, in no particular order. It costs one round trip per domain.
	AllDomains(ctx context.Context) ([]Domain, error)
	// Define creates a stopped domain, or returns ErrExists. If two callers define the same name and UUID at the same
	// moment, both may succeed. Define does not check that the domain's disks and bridges exist.
	Define(ctx context.Context, domain Domain) error
	// Start starts a stopped domain, and returns once the domain is running. It returns a *Refusal if the domain is not
	// stopped.
	Start(ctx context.Context, name string) error
	// Shutdown presses a running domain's ACPI power button, and returns without waiting. The guest may ignore it.
	Shutdown(ctx context.Context, name string) error
	// Resize sets the vCPUs and the memory in a domain's stored definition, in one step, and keeps the rest of it.
	Resize(ctx context.Context, name string, size Size) error
	// ResizeObstacles says what stands in the way of shutting a domain down and giving it this size.
	ResizeObstacles(ctx context.Context, name string, size Size) (Obstacles, error)
	// Stop cuts a domain's power. It also succeeds if the domain is already stopped, or stops during the call.
	Stop(ctx context.Context, name string) error
	// Undefine removes a stopped domain, its saved state and its UEFI variables. The domain's disks are kept.
	Undefine(ctx context.Context, name string) error
	// SetAutostart sets whether the domain starts when the hypervisor boots.
	SetAutostart(ctx context.Context, name string, on bool) error
}

// Volumes manages the files in a hypervisor's storage pools. Every method returns a *Refusal if the pool is missing,
// inactive or not file-based.
type Volumes interface {
	// Refresh rescans a pool, to find the files that other programs have added. Before a rescan, such a file is not
	// listed, and CreateVolume returns a *Refusal for its name.
	Refresh(ctx context.Context, pool string) error
	Volume(ctx context.Context, pool, name string) (Volume, error)
	// Volumes returns the volumes of a pool whose names start with prefix, in no particular order. It costs one round trip
	// per volume.
	Volumes(ctx context.Context, pool, prefix string) ([]Volume, error)
	// CreateVolume atomically creates an empty volume, and returns its path. If two callers use the same name, one of them
	// gets ErrExists. If the backing volume is missing, the error is ErrNotFound.
	CreateVolume(ctx context.Context, pool string, volume Volume) (path string, err error)
	// Upload writes content to the start of a raw volume, and grows the volume as needed. A failed upload leaves partial
	// content behind, and libvirt cannot distinguish that from a complete upload.
	Upload(ctx context.Context, pool, name string, content io.Reader) error
	// Download returns up to length bytes of a raw volume. A negative offset counts from the end of the volume.
	Download(ctx context.Context, pool, name string, offset, length int64) ([]byte, error)
	// Locked reports whether QEMU has a qcow2 volume open, on any host that shares the file system and its locks. Locked
	// finds out by opening the volume for writing, so call it only for a volume that is about to be deleted.
	Locked(ctx context.Context, pool, name string) (bool, error)
	// GrowVolume raises a volume's capacity, and keeps its content. It returns a *Refusal if the volume is larger than
	// that already, or if it is a qcow2 volume that QEMU has open.
	GrowVolume(ctx context.Context, pool, name string, capacity uint64) error
	// DeleteVolume deletes a volume, even if the volume is in use.
	DeleteVolume(ctx context.Context, pool, name string) error
}

// Addresses reports what a hypervisor knows about the IP addresses of a NIC, which is identified by its MAC address. A
// source that the hypervisor lacks gives no addresses, and no error.
type Addresses interface {
	// Leases returns the NIC's unexpired leases from the DHCP server of its libvirt network. They outlive a domain.
	Leases(ctx context.Context, nic NIC) ([]Lease, error)
	// AgentAddresses returns the addresses that QEMU's guest agent reports for the NIC, in the guest's order.
	AgentAddresses(ctx context.Context, domain string, nic NIC) ([]netip.Addr, error)
	// ARPAddresses returns the NIC's addresses in the hypervisor's ARP table. They outlive a domain too.
	ARPAddresses(ctx context.Context, domain string, nic NIC) ([]netip.Addr, error)
}

// Lease is a DHCP lease. Expires is in Unix seconds by the hypervisor's clock, or 0 for a lease that never expires.
type Lease struct {
	Address netip.Addr
	Expires int64
}

// Size is the part of a domain's definition that Resize changes.
type Size struct{ CPUs, MemoryMiB uint }

// Size returns the domain's vCPUs and memory.
func (d Domain) Size() Size { return Size{d.CPUs, d.MemoryMiB} }

// Obstacles lists what would break a resize. Each item completes the sentence "The VM has ...".
type Obstacles struct {
	// Any holds for every resize, and Disks only if a disk is to grow.
	Any, Disks []string
}

// Errors for a domain or volume that is missing, or that already exists.
var (
	ErrNotFound = errors.New("not found")
	ErrExists   = errors.New("already exists")
)

// Refusal is the error for a request that the hypervisor rejected. Retrying the request would give the same error.
type Refusal struct{ Message string }

func (r *Refusal) Error() string { return r.Message }

// IsRefusal reports whether err is or wraps a *Refusal.
func IsRefusal(err error) bool { return errors.As(err, new(*Refusal)) }

// IgnoreNotFound returns nil if err is ErrNotFound, and otherwise returns err.
func IgnoreNotFound(err error) error {
	if errors.Is(err, ErrNotFound) {
		return nil
	}
	return err
}

// State is a domain's run state.
type State string

// The states of a domain.
const (
	Stopped  State = "stopped"
	Starting State = "starting" // never reported in an Event
	Running  State = "running"
	Paused   State = "paused"
	Stopping State = "stopping"
	Crashed  State = "crashed"

	// Defined and Undefined appear only in an Event. They report that a domain's definition was added or removed. A
	// running domain keeps running when its definition is removed.
	Defined   State = "defined"
	Undefined State = "undefined"
)

// Event is a domain's change of state.
type Event struct {
	Domain string
	State  State
	// Reason is the cause that the hypervisor gives, such as "destroyed". It may be empty.
	Reason string
}

// MusterMark is the value of Domain.Mark that identifies muster as a domain's creator. It is stored on hypervisors, and
// must never change.
const MusterMark = "muster"

var uuidNamespace = uuid.NewSHA1(uuid.NameSpaceURL, []byte("https://github.com/muster-fleet/muster/vm"))

// UUID derives a domain's UUID from its name. The result is stored on hypervisors, so the formula must never change.
func UUID(name string) string { return uuid.NewSHA1(uuidNamespace, []byte(name)).String() }

// MadeByMuster reports whether muster created the domain. Mark alone is not proof, because a clone or a renamed domain
// keeps the original's Mark. So the UUID must also be the UUID that muster derives from the domain's name.
func (d Domain) MadeByMuster() bool { return d.Mark == MusterMark && d.UUID == UUID(d.Name) }

// Domain is the definition of a virtual machine.
type Domain struct {
	Name string
	UUID string

	// muster stores the next five fields in its own XML element in the domain's metadata. They are empty if the domain
	// has no such element.

	// Mark names the program that created the domain.
	Mark string
	// Fingerprint identifies the Salt minion key on the domain's cloud-init disk.
	Fingerprint string
	// HostKey is the public SSH host key on the domain's cloud-init disk.
	HostKey string
	// OldLeases lists the DHCP leases that the first NIC's MAC address had before the domain was defined.
	OldLeases string
	// Parent is the plan's name for the hypervisor. It is recorded only if the libvirt URI has no {host} placeholder,
	// because every name then leads to the same hypervisor.
	Parent string

	CPUs      uint
	MemoryMiB uint
	// If CPUMode, Machine or Loader is empty, the hypervisor picks a value, and may return that value when the domain is
	// read back. A Machine alias such as q35 is read back as the full machine type.
	CPUMode, Machine, Loader string
	// CPUSet lists the host CPUs that the domain may run on, in the format of cpuset.Format.
	CPUSet string
	EFI    bool

	// Disks are in the order in which the guest sees them. The domain boots from the first disk.
	Disks []Disk
	NICs  []NIC
	RNG   RNG
	VNC   bool
	// ConsoleLog is the path of a file that records the guest's serial output. Each start of the domain empties the file.
	ConsoleLog string
}

// RNG is a domain's random number generator device. If Backend is empty, the domain has no such device. If Bytes is not
// zero, the guest may read at most that many bytes every PeriodMS milliseconds.
type RNG struct {
	Backend         string
	Bytes, PeriodMS uint
}

// Resources describes the hardware, networks and storage that a hypervisor can offer its domains.
type Resources struct {
	// CPUs lists the numbers of the CPUs that are online.
	CPUs      []int
	MemoryMiB uint
	// Machines lists QEMU's machine types, including aliases.
	Machines []string
	// Aliases maps each alias to its machine type, such as q35 to pc-q35-7.2.
	Aliases map[string]string
	// EFI is true if UEFI firmware is installed.
	EFI bool
	// Networks are libvirt's active networks.
	Networks []string
	// Interfaces lists the host's network interfaces, including bridges. It is empty if libvirt cannot list them.
	Interfaces []string
	// PoolFree is the pool's free space in bytes, as of the pool's last refresh.
	PoolFree uint64
	// LogsToPool is true if a domain's ConsoleLog can be a volume in the pool.
	LogsToPool bool
}

// Support lists what would, or might, keep a hypervisor from starting a domain.
type Support struct {
	// Impossible lists what the domain's machine type cannot have. Missing lists what could still be installed or
	// switched on. Each item completes the sentence "The hypervisor has ...".
	Impossible, Missing []string
	// Unknown lists what only a start would show. Each item completes the sentence "libvirt cannot tell whether ...".
	Unknown []string
}

// Status holds the properties of a domain that can change while its definition stays the same.
type Status struct {
	State     State
	Autostart bool
}

// Disk attaches a volume to a domain.
type Disk struct {
	// Path is the disk's file. If another tool attached the disk by pool and volume, Path holds only the volume's name.
	Path     string
	Format   Format
	Bus      string
	ReadOnly bool
	// Backing is the path of the disk's backing file. It is set only if the domain's definition names that file.
	Backing       string
	BackingFormat Format
}

// FileUse records that a file is a disk of a domain, or the backing file of an overlay. File and Overlay are paths.
type FileUse struct {
	File string
	// Exactly one of Domain and Overlay is set.
	Domain, Overlay string
	// Unreadable is true if the hypervisor cannot read File's header. File may then have a backing file that is not
	// listed.
	Unreadable bool
}

// NIC is a network interface on either a bridge or a libvirt network.
type NIC struct {
	Bridge, Network, Model, MAC string
	OpenVSwitch                 bool
}

// Format is a volume's file format.
type Format string

// The formats that muster uses.
const (
	Raw   Format = "raw"
	Qcow2 Format = "qcow2"
)

// Volume is a file in a storage pool.
type Volume struct {
	Name string
	// Path is chosen by the hypervisor.
	Path string
	// Format and Capacity are unreliable after an Upload, because libvirt may update them late or not at all.
	Format   Format
	Capacity uint64
	// Backing is set if this volume is a copy-on-write overlay. It names the base volume, which is in the same pool.
	Backing       string
	BackingFormat Format
}
