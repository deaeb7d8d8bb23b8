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

const (
	// PollInterval is the time between two looks at whether a process has ended.
	PollInterval = 50 * time.Millisecond
	// killAfter is how long a process has to end after TERM.
	killAfter = 10 * time.Second
)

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
	if exit, err := r.read("exit"); exit != "" || err != nil {
		return false, err // a daemon that Ansible has left behind may still hold the lock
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

// Stop ends the process: with TERM, and after killAfter with KILL. It returns when the process has ended, or a second
// later. Many tries may call Stop at once. Only the first sends TERM, since a second would interrupt Ansible as it ends its
// workers.
func (r Record) Stop() error {
	mark, err := os.OpenFile(r.path("stopped"), os.O_CREATE|os.O_EXCL, 0o600)
	mustTerm := !errors.Is(err, fs.ErrExist) // a full disk must not keep the process from being stopped
	if err == nil {
		_ = mark.Close()
	}
	ticker := time.NewTicker(PollInterval)
	defer ticker.Stop()
	for began := time.Now(); ; <-ticker.C {
		if running, err := r.IsRunning(); !running {
			return err
		}
		text, err := r.read("pid")
		group, _ := strconv.Atoi(text)
		switch late := time.Since(began) > killAfter; {
		case late && group > 1:
			_ = syscall.Kill(-group, syscall.SIGKILL) // fails only if the process has just ended
		case mustTerm && group > 1:
			_ = syscall.Kill(-group, syscall.SIGTERM)
			mustTerm = false
		}
		if time.Since(began) > killAfter+time.Second {
			return err
		}
	}
}
