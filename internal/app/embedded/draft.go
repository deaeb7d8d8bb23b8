package embedded

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"
)

// draftFile takes the place of store.json in a draft, which is a store that is not complete yet.
//
// The store of a retry begins as a draft. No other process opens a draft. Renaming draft.json to store.json turns the
// draft into a store in one step. So a killed process leaves either a complete store, or a draft that can be deleted.
const draftFile = "draft.json"

// Create creates an empty store, unless the store exists. model is the directory of the run's reclass model, or "".
func (l *Lock) Create(model string) error {
	if l.Exists() {
		return nil
	}
	if err := l.writeNewMetadata(metadataFile, model); err != nil {
		return fmt.Errorf("create the store %s: %w", l.Store, err)
	}
	return nil
}

// CreateDraft creates this store as a copy of another store's streams. This store must not exist yet, and no NATS server
// may have the other store open. The copy is a draft, which no other process opens, until CommitDraft is called.
func (l *Lock) CreateDraft(model string, from *Lock) error {
	err := l.writeNewMetadata(draftFile, model)
	if err == nil {
		streams := l.path("jetstream")
		err = errors.Join(os.RemoveAll(streams), os.CopyFS(streams, os.DirFS(from.path("jetstream"))), syncTree(streams))
	}
	if err != nil {
		return fmt.Errorf("create the store %s: %w", l.Store, err)
	}
	return nil
}

// writeNewMetadata writes metadata with a new secret to the named file. If a killed process has left an incomplete store
// (a draft) in the directory, that store's files are deleted first.
func (l *Lock) writeNewMetadata(name, model string) (err error) {
	if model != "" {
		if model, err = filepath.Abs(model); err != nil {
			return err
		}
	}
	if l.isDraft() {
		if err := l.clearDraft(); err != nil {
			return err
		}
	}
	data, _ := json.Marshal(Metadata{V: metadataVersion, Secret: rand.Text(), Model: model}) // cannot fail
	return renameio.WriteFile(l.path(name), data, 0o600)
}

// clearDraft deletes every file of an incomplete store, except the lock file. draft.json is deleted last, so that the
// directory is still recognised as a draft after a crash.
func (l *Lock) clearDraft() error {
	entries, err := os.ReadDir(string(l.Store))
	for _, entry := range entries {
		if name := entry.Name(); name != lockFile && name != draftFile {
			err = errors.Join(err, os.RemoveAll(l.path(name)))
		}
	}
	if err != nil {
		return err
	}
	return os.Remove(l.path(draftFile))
}

// CommitDraft turns a draft into a store, and syncs that change to the disk.
func (l *Lock) CommitDraft() error {
	err := os.Rename(l.path(draftFile), l.path(metadataFile))
	if err == nil {
		err = errors.Join(syncFile(string(l.Store)), syncFile(filepath.Dir(string(l.Store))))
	}
	if err != nil {
		return fmt.Errorf("create the store %s: %w", l.Store, err)
	}
	return nil
}

// Metadata is like Store.Metadata, but also works for a draft, whose metadata is still in draft.json.
func (l *Lock) Metadata() (Metadata, error) {
	if l.isDraft() {
		return l.readMetadata(draftFile)
	}
	return l.Store.Metadata()
}

func (s Store) isDraft() bool {
	_, err := os.Stat(s.path(draftFile))
	return err == nil && !s.Exists()
}

// DeleteDrafts deletes the incomplete stores (drafts) that killed processes have left behind. It ignores errors, because
// a leftover draft only wastes disk space.
func DeleteDrafts(dataDir string) {
	drafts, _ := fs.Glob(os.DirFS(filepath.Join(dataDir, "runs")), "*/"+draftFile) // fails only for a bad pattern
	for _, draft := range drafts {
		store := RunStore(dataDir, filepath.Dir(draft))
		file := store.newFileLock()
		locked, _ := file.TryLock()
		if locked && store.isDraft() {
			_ = (&Lock{store, file}).Delete()
		}
		_ = file.Close()
	}
}

// Delete deletes the store. No server may have the store open. If the process is killed midway, what remains is an
// incomplete store, which DeleteDrafts removes later.
//
// The directory is renamed before it is emptied, so that another process can create a store of the same name at once.
func (l *Lock) Delete() error {
	if l.Exists() {
		if err := os.Rename(l.path(metadataFile), l.path(draftFile)); err != nil {
			return err
		}
	}
	trash := filepath.Join(filepath.Dir(string(l.Store)), ".deleted-"+rand.Text())
	if err := os.Rename(string(l.Store), trash); err != nil {
		return err
	}
	l.Store = Store(trash)
	return errors.Join(os.RemoveAll(l.path("jetstream")), os.RemoveAll(trash))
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
