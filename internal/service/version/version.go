// Package version says which build of muster is running.
//
// It reads only the build information that the go command records in an executable. So `go install` and a Debian package
// report the same version for the same commit.
package version

import (
	"cmp"
	"fmt"
	"runtime"
	"runtime/debug"
)

// Build describes an executable.
type Build struct {
	// Version is a tag, or Go's pseudo-version of a commit. It is "(devel)" if the build recorded neither.
	Version  string `json:"version"`
	Go       string `json:"go"`
	Platform string `json:"platform"`
}

// Running describes this executable.
func Running() Build {
	var version string
	if info, ok := debug.ReadBuildInfo(); ok {
		version = info.Main.Version
	}
	return Build{Version: cmp.Or(version, "(devel)"), Go: runtime.Version(), Platform: runtime.GOOS + "/" + runtime.GOARCH}
}

func (b Build) String() string { return fmt.Sprintf("%s (%s %s)", b.Version, b.Go, b.Platform) }
