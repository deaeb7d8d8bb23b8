// Package local runs NATS and muster's services inside this process, on stores under the data directory.
//
//	runs/<id>/   the store of one `muster run`
//	server/      the store of `muster up`
//
// One process at a time has a store open, under its lock file. If it serves the store, it writes its address there.
package local

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/gofrs/flock"
	"github.com/google/renameio/v2"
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
	notes, _ := fs.Glob(os.DirFS(filepath.Join(data, "runs")), "*/store.json") // the pattern is sound
	made := map[string]time.Time{}
	var ids []string
	for _, note := range notes {
		id := filepath.Dir(note)
		if info, err := os.Stat(RunStore(data, id).path("store.json")); err == nil {
			ids, made[id] = append(ids, id), info.ModTime()
		}
	}
	slices.SortFunc(ids, func(a, b string) int { return cmp.Or(made[b].Compare(made[a]), cmp.Compare(b, a)) })
	return ids
}

func (s Store) path(name string) string { return filepath.Join(string(s), name) }

// Exists tells whether the store has been made.
func (s Store) Exists() bool {
	_, err := os.Stat(s.path("store.json"))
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
func (s Store) Note() (note Note, err error) {
	data, err := os.ReadFile(s.path("store.json"))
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
	if err := os.MkdirAll(string(s), 0o700); err != nil {
		return nil, nil, fmt.Errorf("make a store: %w", err)
	}
	file := flock.New(s.path("lock"), flock.SetPermissions(0o600))
	for giveUp := time.After(30 * time.Second); ; {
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

// Init makes the store, unless it exists. from, if not nil, is a closed store whose runs it starts with.
func (l *Lock) Init(model string, from *Lock) (err error) {
	if l.Exists() {
		return nil
	}
	if model != "" {
		model, err = filepath.Abs(model)
	}
	if from != nil {
		streams := l.path("jetstream")
		err = errors.Join(err, os.RemoveAll(streams), os.CopyFS(streams, os.DirFS(from.path("jetstream"))))
	}
	if err == nil {
		note, _ := json.Marshal(Note{V: noteVersion, Secret: rand.Text(), Model: model})
		err = renameio.WriteFile(l.path("store.json"), note, 0o600)
	}
	if err != nil {
		return fmt.Errorf("make a store: %w", err)
	}
	return nil
}
