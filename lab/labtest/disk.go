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

// roomy is more than muster's streams reserve. A tmpfs takes only the memory that its files need.
const roomy = "size=16g"

// Disk is a file system in memory that a test can fill.
type Disk struct {
	t   testing.TB
	dir string
}

// MountDisk mounts a disk on a new directory until the test ends. It needs RunIsolated.
func MountDisk(t testing.TB, dir string) *Disk {
	t.Helper()
	needIsolation(t)
	require.NoError(t, os.MkdirAll(dir, 0o700))
	require.NoError(t, syscall.Mount("tmpfs", dir, "tmpfs", 0, roomy+",mode=700"))
	t.Cleanup(func() { assert.NoError(t, syscall.Unmount(dir, syscall.MNT_DETACH)) })
	return &Disk{t, dir}
}

// Fill shrinks the disk to a little more than it holds, and takes the rest with a file.
func (d *Disk) Fill() (free func()) {
	const rest = 4 << 20
	var usage syscall.Statfs_t
	require.NoError(d.t, syscall.Statfs(d.dir, &usage))
	d.resize(fmt.Sprint("size=", int64(usage.Blocks-usage.Bfree)*usage.Bsize+rest))
	filler := filepath.Join(d.dir, "filler")
	require.ErrorIs(d.t, os.WriteFile(filler, make([]byte, 4*rest), 0o600), syscall.ENOSPC)
	return func() {
		require.NoError(d.t, os.Remove(filler))
		d.resize(roomy)
	}
}

func (d *Disk) resize(size string) {
	require.NoError(d.t, syscall.Mount("", d.dir, "", syscall.MS_REMOUNT, size))
}
