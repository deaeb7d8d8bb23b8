package maas

import (
	"path"
	"slices"
	"strings"
)

// Image is what to install. MAAS chooses what is empty.
type Image struct {
	DistroSeries string
	HWEKernel    string
	UserData     string
}

const ubuntu = "ubuntu"

// HasRelease tells whether the machine's installation is of a release, in any spelling that MAAS takes: jammy,
// ubuntu/jammy, 22.04, ubuntu alone, or centos7 for centos70.
func (m Machine) HasRelease(asked string) bool {
	system, release := path.Split(asked)
	switch {
	case system != "" && system != m.OS+"/":
		return false
	case release == m.DistroSeries || release == m.OS:
		return true
	case m.OS == ubuntu: // the record has the release's number only in the kernel's name, such as hwe-22.04-edge
		return strings.Contains(release, ".") && slices.Contains(strings.Split(m.HWEKernel, "-"), release)
	}
	// MAAS takes the start of any other system's release too. But win2012 must not pass for win2012r2, nor one custom
	// image for another.
	rest, isStart := strings.CutPrefix(m.DistroSeries, release)
	return isStart && m.OS != "custom" && strings.Trim(rest, "0123456789") == ""
}
