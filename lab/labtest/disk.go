package labtest

import (
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// fullSize is the size of a disk that has not been filled. It is more than muster's streams reserve. A tmpfs uses only
// as much memory as its files need.
const fullSize = "size=16g"

// Disk is an in-memory file system that a test can fill up.
type Disk struct {
	t   testing.TB
	dir string
}

// MountDisk creates dir and mounts a Disk on it until the test ends. The package's TestMain must call RunIsolated.
func MountDisk(t testing.TB, dir string) *Disk {
	t.Helper()
	RequireIsolation(t)
	require.NoError(t, os.MkdirAll(dir, 0o700))
	require.NoError(t, syscall.Mount("tmpfs", dir, "tmpfs", 0, fullSize+",mode=700"))
	t.Cleanup(func() { assert.NoError(t, syscall.Unmount(dir, syscall.MNT_DETACH)) })
	return &Disk{t, dir}
}

// Fill makes the disk full. It shrinks the disk to a little more than is in use, and writes a file into the remaining
// space. Calling free removes that file and restores the disk's size.
func (d *Disk) Fill() (free func()) {
	const headroom = 4 << 20
	var usage syscall.Statfs_t
	require.NoError(d.t, syscall.Statfs(d.dir, &usage))
	d.resize(fmt.Sprint("size=", int64(usage.Blocks-usage.Bfree)*usage.Bsize+headroom))
	filler := filepath.Join(d.dir, "filler")
	require.ErrorIs(d.t, os.WriteFile(filler, make([]byte, 4*headroom), 0o600), syscall.ENOSPC)
	return func() {
		require.NoError(d.t, os.Remove(filler))
		d.resize(fullSize)
	}
}

func (d *Disk) resize(size string) {
	require.NoError(d.t, syscall.Mount("", d.dir, "", syscall.MS_REMOUNT, size))
}
