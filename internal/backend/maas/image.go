package maas

import (
	"path"
	"slices"
	"strings"
)

// Image says what to install on a machine. MAAS uses its defaults for empty fields.
type Image struct {
	DistroSeries string
	HWEKernel    string
	UserData     string
}

const ubuntu = "ubuntu"

// HasRelease reports whether the machine has the given OS release installed. It accepts every spelling that MAAS
// accepts: "jammy", "ubuntu/jammy", "22.04", just "ubuntu", or "centos7" for centos70.
func (m Machine) HasRelease(asked string) bool {
	system, release := path.Split(asked)
	switch {
	case system != "" && system != m.OS+"/":
		return false
	case release == m.DistroSeries || release == m.OS:
		return true
	case m.OS == ubuntu:
		// The release number appears only in the kernel's name, such as hwe-22.04-edge.
		return strings.Contains(release, ".") && slices.Contains(strings.Split(m.HWEKernel, "-"), release)
	}
	// For other systems, MAAS also accepts a prefix of the release's name. We accept a prefix only if the rest is
	// digits, so that win2012 does not match win2012r2. The name of a custom image must match exactly.
	rest, isPrefix := strings.CutPrefix(m.DistroSeries, release)
	return isPrefix && m.OS != "custom" && strings.Trim(rest, "0123456789") == ""
}
