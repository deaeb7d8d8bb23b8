package kubelab

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/lab/labtest"
)

// controllers are the cgroup v1 controllers in which a node gets a cgroup of its own. memory is not among them, so that
// a node stays within the test's own memory limit.
var controllers = []string{"cpu", "cpuacct", "cpuset", "devices", "freezer", "pids", "blkio"}

// newCgroups makes a cgroup for each controller, below the test's own, and returns their directories. They are removed
// when the test ends, with any cgroups that have been made inside them.
func newCgroups(t testing.TB, name string) (dirs []string) {
	own, err := os.ReadFile("/proc/self/cgroup")
	require.NoError(t, err)
	for _, controller := range controllers {
		match := regexp.MustCompile(`(?m)^\d+:` + controller + `:(.*)$`).FindSubmatch(own)
		if match == nil {
			labtest.Missing(t, "a cgroup v1 hierarchy for the controller "+controller+" alone")
		}
		parent := filepath.Join("/sys/fs/cgroup", controller, string(match[1]))
		dir := filepath.Join(parent, name)
		require.NoError(t, os.Mkdir(dir, 0o755))
		t.Cleanup(func() { Until(t, dir+" is removed", func() bool { return removeCgroup(dir) }) })
		dirs = append(dirs, dir)
		if controller != "cpuset" {
			continue
		}
		for _, file := range []string{"cpuset.cpus", "cpuset.mems"} { // no process can join a cpuset that lacks these
			value, err := os.ReadFile(filepath.Join(parent, file))
			require.NoError(t, err)
			require.NoError(t, os.WriteFile(filepath.Join(dir, file), value, 0o600))
		}
	}
	return dirs
}

// removeCgroup removes a cgroup and those inside it, deepest first. It returns false while any of them has a process.
func removeCgroup(root string) bool {
	var dirs []string
	err := filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			dirs = append(dirs, path)
		}
		return err
	})
	slices.Reverse(dirs)
	return err == nil && !slices.ContainsFunc(dirs, func(dir string) bool { return os.Remove(dir) != nil })
}
