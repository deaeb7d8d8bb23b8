package provision

import (
	"path"
	"slices"
	"strings"

	"github.com/muster-fleet/muster/internal/backend/hypervisor"
)

// describeDependent describes a domain or overlay that would break if one of the volumes were deleted or written to. It
// returns "" if there is none. It ignores:
//   - the VM's own domain;
//   - an overlay that is itself one of the volumes;
//   - another domain that shares a disk which muster did not create.
func (v vm) describeDependent(uses []hypervisor.FileUse, volumes []hypervisor.Volume) string {
	paths, ownNames := map[string]bool{}, map[string]bool{}
	for _, volume := range volumes {
		paths[volume.Path] = true
		// Compare files by name, not by path, because a symlink or a second mount gives a file several paths. The names of
		// muster's volumes are unique.
		ownNames[volume.Name] = strings.HasPrefix(volume.Name, v.volumeName(""))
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
