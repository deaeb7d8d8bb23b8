package embedded

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/gofrs/flock"
	"github.com/google/renameio/v2"
)

// A retry's store is made as a draft, whose note is in draft.json. No other process opens a draft. Renaming that file to
// store.json makes the store exist, so a process that is killed leaves either a whole store or a draft to be deleted.
const (
	draftFile = "draft.json"
	noteFile  = "store.json"
)

// Init makes the store, unless it exists. If from is not nil, the store begins as a copy of that closed store, and
// stays a draft until Keep.
func (l *Lock) Init(model string, from *Lock) (err error) {
	if l.Exists() {
		return nil
	}
	if model != "" {
		model, err = filepath.Abs(model)
	}
	if err == nil && l.isDraft() {
		err = l.clear()
	}
	name, streams := noteFile, l.path("jetstream")
	if from != nil {
		name = draftFile
	}
	if err == nil {
		note, _ := json.Marshal(Note{V: noteVersion, Secret: rand.Text(), Model: model})
		err = renameio.WriteFile(l.path(name), note, 0o600)
	}
	if err == nil && from != nil {
		err = errors.Join(os.RemoveAll(streams), os.CopyFS(streams, os.DirFS(from.path("jetstream"))), syncTree(streams))
	}
	if err != nil {
		return fmt.Errorf("make a store: %w", err)
	}
	return nil
}

// clear deletes what a draft holds, and last its note.
func (l *Lock) clear() error {
	entries, err := os.ReadDir(string(l.Store))
	for _, entry := range entries {
		if name := entry.Name(); name != "lock" && name != draftFile {
			err = errors.Join(err, os.RemoveAll(l.path(name)))
		}
	}
	if err != nil {
		return err
	}
	return os.Remove(l.path(draftFile))
}

// Keep makes a store of a draft.
func (l *Lock) Keep() error {
	err := os.Rename(l.path(draftFile), l.path(noteFile))
	if err == nil {
		err = errors.Join(syncFile(string(l.Store)), syncFile(filepath.Dir(string(l.Store))))
	}
	if err != nil {
		return fmt.Errorf("make a store: %w", err)
	}
	return nil
}

// Note reads the note of the store, or of its draft.
func (l *Lock) Note() (Note, error) {
	if l.isDraft() {
		return l.readNote(draftFile)
	}
	return l.Store.Note()
}

func (s Store) isDraft() bool {
	_, err := os.Stat(s.path(draftFile))
	return err == nil && !s.Exists()
}

// DeleteDrafts deletes the drafts that killed processes have left. A draft that stays only takes up room.
func DeleteDrafts(data string) {
	drafts, _ := fs.Glob(os.DirFS(filepath.Join(data, "runs")), "*/"+draftFile) // the pattern is sound
	for _, draft := range drafts {
		store := RunStore(data, filepath.Dir(draft))
		file := flock.New(store.path("lock"), flock.SetPermissions(0o600))
		if locked, _ := file.TryLock(); locked && store.isDraft() {
			_ = (&Lock{store, file}).Delete()
		}
		_ = file.Close()
	}
}

// Delete deletes a store that is not open. It first moves the store away, so that another process can make it anew.
// If it is cut short, it leaves a draft.
func (l *Lock) Delete() error {
	if l.Exists() {
		if err := os.Rename(l.path(noteFile), l.path(draftFile)); err != nil {
			return err
		}
	}
	away := filepath.Join(filepath.Dir(string(l.Store)), ".deleted-"+rand.Text())
	if err := os.Rename(string(l.Store), away); err != nil {
		return err
	}
	l.Store = Store(away)
	return errors.Join(os.RemoveAll(l.path("jetstream")), os.RemoveAll(away))
}

func syncTree(root string) error {
	return filepath.WalkDir(root, func(path string, _ fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		return syncFile(path)
	})
}

func syncFile(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	return file.Sync()
}
