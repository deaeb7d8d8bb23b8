package modeledit

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
)

// These functions open files through an os.Root, so neither a file name nor a symbolic link can lead outside the model.

// tempName is the name under which a file is written before it is renamed into place. reclass ignores such a file. One
// fixed name is enough because edits hold a lock. If an edit is killed, the next edit removes the leftover file.
const tempName = ".muster-edit"

// readInside reads the file at path, which is relative to dir and may not lead outside dir.
func readInside(dir, path string) ([]byte, error) {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	data, err := root.ReadFile(path)
	if failed, ok := errors.AsType[*fs.PathError](err); ok {
		err = failed.Err
	}
	return data, err
}

func remove(root *os.Root, path string) error {
	if err := root.Remove(path); err != nil {
		return err
	}
	return syncParents(root, path)
}

// replace writes a file atomically. An existing file keeps its mode and owner. If path is a symbolic link, the link
// stays and its target is replaced.
func replace(root *os.Root, path string, content []byte) error {
	old, err := root.Stat(path)
	switch {
	case err == nil:
		path, err = resolveLinks(root.Name(), path)
	case errors.Is(err, fs.ErrNotExist):
		err = root.MkdirAll(filepath.Dir(path), 0o755)
	}
	if err != nil {
		return err
	}
	temp := filepath.Join(filepath.Dir(path), tempName)
	_ = root.Remove(temp) // write would fail if a killed edit had left this file behind
	if err = write(root, temp, content, old); err == nil {
		err = root.Rename(temp, path)
	}
	if err != nil {
		_ = root.Remove(temp) // if this fails, the next edit removes the file
		return err
	}
	return syncParents(root, path)
}

// resolveLinks follows the symbolic links in path. Both path and the result are relative to dir.
func resolveLinks(dir, path string) (string, error) {
	dir, err := filepath.EvalSymlinks(dir)
	if err == nil {
		path, err = filepath.EvalSymlinks(filepath.Join(dir, path))
	}
	if err != nil {
		return "", err
	}
	return filepath.Rel(dir, path)
}

// write creates a file and syncs it. If old is not nil, the file gets old's mode and, where permitted, old's owner.
func write(root *os.Root, path string, content []byte, old fs.FileInfo) error {
	mode := fs.FileMode(0o644)
	if old != nil {
		mode = 0o600 // keep the file private until it has the old file's owner
	}
	f, err := root.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	if old != nil {
		// Changing the owner needs root, and changing the group needs membership of that group. So the two are attempted
		// separately, and errors are ignored.
		owner := old.Sys().(*syscall.Stat_t)
		_ = f.Chown(-1, int(owner.Gid))
		_ = f.Chown(int(owner.Uid), -1)
		err = f.Chmod(old.Mode().Perm())
	}
	if err == nil {
		_, err = f.Write(content)
	}
	return errors.Join(err, f.Sync(), f.Close())
}

// syncParents syncs every directory from path's parent up to the root, so that a rename or a removal survives a crash.
// Syncing the parent alone is not enough, because the edit may have created the directories above it.
func syncParents(root *os.Root, path string) error {
	for path != "." {
		path = filepath.Dir(path)
		dir, err := root.Open(path)
		if err != nil {
			return err
		}
		if err := errors.Join(dir.Sync(), dir.Close()); err != nil {
			return err
		}
	}
	return nil
}
