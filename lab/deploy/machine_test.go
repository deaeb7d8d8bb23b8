package deploy_test

import (
	"crypto/rand"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/lab/labtest"
)

// machine is a Debian container that runs systemd, and is removed when the test ends. See machine.sh.
type machine struct {
	t    *testing.T
	init string // the PID of the container's systemd
}

func boot(t *testing.T) *machine {
	labtest.RequireIsolation(t)
	labtest.Program(t, "systemd-nspawn")
	cmd := exec.Command("bash", append([]string{"machine.sh", t.TempDir()}, cgroups(t)...)...)
	// Make systemd-nspawn the first process of a new PID namespace. Otherwise, killing it would leave the container
	// running.
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Unshareflags: syscall.CLONE_NEWNS, Cloneflags: syscall.CLONE_NEWPID, Pdeathsig: syscall.SIGKILL,
	}
	pid, m := labtest.Start(t, cmd).PID(), &machine{t: t}
	require.Eventually(t, func() bool {
		children, _ := os.ReadFile(fmt.Sprintf("/proc/%d/task/%[1]d/children", pid))
		return slices.ContainsFunc(strings.Fields(string(children)), func(child string) bool {
			m.init = child
			name, _ := os.ReadFile("/proc/" + child + "/comm")
			return string(name) == "systemd\n"
		})
	}, 2*time.Minute, 20*time.Millisecond, "systemd does not start")
	m.until("systemctl is-active basic.target")
	t.Cleanup(func() {
		if t.Failed() {
			journal, _ := m.try("journalctl --no-pager --lines 60 --unit 'muster*' --unit 'run-*'")
			t.Log(journal)
		}
	})
	return m
}

// cgroups creates a cgroup below the test's own in each hierarchy that systemd uses, and returns their paths. The
// container's systemd then manages nothing outside them.
func cgroups(t *testing.T) (made []string) {
	mounts := map[string]string{"": "/sys/fs/cgroup/unified", "name=systemd": "/sys/fs/cgroup/systemd"}
	if _, err := os.Stat("/sys/fs/cgroup/cgroup.controllers"); err == nil {
		mounts = map[string]string{"": "/sys/fs/cgroup"}
	}
	own, err := os.ReadFile("/proc/self/cgroup")
	require.NoError(t, err)
	name := "muster-lab-" + rand.Text() // systemd-nspawn needs the same name in each hierarchy
	for line := range strings.FieldsSeq(string(own)) {
		fields := strings.SplitN(line, ":", 3)
		if mount := mounts[fields[1]]; mount != "" {
			dir := filepath.Join(mount, fields[2], name)
			require.NoError(t, os.Mkdir(dir, 0o755))
			t.Cleanup(func() {
				assert.Eventually(t, func() bool { return removeCgroup(dir) == nil }, time.Minute, 20*time.Millisecond, dir)
			})
			made = append(made, dir)
		}
	}
	return made
}

// removeCgroup removes a cgroup and its children. It fails while any of them still has a process.
func removeCgroup(dir string) error {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if entry.Type() == fs.ModeDir {
			_ = removeCgroup(filepath.Join(dir, entry.Name())) // if this fails, so does removing dir
		}
	}
	return os.Remove(dir)
}

// command returns a command that runs a shell script as root in the machine. The script stops at its first failure.
func (m *machine) command(script string) *exec.Cmd {
	cmd := exec.Command("nsenter", "--target", m.init, "--mount", "--pid", "--net", "--uts", "--ipc", "sh", "-ec", script)
	cmd.Env = []string{"HOME=/root", "PATH=/usr/sbin:/usr/bin"}
	return cmd
}

func (m *machine) try(script string) (string, error) {
	out, err := m.command(script).CombinedOutput()
	return strings.TrimSpace(string(out)), err
}

func (m *machine) run(script string) string {
	m.t.Helper()
	out, err := m.try(script)
	require.NoError(m.t, err, "%s\n%s", script, out)
	return out
}

func (m *machine) until(script string) {
	m.t.Helper()
	require.EventuallyWithT(m.t, func(t *assert.CollectT) {
		out, err := m.try(script)
		assert.NoError(t, err, "%s\n%s", script, out)
	}, 2*time.Minute, 100*time.Millisecond)
}

// copy copies a file or a directory into the machine's /root.
func (m *machine) copy(path string) {
	m.t.Helper()
	run(m.t, exec.Command("cp", "--recursive", "--dereference", path, "/proc/"+m.init+"/root/root/"))
}

func run(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s\n%s", cmd, out)
	return strings.TrimSpace(string(out))
}
