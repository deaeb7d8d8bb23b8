package sshclient

import (
	"errors"
	"io/fs"
	"os"
	"sync"

	"github.com/muster-fleet/muster/internal/process/descriptors"
)

// fileCache holds what has been parsed from files. A file is parsed again once it has changed, so a running service sees
// a new host key or a corrected configuration.
type fileCache[T any] struct {
	mu      sync.Mutex
	entries map[string]cachedFile[T]
}

type cachedFile[T any] struct {
	info   fs.FileInfo
	parsed T
}

// get returns what parse makes of a file. If the file does not exist, the error matches fs.ErrNotExist.
func (c *fileCache[T]) get(path string, parse func(path string) (T, error)) (parsed T, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	info, err := os.Stat(path)
	if err != nil {
		return parsed, err
	}
	old, known := c.entries[path]
	if known && os.SameFile(old.info, info) && old.info.ModTime().Equal(info.ModTime()) && old.info.Size() == info.Size() {
		return old.parsed, nil
	}
	if parsed, err = parse(path); err != nil {
		return parsed, err
	}
	if c.entries == nil {
		c.entries = map[string]cachedFile[T]{}
	}
	c.entries[path] = cachedFile[T]{info, parsed}
	return parsed, nil
}

// unreadable marks an error from reading a file as a fault of the configuration, unless trying again may help.
func unreadable(err error) error {
	if descriptors.Exhausted(err) || errors.Is(err, ErrConfig) {
		return err
	}
	return failure(ErrConfig, "%v", err)
}
