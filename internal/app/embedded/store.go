// Package embedded runs a NATS server and muster's services inside this process.
//
// The server keeps its streams in a store, which is a directory under the data directory:
//
//	runs/<id>/   the store of one `muster run`
//	server/      the store of `muster up`
//
// Only the process that holds a store's lock file may open the store. If that process listens on a port, it writes its
// address into the store, so that other muster processes can connect to it.
package embedded

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/gofrs/flock"
	"github.com/nats-io/nats.go"

	"github.com/muster-fleet/muster/internal/natsserver/access"
)

const (
	// metadataFile holds a store's Metadata. A store exists if and only if this file does.
	metadataFile    = "store.json"
	metadataVersion = 1

	lockFile    = "lock"
	addressFile = "address"
)

// Store is the directory of a store. The directory need not exist yet.
type Store string

// RunStore returns the store of one run. The id must have passed api.CheckToken.
func RunStore(dataDir, id string) Store { return Store(filepath.Join(dataDir, "runs", id)) }

// ServerStore returns the store of `muster up`.
func ServerStore(dataDir string) Store { return Store(filepath.Join(dataDir, "server")) }

// runID returns the id of the run that the store was created for, or "" for the store of `muster up`.
func (s Store) runID() string {
	if parent, id := filepath.Split(string(s)); filepath.Base(parent) == "runs" {
		return id
	}
	return ""
}

// isServer reports whether the store is that of `muster up`.
func (s Store) isServer() bool { return s != "" && s.runID() == "" }

// RunIDs lists the runs that have a store of their own, newest first.
func RunIDs(dataDir string) []string {
	created := creationTimes(dataDir)
	newestFirst := func(a, b string) int { return cmp.Or(created[b].Compare(created[a]), cmp.Compare(b, a)) }
	return slices.SortedFunc(maps.Keys(created), newestFirst)
}

// creationTimes returns the time at which each run's store was created, by run id.
func creationTimes(dataDir string) map[string]time.Time {
	paths, _ := fs.Glob(os.DirFS(filepath.Join(dataDir, "runs")), "*/"+metadataFile) // fails only for a bad pattern
	created := map[string]time.Time{}
	for _, path := range paths {
		id := filepath.Dir(path)
		if info, err := os.Stat(RunStore(dataDir, id).path(metadataFile)); err == nil {
			created[id] = info.ModTime()
		}
	}
	return created
}

// ServedRunIDs lists the runs whose stores a live process is serving, newest first.
func ServedRunIDs(dataDir string) []string {
	return slices.DeleteFunc(RunIDs(dataDir), func(id string) bool { return !RunStore(dataDir, id).IsServed() })
}

func (s Store) path(name string) string { return filepath.Join(string(s), name) }

func (s Store) newFileLock() *flock.Flock {
	return flock.New(s.path(lockFile), flock.SetPermissions(0o600))
}

// Exists reports whether the store has been created. A store that is still incomplete (a draft) does not count.
func (s Store) Exists() bool {
	_, err := os.Stat(s.path(metadataFile))
	return err == nil
}

// Metadata is the content of a store's store.json.
type Metadata struct {
	// V is the version of the file's format.
	V int `json:"v"`
	// Secret is what the NATS users' passwords are derived from. Storing it keeps the passwords valid across restarts.
	Secret string `json:"secret"`
	// Model is the directory of the reclass model that the run was started with, if any.
	Model string `json:"model,omitempty"`
}

// Metadata reads the store's store.json.
func (s Store) Metadata() (Metadata, error) { return s.readMetadata(metadataFile) }

func (s Store) readMetadata(name string) (metadata Metadata, err error) {
	data, err := os.ReadFile(s.path(name))
	if err == nil {
		err = json.Unmarshal(data, &metadata)
	}
	if err == nil && metadata.V > metadataVersion {
		err = errors.New("the store was written by a newer muster; upgrade muster to use it")
	}
	if err != nil {
		return metadata, fmt.Errorf("open the store %s: %w", s, err)
	}
	return metadata, nil
}

// Lock is a store whose lock file this process holds.
type Lock struct {
	Store
	file *flock.Flock
}

// LockOrConnect takes the store's lock. If another process holds the lock and serves the store, LockOrConnect returns a
// connection to that process instead. The connection closes when the other process ends.
//
// A process that only reads the store opens no port. LockOrConnect waits up to 30 seconds for such a process to finish.
func (s Store) LockOrConnect(ctx context.Context) (*Lock, *nats.Conn, error) {
	file := s.newFileLock()
	timeout := time.After(30 * time.Second)
	for {
		// The directory is created on every attempt, because the lock's previous holder may have deleted the store.
		if err := os.MkdirAll(string(s), 0o700); err != nil {
			return nil, nil, fmt.Errorf("create the store %s: %w", s, err)
		}
		locked, err := file.TryLock()
		if err != nil {
			return nil, nil, fmt.Errorf("lock the store %s: %w", s, err)
		}
		if locked {
			_ = os.Remove(s.path(addressFile)) // a killed process may have left the file behind
			return &Lock{s, file}, nil, nil
		}
		if conn, err := s.connect(access.Operator); err == nil {
			return nil, conn, nil
		}
		select {
		case <-ctx.Done():
			return nil, nil, ctx.Err()
		case <-timeout:
			return nil, nil, fmt.Errorf(
				"another process has %s open, and does not answer; wait for that process to end, or stop it", s)
		case <-time.After(50 * time.Millisecond):
		}
	}
}

// Release removes the store's address file and releases the lock.
func (l *Lock) Release() {
	_ = os.Remove(l.path(addressFile))
	_ = l.file.Close() // if this fails, the lock is released when the process exits
}
