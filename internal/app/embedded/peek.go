package embedded

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/gofrs/flock"
	"github.com/nats-io/nats.go"

	"github.com/muster-fleet/muster/internal/natsserver/access"
	"github.com/muster-fleet/muster/internal/natsserver/broker"
	"github.com/muster-fleet/muster/pkg/api"
)

// This file lets a process look at a store without keeping its lock, and without writing to it.

// ErrChanged means that another process wrote to a store while it was being copied.
var ErrChanged = errors.New("another process is writing to the store")

// IsServed reports whether a process serves the store on a port. That process may be frozen.
func (s Store) IsServed() bool {
	if _, err := s.Address(); err != nil {
		return false
	}
	// A killed process leaves its address file behind, so only a held lock proves that the process is alive.
	file := flock.New(s.path(lockFile), flock.SetFlag(os.O_RDONLY))
	defer file.Close()
	wasFree, err := file.TryRLock()
	return err == nil && !wasFree
}

// ConnectToRead connects to the process that serves the store, as a user that can only read.
func (s Store) ConnectToRead() (*nats.Conn, error) { return s.connect(access.Dashboard) }

// Version identifies the state of a store. It changes when a process starts or stops serving the store, and when the
// store's runs change. A process that only reads the store does not change it.
type Version struct {
	files string
	// Written is when the log was last written.
	Written time.Time
}

// Equal reports whether two versions of a store are the same.
func (v Version) Equal(other Version) bool { return v.files == other.files }

// Version returns the store's present version. It is quick, because it reads no file.
func (s Store) Version() (v Version) {
	messages := filepath.Join(broker.StreamDir(string(s), api.StreamLog), "msgs")
	blocks, _ := fs.Glob(os.DirFS(messages), "*.blk") // fails only for a bad pattern
	paths := []string{s.path(metadataFile), s.path(addressFile), s.path(checkpointFile)}
	for _, block := range blocks {
		path := filepath.Join(messages, block)
		paths = append(paths, path)
		if info, err := os.Stat(path); err == nil && info.ModTime().After(v.Written) {
			v.Written = info.ModTime()
		}
	}
	v.files = describeFiles(paths)
	return v
}

// describeFiles returns a text that changes if one of the files is created, written or deleted.
func describeFiles(paths []string) string {
	var text strings.Builder
	for _, path := range paths {
		if info, err := os.Stat(path); err == nil {
			fmt.Fprintln(&text, path, info.Size(), info.ModTime().UnixNano())
		}
	}
	return text.String()
}

// CopyToRead copies the store into the empty data directory dataDir, and returns the copy. NATS writes to every store
// that it opens, so only a copy can be opened without the lock. It returns an error if the store has lost data.
func (s Store) CopyToRead(dataDir string) (Store, error) {
	clone := ServerStore(dataDir)
	if id := s.runID(); id != "" {
		clone = RunStore(dataDir, id)
	}
	paths, err := s.filesToRead()
	before := describeFiles(paths)
	for _, path := range paths {
		if err == nil {
			name, _ := filepath.Rel(string(s), path) // cannot fail: the path is inside the store
			err = copyFile(path, clone.path(name))
		}
	}
	paths, _ = s.filesToRead()
	if errors.Is(err, fs.ErrNotExist) || describeFiles(paths) != before {
		return "", ErrChanged
	}
	if err != nil {
		return "", fmt.Errorf("copy the store to read it: %w", err)
	}
	found, err := clone.inspect()
	if err == nil && len(found.losses) > 0 {
		err = s.completeRepairCommand(found.losses[0].Err())
	}
	return clone, err
}

// filesToRead lists the files that a reader of the store's runs needs. It leaves out the consumers, the leases and the
// tasks' output.
func (s Store) filesToRead() (paths []string, err error) {
	for _, name := range []string{metadataFile, checkpointFile} {
		if _, err := os.Stat(s.path(name)); err == nil {
			paths = append(paths, s.path(name))
		}
	}
	streams := broker.StreamDir(string(s), "")
	err = filepath.WalkDir(streams, func(path string, entry fs.DirEntry, err error) error {
		switch {
		case errors.Is(err, fs.ErrNotExist):
		case err != nil:
			return err
		case !entry.IsDir():
			paths = append(paths, path)
		case entry.Name() == "obs", entry.Name() == leasesStream, entry.Name() == api.StreamText:
			return fs.SkipDir
		}
		return nil
	})
	return paths, err
}

func copyFile(from, to string) error {
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer source.Close()
	if err := os.MkdirAll(filepath.Dir(to), 0o700); err != nil {
		return err
	}
	target, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(target, source)
	return errors.Join(err, target.Close())
}
