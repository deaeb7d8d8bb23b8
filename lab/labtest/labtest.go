// Package labtest is what the lab's tests share: where the peers and the samples are, and processes that end with
// the test that started them.
package labtest

import (
	"fmt"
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

// Tools returns the directory that lab/install.sh fills.
func Tools() string {
	if dir := os.Getenv("MUSTER_LAB_TOOLS"); dir != "" {
		return dir
	}
	cache, _ := os.UserCacheDir()
	return filepath.Join(cache, "muster-lab")
}

// Missing ends a test that lacks a peer: with a failure under CI, and otherwise by skipping it.
func Missing(t testing.TB, what string) {
	t.Helper()
	if os.Getenv("CI") != "" {
		t.Fatalf("%s is missing; see lab/README.md", what)
	}
	t.Skipf("%s is missing; see lab/README.md", what)
}

// Samples returns the directory of real models and recorded answers, which are kept outside the repository.
func Samples(t testing.TB) string {
	t.Helper()
	dir := os.Getenv("MUSTER_LAB_SAMPLES")
	if dir == "" {
		dir = filepath.Join(Root(), "..", "shared", "samples")
	}
	if _, err := os.Stat(dir); err != nil {
		Missing(t, "the samples directory "+dir)
	}
	return dir
}

// Program returns the path of a peer's program, from the lab's tools or else from PATH.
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

var portsTaken atomic.Int32

// FreePort returns a loopback port that nothing listens on. It is below the kernel's ephemeral range, so that no
// connection takes it before its peer does, and each process starts somewhere else.
func FreePort(t testing.TB) int {
	t.Helper()
	const first, count = 10000, 20000
	for range count {
		port := first + (os.Getpid()*211+int(portsTaken.Add(1)))%count
		if l, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", port)); err == nil {
			require.NoError(t, l.Close())
			return port
		}
	}
	t.Fatal("no port is free")
	return 0
}
