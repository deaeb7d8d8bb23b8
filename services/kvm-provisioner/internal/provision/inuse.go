package provision

import (
	"context"
	"errors"
	"path"
	"slices"
	"strings"

	"github.com/muster-fleet/muster/internal/hypervisor"
)

// dependent describes what would break if one of some volumes were deleted or written to, or returns "". The VM's own
// domain does not count, nor does an overlay among the volumes. Nor does a domain that shares another tool's disk.
func (v vm) dependent(uses []hypervisor.Use, volumes []hypervisor.Volume) string {
	paths, ownNames := map[string]bool{}, map[string]bool{}
	for _, volume := range volumes {
		// A name of muster's is unique, and finds the file also where a link or a second mount gives it another path.
		paths[volume.Path], ownNames[volume.Name] = true, strings.HasPrefix(volume.Name, v.volumeName(""))
	}
	var found []string
	for _, use := range uses {
		switch name := path.Base(use.File); {
		case use.Overlay == "" && use.Domain != v.name && ownNames[name]:
			found = append(found, "the domain "+use.Domain+" on "+v.host+" depends on "+name)
		case use.Overlay != "" && !paths[use.Overlay] && (ownNames[name] || paths[use.File]):
			found = append(found, "the overlay "+use.Overlay+" on "+v.host+" depends on "+name)
		}
	}
	if found == nil {
		return ""
	}
	return slices.Min(found)
}

// The claim is an empty volume that exists for as long as the VM's domain does. Hypervisors that share a pool cannot
// see each other's domains, and libvirt cannot always tell that a pool is shared. But they all see the claim.

// claim makes the claim unless it exists. It is no change to the VM, and is not reported as one.
func (v vm) claim(ctx context.Context) error {
	claimed, err := v.claimed(ctx)
	if err != nil || claimed || v.task.Check {
		return err
	}
	return v.task.Begin(func() error {
		_, err := v.ensureRaw(ctx, v.volumeName(claimVolume))
		return err
	})
}

func (v vm) claimed(ctx context.Context) (bool, error) {
	_, err := v.conn.Volume(ctx, v.Pool, v.volumeName(claimVolume))
	if errors.Is(err, hypervisor.ErrNotFound) {
		return false, nil
	}
	return err == nil, err
}

// unclaim also passes over a pool that libvirt refuses, in which there can be no claim.
func (v vm) unclaim(ctx context.Context) error {
	claimed, err := v.claimed(ctx)
	if hypervisor.Refused(err) {
		return nil
	}
	if err != nil || !claimed || v.task.Check {
		return err
	}
	return v.task.Begin(func() error {
		return hypervisor.UnlessMissing(v.conn.DeleteVolume(ctx, v.Pool, v.volumeName(claimVolume)))
	})
}
