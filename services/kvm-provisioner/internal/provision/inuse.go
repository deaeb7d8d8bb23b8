package provision

import (
	"path"
	"slices"
	"strings"

	"github.com/muster-fleet/muster/internal/backend/hypervisor"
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
