package ansible_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/lab/labtest"
	"github.com/muster-fleet/muster/lab/musterlab"
)

func TestMain(m *testing.M) { os.Exit(labtest.RunIsolated(m)) }

// site is a directory of playbooks, and a shell in which muster uses it.
type site struct {
	*musterlab.Shell
	t            *testing.T
	dir, records string
}

// versions are the installations of Ansible: 2.19, whose templating is new, and the 2.18 of Kayobe.
var versions = []string{"ansible", "kayobe"}

// newSite writes the files, which must include the inventory "hosts".
func newSite(t *testing.T, version string, files map[string]string) site {
	program := filepath.Join(labtest.Tools(), version, "bin", "ansible-playbook")
	if _, err := os.Stat(program); err != nil {
		labtest.Missing(t, program)
	}
	s := site{t: t, dir: t.TempDir(), records: t.TempDir()}
	s.Shell = musterlab.NewShell(t, "PATH=/usr/bin:/bin", "MUSTER_ANSIBLE_DIR="+s.dir, "MUSTER_ANSIBLE_PROGRAM="+program,
		"MUSTER_ANSIBLE_INVENTORY=hosts", "MUSTER_ANSIBLE_RECORDS="+s.records)
	for name, text := range files {
		s.write(name, text)
	}
	return s
}

func (s site) write(name, text string) {
	path := filepath.Join(s.dir, name)
	require.NoError(s.t, os.MkdirAll(filepath.Dir(path), 0o700))
	require.NoError(s.t, os.WriteFile(path, []byte(text), 0o600))
}

// plan writes a plan whose one stage, "do", runs a playbook on the hosts of a pattern.
func (s site) plan(pattern, with string) string {
	const text = "targets: {all: {ansible: %q}}\nstages: [{name: do, targets: all, action: ansible.playbook, with: %s}]"
	return s.File(fmt.Sprintf(text, pattern, with))
}

// logs returns a target's output text.
func (s site) logs(run, target string) string {
	ended := s.Run("muster", "logs", run, target)
	require.Zero(s.t, ended.Code, ended.Err)
	return ended.Out
}

// stored returns all that is in the records of the processes.
func (s site) stored() (all string) {
	files, _ := filepath.Glob(filepath.Join(s.records, "*", "*"))
	require.NotEmpty(s.t, files)
	for _, file := range files {
		text, _ := os.ReadFile(file) // one is a directory
		all += string(text)
	}
	return all
}
