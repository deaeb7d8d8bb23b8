// Package embedded runs NATS and muster's services inside this process, on stores under the data directory.
//
//	runs/<id>/   the store of one `muster run`
//	server/      the store of `muster up`
//
// One process at a time has a store open, under its lock file. If it serves the store, it writes its address there.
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
)

const noteVersion = 1

// Store is the directory of a store, which need not exist yet.
type Store string

// RunStore returns the store of one run. The id must have passed api.CheckToken.
func RunStore(data, id string) Store { return Store(filepath.Join(data, "runs", id)) }

// ServerStore returns the store of `muster up`.
func ServerStore(data string) Store { return Store(filepath.Join(data, "server")) }

// RunIDs lists the runs that have a store, newest first.
func RunIDs(data string) []string {
	made := madeAt(data)
	newestFirst := func(a, b string) int { return cmp.Or(made[b].Compare(made[a]), cmp.Compare(b, a)) }
	return slices.SortedFunc(maps.Keys(made), newestFirst)
}

// madeAt returns when the store of each run was made, by id.
func madeAt(data string) map[string]time.Time {
	notes, _ := fs.Glob(os.DirFS(filepath.Join(data, "runs")), "*/"+noteFile) // the pattern is sound
	made := map[string]time.Time{}
	for _, note := range notes {
		id := filepath.Dir(note)
		if info, err := os.Stat(RunStore(data, id).path(noteFile)); err == nil {
			made[id] = info.ModTime()
		}
	}
	return made
}

// Driven lists the runs whose stores a process is serving.
func Driven(data string) []string {
	return slices.DeleteFunc(RunIDs(data), func(id string) bool {
		store := RunStore(data, id)
		if _, err := store.Address(); err != nil {
			return true
		}
		file := flock.New(store.path("lock"), flock.SetPermissions(0o600))
		defer file.Close()
		free, _ := file.TryLock() // a process that was killed leaves its address behind
		return free
	})
}

func (s Store) path(name string) string { return filepath.Join(string(s), name) }

// Exists tells whether the store has been made.
func (s Store) Exists() bool {
	_, err := os.Stat(s.path(noteFile))
	return err == nil
}

// Note is what a store remembers besides its streams.
type Note struct {
	V int `json:"v"`
	// Secret gives the users' passwords. It stays the same, so that they outlast a restart.
	Secret string `json:"secret"`
	// Model is the directory that the run's plan came from.
	Model string `json:"model,omitempty"`
}

// Note reads the store's note.
func (s Store) Note() (Note, error) { return s.readNote(noteFile) }

func (s Store) readNote(name string) (note Note, err error) {
	data, err := os.ReadFile(s.path(name))
	if err == nil {
		err = json.Unmarshal(data, &note)
	}
	if err == nil && note.V > noteVersion {
		err = errors.New("a newer muster wrote it")
	}
	if err != nil {
		return note, fmt.Errorf("open the store %s: %w", s, err)
	}
	return note, nil
}

// Lock is a store that this process has to itself.
type Lock struct {
	Store
	file *flock.Flock
}

// Reach locks the store or else, if another process serves it, connects to that. The connection closes when that
// process ends. One that only reads the store is waited for.
func (s Store) Reach(ctx context.Context) (*Lock, *nats.Conn, error) {
	file := flock.New(s.path("lock"), flock.SetPermissions(0o600))
	for giveUp := time.After(30 * time.Second); ; {
		if err := os.MkdirAll(string(s), 0o700); err != nil { // the process that had the lock may have deleted the store
			return nil, nil, fmt.Errorf("make a store: %w", err)
		}
		if locked, err := file.TryLock(); err != nil {
			return nil, nil, fmt.Errorf("lock %s: %w", s, err)
		} else if locked {
			_ = os.Remove(s.path("address")) // left by a process that was killed, if there at all
			return &Lock{s, file}, nil, nil
		}
		if conn, err := s.connect(); err == nil {
			return nil, conn, nil
		}
		select {
		case <-ctx.Done():
			return nil, nil, ctx.Err()
		case <-giveUp:
			return nil, nil, fmt.Errorf("another process has %s open, and does not answer", s)
		case <-time.After(50 * time.Millisecond):
		}
	}
}

// Release lets others have the store.
func (l *Lock) Release() {
	_ = os.Remove(l.path("address"))
	_ = l.file.Close() // as the end of the process would
}
