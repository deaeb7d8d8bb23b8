package provision

import (
	"context"
	"errors"
	"regexp"
	"slices"
	"strings"

	"github.com/muster-fleet/muster/internal/backend/hypervisor"
)

// maxName leaves room in a file name for what volumeName adds.
const maxName = 200

// A volume is muster's by its name alone, so that it is known for the VM's also before and after there is a domain.
// The names are stored on hypervisors, and must never change.
const (
	seedVolume    = "cloud-init"
	consoleVolume = "console.log"
	claimVolume   = "defined"
	// unfinishedVolume is followed by a hash of the hypervisor's name.
	unfinishedVolume = "unfinished-"
)

// volumeSuffix has one dot, so that the volumes of ctl01.example are not taken for those of ctl01. Only the logs that
// virtlogd has rotated have a second.
var volumeSuffix = regexp.MustCompile(`^([\w-]+\.(qcow2|raw|iso)|console\.log(\.\d+)?)$`)

func (v vm) volumeName(suffix string) string { return "muster." + v.name + "." + suffix }

// ownVolumes returns the VM's volumes in the order of their names. The markers are not among them.
func (v vm) ownVolumes(ctx context.Context) ([]hypervisor.Volume, error) {
	volumes, err := v.conn.Volumes(ctx, v.Pool, v.volumeName(""))
	slices.SortFunc(volumes, func(a, b hypervisor.Volume) int { return strings.Compare(a.Name, b.Name) })
	return slices.DeleteFunc(volumes, func(volume hypervisor.Volume) bool {
		return !volumeSuffix.MatchString(strings.TrimPrefix(volume.Name, v.volumeName("")))
	}), err
}

func isDisk(own hypervisor.Volume) bool {
	return strings.HasSuffix(own.Name, ".qcow2") || strings.HasSuffix(own.Name, ".raw")
}

// ensureRaw returns the path of a raw volume, which it makes if need be.
func (v vm) ensureRaw(ctx context.Context, name string) (path string, err error) {
	volume, err := v.conn.Volume(ctx, v.Pool, name)
	if errors.Is(err, hypervisor.ErrNotFound) {
		return v.conn.CreateVolume(ctx, v.Pool, hypervisor.Volume{Name: name, Format: hypervisor.Raw})
	}
	return volume.Path, err
}

func (v vm) deleteVolume(ctx context.Context, name string) error {
	return v.task.Change("volume "+name, "deleted", func() error {
		return hypervisor.UnlessMissing(v.conn.DeleteVolume(ctx, v.Pool, name))
	})
}
