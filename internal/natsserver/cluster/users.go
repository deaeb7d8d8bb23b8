package cluster

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/muster-fleet/muster/internal/natsserver/access"
	"github.com/muster-fleet/muster/internal/natsserver/roster"
	"github.com/muster-fleet/muster/pkg/action"
)

// Users returns the named users of the cluster in dir.
func Users(dir string) ([]access.Named, error) {
	if _, err := savedOrExplain(dir); err != nil {
		return nil, err
	}
	return roster.Read(dir)
}

// AddUser gives the cluster in dir a named user with a new password. The servers learn of it when they are reloaded.
func AddUser(dir string, workers action.Catalog, name, role string) error {
	return changeUsers(dir, workers, func(r *roster.Roster, write func() error) error {
		if err := r.Add(name, role, workers); err != nil {
			return err
		}
		// The roster comes first, so that Write completes the change after a crash.
		if err := r.Save(); err != nil {
			return err
		}
		return write()
	})
}

// RemoveUser removes a named user, and the user's files, from the cluster in dir. The servers learn of it when they are
// reloaded.
func RemoveUser(dir string, workers action.Catalog, name string) error {
	return changeUsers(dir, workers, func(r *roster.Roster, write func() error) error {
		if err := r.Remove(name); err != nil {
			return err
		}
		// The roster comes last, so that a user is listed until the removal is complete.
		if err := write(); err != nil {
			return err
		}
		for _, file := range []string{ContextFile(name), EnvFile(name)} {
			if err := os.Remove(filepath.Join(dir, file)); err != nil && !errors.Is(err, fs.ErrNotExist) {
				return err
			}
		}
		return r.Save()
	})
}

// changeUsers calls change with the locked roster, and with a function that rewrites the cluster's files from the roster.
func changeUsers(dir string, workers action.Catalog, change func(r *roster.Roster, write func() error) error) error {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return err
	}
	s, err := savedOrExplain(dir)
	if err != nil {
		return err
	}
	if err := s.check(dir); err != nil {
		return err
	}
	r, err := roster.Lock(dir)
	if err != nil {
		return err
	}
	defer r.Unlock()
	// Settings that lack one of the cluster's outside workers would lock that worker out, or give its password to a person.
	known := append(access.Names(workers, r.Users...), access.System)
	for _, user := range usersWithFiles(dir) {
		if !slices.Contains(known, user) {
			return fmt.Errorf("the cluster has a user %s, but your setting `workers` has no such worker; "+
				"use the settings that list it, or delete %s", user, filepath.Join(dir, EnvFile(user)))
		}
	}
	return change(r, func() error {
		_, err := s.write(dir, workers, r.Users)
		return err
	})
}

func savedOrExplain(dir string) (Spec, error) {
	s, err := Saved(dir)
	if errors.Is(err, fs.ErrNotExist) {
		err = fmt.Errorf("%s is not a directory that `muster cluster` has written: it has no %s", dir, specFile)
	}
	return s, err
}

func usersWithFiles(dir string) (users []string) {
	files, _ := fs.Glob(os.DirFS(dir), EnvFile("*")) // fails only for a bad pattern
	for _, file := range files {
		users = append(users, strings.TrimSuffix(filepath.Base(file), ".env"))
	}
	return users
}

var variablePattern = regexp.MustCompile(`NATS_(URL|CA)=\S+`)

// Env returns the variables with which a user connects to the cluster in dir, each as NAME=VALUE.
func Env(dir, user string) ([]string, error) {
	if _, err := savedOrExplain(dir); err != nil {
		return nil, err
	}
	if users := usersWithFiles(dir); !slices.Contains(users, user) {
		return nil, fmt.Errorf("--user is one of %s", strings.Join(users, ", "))
	}
	text, err := os.ReadFile(filepath.Join(dir, EnvFile(user)))
	return variablePattern.FindAllString(string(text), -1), err
}
