package embedded

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/gofrs/flock"
)

const copyPrefix = "muster-copy-"

// Copy is a private temporary directory for Store.CopyToRead. It is locked while it is in use, so that
// DeleteAbandonedCopies can tell it from one that a killed process left behind.
type Copy struct {
	Dir  string
	lock *flock.Flock
}

// NewCopy creates an empty Copy.
func NewCopy() (*Copy, error) {
	for {
		dir, err := os.MkdirTemp("", copyPrefix)
		if err != nil {
			return nil, fmt.Errorf("copy the store to read it: %w", err)
		}
		c, err := lockCopy(dir)
		_, gone := os.Stat(dir)
		switch {
		case gone != nil, c == nil && err == nil:
			continue // another process took the directory for an abandoned one, just before it was locked
		case err != nil:
			_ = os.RemoveAll(dir)
			return nil, fmt.Errorf("copy the store to read it: %w", err)
		}
		return c, nil
	}
}

// lockCopy returns nil if the directory is in use.
func lockCopy(dir string) (*Copy, error) {
	lock := Store(dir).newFileLock()
	if locked, err := lock.TryLock(); !locked {
		return nil, err
	}
	return &Copy{dir, lock}, nil
}

// Delete deletes the directory. If that fails, DeleteAbandonedCopies tries again.
func (c *Copy) Delete() {
	_ = os.RemoveAll(c.Dir)
	_ = c.lock.Close()
}

// DeleteAbandonedCopies deletes the copies that this user's killed processes have left behind. They hold secrets.
func DeleteAbandonedCopies() {
	entries, _ := os.ReadDir(os.TempDir())
	for _, entry := range entries {
		random, named := strings.CutPrefix(entry.Name(), copyPrefix)
		if !named || random == "" || strings.Trim(random, "0123456789") != "" || !entry.IsDir() {
			continue
		}
		if info, err := entry.Info(); err != nil || int(info.Sys().(*syscall.Stat_t).Uid) != os.Geteuid() {
			continue
		}
		if c, _ := lockCopy(filepath.Join(os.TempDir(), entry.Name())); c != nil {
			c.Delete()
		}
	}
}
