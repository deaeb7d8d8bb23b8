// Package labtest has the helpers that all lab tests share. It finds the sample data and the peers, which are the real
// programs that muster is tested against. It also provides processes, disks and networks that are cleaned up when the
// test ends.
package labtest

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
)

// Root returns the root of the checkout.
func Root() string {
	_, file, _, _ := runtime.Caller(0)
	return filepath.Dir(filepath.Dir(filepath.Dir(file)))
}

// Tools returns the directory into which lab/install.sh installs the real programs that muster is tested against.
func Tools() string {
	if dir := os.Getenv("MUSTER_LAB_TOOLS"); dir != "" {
		return dir
	}
	cache, _ := os.UserCacheDir()
	return filepath.Join(cache, "muster-lab")
}

// Missing ends a test because something that the test needs is not available. The test fails if the environment
// variable CI is set, and is skipped otherwise.
func Missing(t testing.TB, what string) {
	t.Helper()
	if os.Getenv("CI") != "" {
		t.Fatalf("%s is missing; see lab/README.md", what)
	}
	t.Skipf("%s is missing; see lab/README.md", what)
}

// Sample returns the path of a file or directory among the samples, which are other people's models and are kept outside
// the repository. If there are no samples and MUSTER_LAB_SAMPLES is not set, the test is skipped, even under CI. Otherwise
// the test fails if the path does not exist.
func Sample(t testing.TB, path ...string) string {
	t.Helper()
	dir := os.Getenv("MUSTER_LAB_SAMPLES")
	if dir == "" {
		dir = filepath.Join(Root(), "..", "shared", "samples")
		if _, err := os.Lstat(dir); errors.Is(err, fs.ErrNotExist) {
			t.Skipf(`this test needs the sample %s; "Samples" in lab/README.md says how to get it`, filepath.Join(path...))
		}
	}
	require.True(t, filepath.IsAbs(dir), "MUSTER_LAB_SAMPLES must be an absolute path, not %s", dir)
	sample := filepath.Join(dir, filepath.Join(path...))
	_, err := os.Stat(sample)
	require.NoError(t, err, `a sample is missing; see "Samples" in lab/README.md`)
	return sample
}

// Program returns the path of an external program, such as nats-server. It searches the Tools directory, then PATH,
// then /usr/sbin.
func Program(t testing.TB, name string) string {
	t.Helper()
	for _, candidate := range []string{filepath.Join(Tools(), "bin", name), name, filepath.Join("/usr/sbin", name)} {
		if path, err := exec.LookPath(candidate); err == nil {
			return path
		}
	}
	Missing(t, "the program "+name)
	return ""
}

var portsTried atomic.Int32

// FreePort returns a loopback port that nothing listens on. The port is below the kernel's ephemeral range, so no
// outgoing connection can take it before the caller listens on it. The search starts at a port derived from the PID, so
// that concurrent test processes rarely pick the same port.
func FreePort(t testing.TB) int {
	t.Helper()
	const first, count = 10000, 20000
	for range count {
		port := first + (os.Getpid()*211+int(portsTried.Add(1)))%count
		if l, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", port)); err == nil {
			require.NoError(t, l.Close())
			return port
		}
	}
	t.Fatalf("no loopback port from %d to %d is free", first, first+count-1)
	return 0
}
