// Package roster keeps the list of named users in users.json, in the store of `muster up` or in a cluster's directory.
package roster

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/gofrs/flock"
	"github.com/google/renameio/v2"

	"github.com/muster-fleet/muster/internal/natsserver/access"
	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/api"
)

const (
	usersFile = "users.json"
	lockFile  = "users.lock"
	version   = 1
)

type content struct {
	V     int            `json:"v"`
	Users []access.Named `json:"users"`
}

// Read returns a directory's named users, sorted by name. A directory without the file has none.
func Read(dir string) ([]access.Named, error) {
	path := filepath.Join(dir, usersFile)
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	var c content
	if json.Unmarshal(data, &c) != nil || c.V != version {
		return nil, fmt.Errorf("%s is damaged, or a newer muster wrote it", path)
	}
	if err := access.Check(nil, c.Users); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return c.Users, nil
}

// Roster is a directory's named users, locked against changes by other processes.
type Roster struct {
	Users []access.Named

	dir  string
	lock *flock.Flock
}

// Lock waits for the directory's lock, and reads its users. It creates the directory if necessary.
func Lock(dir string) (_ *Roster, err error) {
	if _, err := os.Stat(dir); err != nil {
		if err := errors.Join(os.MkdirAll(dir, 0o700), inheritOwner(dir)); err != nil {
			return nil, err
		}
	}
	r := &Roster{dir: dir, lock: flock.New(filepath.Join(dir, lockFile), flock.SetPermissions(0o600))}
	if err := r.lock.Lock(); err != nil {
		return nil, fmt.Errorf("lock the users of %s: %w", dir, err)
	}
	r.Users, err = Read(dir)
	if err := errors.Join(err, inheritOwner(r.lock.Path())); err != nil {
		r.Unlock()
		return nil, err
	}
	return r, nil
}

// Unlock releases the lock.
func (r *Roster) Unlock() { _ = r.lock.Close() } // if this fails, the lock is released when the process exits

// Add adds a user to Users, unless the name is taken by another user or by one of the workers.
func (r *Roster) Add(name, role string, workers action.Catalog) error {
	users := append(slices.Clone(r.Users), access.Named{Name: name, Role: role, ID: rand.Text()})
	if err := access.Check(workers, users); err != nil {
		return err
	}
	slices.SortFunc(users, func(a, b access.Named) int { return strings.Compare(a.Name, b.Name) })
	r.Users = users
	return nil
}

// Remove removes a user from Users.
func (r *Roster) Remove(name string) error {
	i := slices.IndexFunc(r.Users, func(n access.Named) bool { return n.Name == name })
	if i < 0 {
		return api.Errorf(api.CodeNotFound, "%s has no named user %q; see `muster user list`", r.dir, name)
	}
	r.Users = slices.Delete(r.Users, i, i+1)
	return nil
}

// Save writes Users to the file, in one step.
func (r *Roster) Save() error {
	data, _ := json.MarshalIndent(content{version, r.Users}, "", "  ") // cannot fail
	file, err := renameio.NewPendingFile(filepath.Join(r.dir, usersFile),
		renameio.WithTempDir(r.dir), renameio.WithPermissions(0o600))
	if err != nil {
		return err
	}
	defer file.Cleanup() //nolint:errcheck // at worst, a temporary file is left behind
	_, err = file.Write(data)
	if err := errors.Join(err, inheritOwner(file.Name())); err != nil {
		return err
	}
	return file.CloseAtomicallyReplace()
}

// inheritOwner gives a file that root has created to the owner of its directory. Otherwise `sudo muster user add` would
// leave a file that the service cannot read.
func inheritOwner(path string) error {
	if os.Geteuid() != 0 {
		return nil
	}
	parent, err := os.Stat(filepath.Dir(path))
	if err != nil {
		return err
	}
	owner := parent.Sys().(*syscall.Stat_t)
	return os.Lchown(path, int(owner.Uid), int(owner.Gid))
}
