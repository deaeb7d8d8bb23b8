// Package hypervisor is what kvm-provisioner needs of libvirt. Its subpackage libvirt is the real thing, and
// hypervisortest holds the suite that every implementation passes.
package hypervisor

import (
	"context"
	"errors"
	"io"
)

// Host names a hypervisor. Address may be empty.
type Host struct{ Name, Address string }

// Dialer connects to a hypervisor. ctx bounds the dial, not the connection.
type Dialer func(ctx context.Context, host Host) (Conn, error)

// Conn is a connection to one hypervisor, safe for concurrent use. Once lost it stays lost.
//
// Every call returns when its ctx ends, though the hypervisor may still carry it out. An error is ErrNotFound,
// ErrExists or a *Refusal if the hypervisor answered. Any other says nothing about what was asked.
type Conn interface {
	Domains
	Volumes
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
	// Define makes a stopped domain, or returns ErrExists. Of two callers at the same instant with the same name and
	// UUID, both may succeed. Nothing checks that its disks and bridges exist.
	Define(ctx context.Context, domain Domain) error
	// Start returns once a stopped domain runs. A domain in any other state is refused.
	Start(ctx context.Context, name string) error
	// Autostart has the domain start whenever the hypervisor does.
	Autostart(ctx context.Context, name string) error
}

// Volumes are the files of a hypervisor's storage pools. A pool that is missing, inactive or not made of files
// is refused.
type Volumes interface {
	Volume(ctx context.Context, pool, name string) (Volume, error)
	// Volumes describes a whole pool, in no order. It costs a round trip for each volume.
	Volumes(ctx context.Context, pool string) ([]Volume, error)
	// CreateVolume makes an empty volume, whole or not at all, and returns its path. Of two callers with one name,
	// one gets ErrExists. A missing backing volume is ErrNotFound.
	CreateVolume(ctx context.Context, pool string, volume Volume) (path string, err error)
	// Upload writes a raw volume from its start, and grows it as needed. A failure leaves a part behind,
	// which nothing tells from the whole.
	Upload(ctx context.Context, pool, name string, content io.Reader) error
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
)

// Event is a domain's change of state.
type Event struct {
	Domain string
	State  State
	// Why is the hypervisor's reason, such as "destroyed". It may be empty.
	Why string
}

// Domain is the definition of a virtual machine.
type Domain struct {
	Name string
	UUID string
	// Mark is kept in the domain's metadata. It is empty for a domain that has none of muster's.
	Mark      string
	CPUs      uint
	MemoryMiB uint
	// Disks become vda, vdb and so on. The domain boots from the first.
	Disks []Disk
	NICs  []NIC
}

// Status is what can change about a domain without defining it again.
type Status struct {
	State     State
	Autostart bool
}

// Disk attaches a volume to a domain.
type Disk struct {
	Path     string
	Format   Format
	ReadOnly bool
}

// NIC is a network interface on either a bridge or a libvirt network.
type NIC struct{ Bridge, Network, Model, MAC string }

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
