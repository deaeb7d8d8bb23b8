// Package site knows how to call a site's own ansible-playbook.
package site

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/muster-fleet/muster/internal/text/textfile"
	"github.com/muster-fleet/muster/services/ansible-bridge/spec"
)

// Site is a directory of playbooks, and the Ansible that runs there.
type Site struct {
	// Dir is an absolute path without symbolic links.
	Dir string

	program              string
	inventory, extraVars []string
}

// Open checks the settings, and returns their site.
func Open(settings spec.Settings) (*Site, error) {
	dir, err := filepath.Abs(settings.Dir)
	if err == nil {
		dir, err = filepath.EvalSymlinks(dir)
	}
	if err != nil {
		return nil, fmt.Errorf("ansible.dir: %w", err)
	}
	s := &Site{Dir: dir, inventory: settings.Inventory, extraVars: settings.ExtraVars}
	program := cmp.Or(settings.Program, "ansible-playbook")
	if strings.Contains(program, "/") {
		program = s.path(program)
	}
	if s.program, err = exec.LookPath(program); err != nil {
		return nil, fmt.Errorf("%w; install Ansible, or set ansible.program", err)
	}
	_, err = s.Command()
	return s, err
}

func (s *Site) path(name string) string {
	if filepath.IsAbs(name) {
		return name
	}
	return filepath.Join(s.Dir, name)
}

// Command returns ansible-playbook with the site's inventories and extra variables, and then args. muster's own variables
// are left out of its environment, because they hold other services' credentials.
func (s *Site) Command(args ...string) (*exec.Cmd, error) {
	var own []string
	for _, name := range s.inventory {
		if _, err := os.Stat(s.path(name)); err != nil {
			return nil, fmt.Errorf("ansible.inventory: %w", err)
		}
		own = append(own, "--inventory="+s.path(name))
	}
	for _, pattern := range s.extraVars {
		files, _ := filepath.Glob(s.path(pattern)) // a malformed pattern matches nothing
		if len(files) == 0 {
			return nil, fmt.Errorf("ansible.extra_vars: there is no file %s", s.path(pattern))
		}
		for _, file := range files {
			own = append(own, "--extra-vars=@"+file)
		}
	}
	cmd := exec.Command(s.program, append(own, args...)...)
	cmd.Dir = s.Dir
	cmd.Env = slices.DeleteFunc(cmd.Environ(), func(variable string) bool {
		return strings.HasPrefix(variable, "MUSTER_") || strings.HasPrefix(variable, "NATS_")
	})
	// By default, Ansible only warns of an inventory that it cannot read, and goes on with part of the site.
	cmd.Env = append(cmd.Env, "ANSIBLE_INVENTORY_ANY_UNPARSED_IS_FAILED=true", "ANSIBLE_NOCOLOR=true")
	// At the end of a play, Ansible sends TERM to each worker that has not exited yet. In 2.19 such a worker can then send its
	// result twice, and the next play hangs for ever. These settings make Ansible wait up to a minute for its workers first.
	cmd.Env = append(cmd.Env, "ANSIBLE_WORKER_SHUTDOWN_POLL_COUNT=6000", "ANSIBLE_WORKER_SHUTDOWN_POLL_DELAY=0.01")
	return cmd, nil
}

// startsAsList matches a YAML document that is a list, after any comments, directives and "---".
var startsAsList = regexp.MustCompile(`\A(\s|#.*\n|%.*\n|---)*(-\s|\[)`)

// Playbook returns the absolute path of a playbook within the directory. Ansible never takes such a path for an option, or
// for a collection's playbook.
func (s *Site) Playbook(name string) (string, error) {
	path := filepath.Join(s.Dir, name)
	resolved, err := filepath.EvalSymlinks(path)
	if err != nil {
		return "", fmt.Errorf("ansible.dir has no playbook %s", name)
	}
	if relative, _ := filepath.Rel(s.Dir, resolved); !filepath.IsLocal(relative) {
		return "", fmt.Errorf("the playbook %s is outside ansible.dir", name)
	}
	text, err := textfile.Read(resolved, 16)
	if err != nil {
		return "", err
	}
	// Ansible would refuse a file of variables too, but its error would quote the file.
	if !startsAsList.Match(text) {
		return "", errors.New(name + " is not a playbook, which is a list of plays")
	}
	return path, nil
}
