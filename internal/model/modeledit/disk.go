package modeledit

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
)

// Every file is reached through an os.Root, so neither a name nor a symbolic link can lead out of the model.

// scratch is where a file is written before it takes its place. reclass does not read it. Since editors take turns,
// one name serves all, and the next edit clears away what a killed one left.
const scratch = ".muster-edit"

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
	return syncAbove(root, path)
}

// replace gives a file new content in one step, and keeps its mode and owner. A symbolic link stays one.
func replace(root *os.Root, path string, content []byte) error {
	old, err := root.Stat(path)
	switch {
	case err == nil:
		path, err = followed(root.Name(), path)
	case errors.Is(err, fs.ErrNotExist):
		err = root.MkdirAll(filepath.Dir(path), 0o755)
	}
	if err != nil {
		return err
	}
	draft := filepath.Join(filepath.Dir(path), scratch)
	_ = root.Remove(draft) // if one is still there, creating it fails
	if err = write(root, draft, content, old); err == nil {
		err = root.Rename(draft, path)
	}
	if err != nil {
		_ = root.Remove(draft) // failing that, the next edit does
		return err
	}
	return syncAbove(root, path)
}

func followed(dir, path string) (string, error) {
	dir, err := filepath.EvalSymlinks(dir)
	if err == nil {
		path, err = filepath.EvalSymlinks(filepath.Join(dir, path))
	}
	if err != nil {
		return "", err
	}
	return filepath.Rel(dir, path)
}

func write(root *os.Root, path string, content []byte, like fs.FileInfo) error {
	mode := fs.FileMode(0o644)
	if like != nil {
		mode = 0o600 // until it has the old file's owner
	}
	f, err := root.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	if like != nil {
		// Only root can give a file away, and only a member of a group can give it to that.
		owner := like.Sys().(*syscall.Stat_t)
		_, _ = f.Chown(-1, int(owner.Gid)), f.Chown(int(owner.Uid), -1)
		err = f.Chmod(like.Mode().Perm())
	}
	if err == nil {
		_, err = f.Write(content)
	}
	return errors.Join(err, f.Sync(), f.Close())
}

// syncAbove makes a change of names last, in each directory that may be new.
func syncAbove(root *os.Root, path string) error {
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
