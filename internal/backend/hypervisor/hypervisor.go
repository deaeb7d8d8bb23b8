// Package hypervisor is what kvm-provisioner needs of libvirt. Its subpackage libvirt is the real thing, and
// hypervisortest holds the suite that every implementation passes.
package hypervisor

import (
	"context"
	"errors"
	"io"

	"github.com/google/uuid"
)

// Host names a hypervisor. Address may be empty.
type Host struct{ Name, Address string }

// PerDial is how many descriptors it takes to connect: two for the host's name, and one for an SSH agent. One stays open.
const PerDial = 3

// Dialer connects to a hypervisor. ctx bounds the dial, not the connection.
type Dialer func(ctx context.Context, host Host) (Conn, error)

// Conn is a connection to one hypervisor, safe for concurrent use. Once lost it stays lost.
//
// Every call returns when its ctx ends, though the hypervisor may still carry it out. An error is ErrNotFound,
// ErrExists or a *Refusal if the hypervisor answered. Any other says nothing about what was asked.
type Conn interface {
	Domains
	Volumes
	// Resources describes the hypervisor and one of its storage pools.
	Resources(ctx context.Context, pool string) (Resources, error)
	// Uses reads every storage pool of files afresh, and returns what each domain and each overlay depends on.
	// It follows backing chains to their ends, also outside the pools.
	Uses(ctx context.Context) ([]Use, error)
	// Close ends the connection and the calls under way.
	Close()
}

// Domains are a hypervisor's virtual machines, by name.
type Domains interface {
	// Watch returns the state of every domain, and the changes from then on. A change may repeat what is known.
	// The channel is closed when the connection is lost or closed, and must be read until then.
	Watch(ctx context.Context) (map[string]State, <-chan Event, error)
	// Domain returns a domain as it will next start, and its present status.
	Domain(ctx context.Context, name string) (Domain, Status, error)
	// Running returns a domain as it runs, which lacks the changes that wait for its next start.
	Running(ctx context.Context, name string) (Domain, error)
	// State is the cheap part of Domain.
	State(ctx context.Context, name string) (State, error)
	// States returns the state of every domain, in one round trip.
	States(ctx context.Context) (map[string]State, error)
	// MemoryInUse returns the memory, in MiB, of each domain that is not stopped.
	MemoryInUse(ctx context.Context) (map[string]uint, error)
	// AllDomains returns every domain, in no order. It costs a round trip for each.
	AllDomains(ctx context.Context) ([]Domain, error)
	// Define makes a stopped domain, or returns ErrExists. Of two callers at the same instant with the same name and
	// UUID, both may succeed. Nothing checks that its disks and bridges exist.
	Define(ctx context.Context, domain Domain) error
	// Start returns once a stopped domain runs. A domain in any other state is refused.
	Start(ctx context.Context, name string) error
	// Stop cuts a domain's power. One that has stopped already, or stops meanwhile, is no error.
	Stop(ctx context.Context, name string) error
	// Undefine removes a stopped domain with its saved state and UEFI variables, but not its disks.
	Undefine(ctx context.Context, name string) error
	// Autostart sets whether the domain starts whenever the hypervisor does.
	Autostart(ctx context.Context, name string, on bool) error
}

// Volumes are the files of a hypervisor's storage pools. A pool that is missing, inactive or not made of files
// is refused.
type Volumes interface {
	// Refresh finds the files that others have put into a pool. Until then, CreateVolume refuses their names.
	Refresh(ctx context.Context, pool string) error
	Volume(ctx context.Context, pool, name string) (Volume, error)
	// Volumes describes those of a pool whose names have a prefix, in no order. It costs a round trip for each.
	Volumes(ctx context.Context, pool, prefix string) ([]Volume, error)
	// CreateVolume makes an empty volume, whole or not at all, and returns its path. Of two callers with one name,
	// one gets ErrExists. A missing backing volume is ErrNotFound.
	CreateVolume(ctx context.Context, pool string, volume Volume) (path string, err error)
	// Upload writes a raw volume from its start, and grows it as needed. A failure leaves a part behind,
	// which nothing tells from the whole.
	Upload(ctx context.Context, pool, name string, content io.Reader) error
	// Download returns up to length bytes of a raw volume. A negative offset counts from its end.
	Download(ctx context.Context, pool, name string, offset, length int64) ([]byte, error)
	// Locked tells whether QEMU has a qcow2 volume open, on any host that shares the file system and its locks.
	// To find out, it opens the volume for writing. Call it only for a volume that is about to be deleted.
	Locked(ctx context.Context, pool, name string) (bool, error)
	// DeleteVolume deletes a volume, even one that is in use.
	DeleteVolume(ctx context.Context, pool, name string) error
}

// What a hypervisor answers about a domain or a volume.
var (
	ErrNotFound = errors.New("not found")
	ErrExists   = errors.New("already exists")
)

// Refusal is a hypervisor's no, in its own words. Asking again would get the same answer.
type Refusal struct{ Message string }

func (r *Refusal) Error() string { return r.Message }

// Refused tells whether an error is a Refusal.
func Refused(err error) bool { return errors.As(err, new(*Refusal)) }

// UnlessMissing is for the errors of a removal, to which ErrNotFound is a success.
func UnlessMissing(err error) error {
	if errors.Is(err, ErrNotFound) {
		return nil
	}
	return err
}

// State is what a domain is doing.
type State string

// States.
const (
	Stopped  State = "stopped"
	Starting State = "starting" // never in an Event
	Running  State = "running"
	Paused   State = "paused"
	Stopping State = "stopping"
	Crashed  State = "crashed"

	// Defined and Undefined are only ever in an Event. A running domain runs on through both.
	Defined   State = "defined"
	Undefined State = "undefined"
)

// Event is a domain's change of state.
type Event struct {
	Domain string
	State  State
	// Why is the hypervisor's reason, such as "destroyed". It may be empty.
	Why string
}

// Made is the Mark of the domains that muster makes. It is stored on hypervisors, and must never change.
const Made = "muster"

var uuidSpace = uuid.NewSHA1(uuid.NameSpaceURL, []byte("https://github.com/muster-fleet/muster/vm"))

// UUID returns the UUID that muster gives a domain. It is stored on hypervisors, and must never change.
func UUID(name string) string { return uuid.NewSHA1(uuidSpace, []byte(name)).String() }

// MadeByMuster also checks the UUID, since a clone or a renamed domain carries the mark of the original.
func (d Domain) MadeByMuster() bool { return d.Mark == Made && d.UUID == UUID(d.Name) }

// Domain is the definition of a virtual machine.
type Domain struct {
	Name string
	UUID string
	// Mark, Fingerprint and Parent are kept in the domain's metadata. They are empty if that has none of muster's.
	Mark        string
	Fingerprint string
	// Parent is what the plan called the hypervisor. It is recorded only where the URI does not depend on that name.
	Parent string

	CPUs      uint
	MemoryMiB uint
	// CPUMode, Machine and Loader are the hypervisor's choice if empty, and may then read back as what it chose.
	// A Machine that is an alias, such as q35, reads back as what it stands for.
	CPUMode, Machine, Loader string
	// CPUSet is as cpuset.Format writes it.
	CPUSet string
	EFI    bool

	// Disks are in the guest's order. The domain boots from the first.
	Disks []Disk
	NICs  []NIC
	RNG   RNG
	VNC   bool
	// ConsoleLog is the path of a file that gets what the guest has written to its serial port since it last started.
	ConsoleLog string
}

// RNG is a source of randomness, if it has a Backend. Bytes, unless zero, limits what it gives in each period.
type RNG struct {
	Backend         string
	Bytes, PeriodMS uint
}

// Resources are what a hypervisor has to give its domains.
type Resources struct {
	// CPUs are the numbers of those that are online.
	CPUs      []int
	MemoryMiB uint
	// Machines are the machine types, aliases included.
	Machines []string
	// Aliases gives the machine type that each alias stands for, such as pc-q35-7.2 for q35.
	Aliases map[string]string
	// EFI tells that it has UEFI firmware to pick from.
	EFI bool
	// Networks are libvirt's active networks.
	Networks []string
	// Interfaces are the host's own, bridges among them. It is empty where the hypervisor does not tell.
	Interfaces []string
	// PoolFree is in bytes, as of the pool's last refresh.
	PoolFree uint64
	// LogsToPool tells that a domain's ConsoleLog may be a volume of the pool.
	LogsToPool bool
}

// Status is what can change about a domain without defining it again.
type Status struct {
	State     State
	Autostart bool
}

// Disk attaches a volume to a domain.
type Disk struct {
	// Path reads back as a volume's name alone if another tool has attached it by pool and name.
	Path     string
	Format   Format
	Bus      string
	ReadOnly bool
	// Backing is the path of the file that the disk is an overlay of, if the definition names it.
	Backing       string
	BackingFormat Format
}

// Use says that a file is a disk of a domain, or the backing file of an overlay. Files are given by their paths.
type Use struct {
	File string
	// Exactly one of Domain and Overlay is set.
	Domain, Overlay string
	// Unreadable tells that File may itself be an overlay, and that the hypervisor cannot say of what.
	Unreadable bool
}

// NIC is a network interface on either a bridge or a libvirt network.
type NIC struct {
	Bridge, Network, Model, MAC string
	OpenVSwitch                 bool
}

// Format is a volume's file format.
type Format string

// Formats.
const (
	Raw   Format = "raw"
	Qcow2 Format = "qcow2"
)

// Volume is a file in a storage pool.
type Volume struct {
	Name string
	// Path is chosen by the hypervisor.
	Path string
	// Format and Capacity cannot be relied on after an Upload: libvirt learns them anew, but not always and not at once.
	Format   Format
	Capacity uint64
	// Backing names the volume of the same pool that this one is a copy-on-write overlay of, if any.
	Backing       string
	BackingFormat Format
}
