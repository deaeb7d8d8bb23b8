package provision

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/muster-fleet/muster/internal/backend/hypervisor"
)

// Hypervisors that share a pool cannot see each other's domains, and libvirt cannot always tell that a pool is shared.
// So two empty volumes, called markers, say what a VM's disks are to every hypervisor that sees them:
//
//   - The unfinished marker exists from before the first disk is made until the domain is defined. No guest has written
//     to such disks, so vm.absent may delete them, on the hypervisor that the marker names.
//   - The claim exists from then until muster removes the domain. vm.present makes no second domain on such disks.
//
// Disks with neither marker may belong to a domain anywhere. A marker is no change to the VM, and is not reported as one.

var markerSuffix = regexp.MustCompile(`^(` + claimVolume + `|` + unfinishedVolume + `[0-9a-f]+)$`)

func (v vm) unfinishedName() string {
	sum := sha256.Sum256([]byte(v.host))
	return v.volumeName(fmt.Sprintf("%s%x", unfinishedVolume, sum[:6]))
}

// markUnfinished makes the unfinished marker, unless the VM has a disk already.
func (v vm) markUnfinished(ctx context.Context) error {
	if err := v.conn.Refresh(ctx, v.Pool); err != nil { // another hypervisor may have made a disk
		return err
	}
	volumes, err := v.ownVolumes(ctx)
	if err != nil || slices.ContainsFunc(volumes, isDisk) {
		return err
	}
	_, err = v.ensureRaw(ctx, v.unfinishedName())
	return err
}

// claim puts the claim in place of any unfinished marker.
func (v vm) claim(ctx context.Context) error {
	claimed, err := v.hasVolume(ctx, v.volumeName(claimVolume))
	if err != nil || claimed || v.task.Check {
		return err
	}
	if err := v.deleteMarkers(ctx); err != nil {
		return err
	}
	return v.task.Begin(func() error {
		_, err := v.ensureRaw(ctx, v.volumeName(claimVolume))
		return err
	})
}

// deleteMarkers passes over a pool that libvirt refuses, in which there can be no marker.
func (v vm) deleteMarkers(ctx context.Context) error {
	volumes, err := v.conn.Volumes(ctx, v.Pool, v.volumeName(""))
	if hypervisor.Refused(err) {
		return nil
	}
	if err != nil || v.task.Check {
		return err
	}
	for _, volume := range volumes {
		if !markerSuffix.MatchString(strings.TrimPrefix(volume.Name, v.volumeName(""))) {
			continue
		}
		remove := func() error { return hypervisor.UnlessMissing(v.conn.DeleteVolume(ctx, v.Pool, volume.Name)) }
		if err := v.task.Begin(remove); err != nil {
			return err
		}
	}
	return nil
}

func (v vm) hasVolume(ctx context.Context, name string) (bool, error) {
	_, err := v.conn.Volume(ctx, v.Pool, name)
	if errors.Is(err, hypervisor.ErrNotFound) {
		return false, nil
	}
	return err == nil, err
}
