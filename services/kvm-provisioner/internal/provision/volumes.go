package provision

import (
	"context"
	"errors"
	"regexp"
	"slices"
	"strings"

	"github.com/muster-fleet/muster/internal/backend/hypervisor"
)

// maxName limits the length of a VM's name, so that the names of its volumes fit in a file name.
const maxName = 200

// The suffixes of volume names. The name alone links a volume to its VM, so muster can find a VM's volumes even when
// the domain does not exist. The names are stored on hypervisors, and must never change.
const (
	seedVolume    = "cloud-init"
	consoleVolume = "console.log"
	definedMarker = "defined"
	// unfinishedMarker starts the suffix of the "unfinished" marker (see markers.go). The suffix ends with a hash of the
	// hypervisor's name.
	unfinishedMarker = "unfinished-"
)

// volumeSuffix matches what follows the VM's name in a volume's name. It allows only one dot, so that the volumes of
// ctl01.example are not mistaken for volumes of ctl01. The exception is a rotated console log, such as console.log.1.
var volumeSuffix = regexp.MustCompile(`^([\w-]+\.(qcow2|raw|iso)|console\.log(\.\d+)?)$`)

func (v vm) volumeName(suffix string) string { return "muster." + v.name + "." + suffix }

// ownVolumes returns the VM's volumes, sorted by name. It leaves out the empty marker volumes (see markers.go).
func (v vm) ownVolumes(ctx context.Context) ([]hypervisor.Volume, error) {
	volumes, err := v.conn.Volumes(ctx, v.Pool, v.volumeName(""))
	slices.SortFunc(volumes, func(a, b hypervisor.Volume) int { return strings.Compare(a.Name, b.Name) })
	return slices.DeleteFunc(volumes, func(volume hypervisor.Volume) bool {
		return !volumeSuffix.MatchString(strings.TrimPrefix(volume.Name, v.volumeName("")))
	}), err
}

// ownDisks returns those of the VM's volumes that are disks.
func (v vm) ownDisks(ctx context.Context) ([]hypervisor.Volume, error) {
	volumes, err := v.ownVolumes(ctx)
	return slices.DeleteFunc(volumes, func(v hypervisor.Volume) bool { return !isDisk(v) }), err
}

func isDisk(own hypervisor.Volume) bool {
	return strings.HasSuffix(own.Name, ".qcow2") || strings.HasSuffix(own.Name, ".raw")
}

// ensureRaw returns the path of a raw volume, and creates the volume if it is missing.
func (v vm) ensureRaw(ctx context.Context, name string) (path string, err error) {
	volume, err := v.conn.Volume(ctx, v.Pool, name)
	if errors.Is(err, hypervisor.ErrNotFound) {
		return v.conn.CreateVolume(ctx, v.Pool, hypervisor.Volume{Name: name, Format: hypervisor.Raw})
	}
	return volume.Path, err
}

func (v vm) deleteVolume(ctx context.Context, name string) error {
	return v.task.Change("volume "+name, "deleted", func() error {
		return hypervisor.IgnoreNotFound(v.conn.DeleteVolume(ctx, v.Pool, name))
	})
}
