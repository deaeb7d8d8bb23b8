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
// muster therefore records the status of a VM's disks in the pool itself, with two empty volumes called markers:
//
//   - The "unfinished" marker exists from before the first disk is created until the domain is defined. No guest has
//     written to the disks yet, so vm.absent may delete them, but only on the hypervisor that the marker names.
//   - The "defined" marker exists from then until muster removes the domain. While it exists, vm.present refuses to
//     define a second domain on the disks.
//
// Disks with neither marker may belong to a domain on any hypervisor. Creating or deleting a marker is not reported as
// a change to the VM.

var markerSuffix = regexp.MustCompile(`^(` + definedMarker + `|` + unfinishedMarker + `[0-9a-f]+)$`)

func (v vm) unfinishedName() string {
	sum := sha256.Sum256([]byte(v.host))
	return v.volumeName(fmt.Sprintf("%s%x", unfinishedMarker, sum[:6]))
}

// markUnfinished creates the "unfinished" marker: an empty volume which records that no guest has used the VM's disks
// yet. It does nothing if the VM already has a disk.
func (v vm) markUnfinished(ctx context.Context) error {
	if err := v.conn.Refresh(ctx, v.Pool); err != nil { // another hypervisor may have created a disk
		return err
	}
	volumes, err := v.ownVolumes(ctx)
	if err != nil || slices.ContainsFunc(volumes, isDisk) {
		return err
	}
	_, err = v.ensureRaw(ctx, v.unfinishedName())
	return err
}

// markDefined creates the "defined" marker: an empty volume which records that a domain owns the VM's disks. It also
// deletes any "unfinished" marker.
func (v vm) markDefined(ctx context.Context) error {
	marked, err := v.hasVolume(ctx, v.volumeName(definedMarker))
	if err != nil || marked || v.task.Check {
		return err
	}
	if err := v.deleteMarkers(ctx); err != nil {
		return err
	}
	return v.task.Begin(func() error {
		_, err := v.ensureRaw(ctx, v.volumeName(definedMarker))
		return err
	})
}

// deleteMarkers deletes the empty volumes that record the status of the VM's disks. It succeeds if libvirt refuses to
// list the pool, because muster cannot have created markers in such a pool.
func (v vm) deleteMarkers(ctx context.Context) error {
	volumes, err := v.conn.Volumes(ctx, v.Pool, v.volumeName(""))
	if hypervisor.IsRefusal(err) {
		return nil
	}
	if err != nil || v.task.Check {
		return err
	}
	for _, volume := range volumes {
		if !markerSuffix.MatchString(strings.TrimPrefix(volume.Name, v.volumeName(""))) {
			continue
		}
		remove := func() error { return hypervisor.IgnoreNotFound(v.conn.DeleteVolume(ctx, v.Pool, volume.Name)) }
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
