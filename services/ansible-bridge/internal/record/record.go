// Package record starts Ansible detached from muster, and reads what became of it.
//
// Each process has a directory, its record. The process holds a lock on a file there for as long as it lives, and a
// callback plugin writes each host's result there. So any worker on the same machine can follow a process that another has
// started.
package record

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// PollInterval is the time between two looks at whether a process has ended.
const PollInterval = 50 * time.Millisecond

// signalled is the lowest exit code that the shell gives for a process that a signal has ended.
const signalled = 128

// Store is the absolute path of a directory of records.
type Store string

// Record returns the record with an id. It need not exist.
func (s Store) Record(id string) Record {
	return Record{id, filepath.Join(string(s), filepath.Base(id))}
}

// Record is the directory of one process.
type Record struct {
	ID  string
	dir string
}

func (r Record) path(name string) string { return filepath.Join(r.dir, name) }

func (r Record) has(name string) bool {
	_, err := os.Stat(r.path(name))
	return err == nil
}

// read returns the text of a file, or "" if there is no such file.
func (r Record) read(name string) (string, error) {
	data, err := os.ReadFile(r.path(name))
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	}
	return strings.TrimSpace(string(data)), err
}

// IsRunning tells whether the process is running, or is about to be started.
func (r Record) IsRunning() (bool, error) {
	exit, err := r.read("exit")
	// A daemon that Ansible has left behind may still hold the lock, so an exit code counts first. But if somebody else has
	// killed Ansible, its workers go on with their tasks, and they hold the lock too.
	if code, _ := strconv.Atoi(exit); err != nil || (exit != "" && (code < signalled || r.has("stopped"))) {
		return false, err
	}
	lock, err := os.Open(r.path("lock"))
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	defer lock.Close()
	err = syscall.Flock(int(lock.Fd()), syscall.LOCK_SH|syscall.LOCK_NB)
	if errors.Is(err, syscall.EWOULDBLOCK) {
		return true, nil
	}
	return false, err
}
