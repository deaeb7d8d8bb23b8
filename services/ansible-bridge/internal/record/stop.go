package record

import (
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"
)

// stopTimeout is how long Stop waits for processes that it has killed.
const stopTimeout = 10 * time.Second

// stopping makes the tries that share a process take turns, so that only the first has to search for its workers.
var stopping sync.Mutex

// Stop kills Ansible and its workers, and sends TERM to the commands that they have started, such as ssh. It returns when
// Ansible has ended, or after stopTimeout.
//
// A signal to the process group would not do. In Ansible 2.19 each worker has a session of its own, and TERM ends neither
// Ansible nor its workers: they pass it on, and continue with the playbook.
func (r Record) Stop() error {
	deadline := time.Now().Add(stopTimeout)
	stopping.Lock()
	defer stopping.Unlock()
	if running, err := r.IsRunning(); !running {
		return err
	}
	_ = os.WriteFile(r.path("stopped"), nil, 0o600) // a full disk must not keep the process from being stopped
	ticker := time.NewTicker(PollInterval)
	defer ticker.Stop()
	for ; ; <-ticker.C {
		foundAny := r.kill()
		if running, err := r.IsRunning(); (!running && !foundAny) || time.Now().After(deadline) {
			return err
		}
	}
}

// kill finds Ansible and its workers by the argument that names this record. It spares the wrapper, which has that argument
// too, and must record the exit code.
func (r Record) kill() (foundAny bool) {
	wrapper, _ := r.read("pid")
	groups := map[int]bool{}
	for id, line := range commandLines() {
		pid, _ := strconv.Atoi(id)
		if pid <= 1 || id == wrapper || !strings.Contains(line, r.limitArgument()) {
			continue
		}
		if group, err := syscall.Getpgid(pid); err == nil && group > 1 {
			groups[group] = true
			_ = syscall.Kill(pid, syscall.SIGKILL) // fails only if the process has just ended
		}
	}
	for group := range groups {
		_ = syscall.Kill(-group, syscall.SIGTERM)
	}
	return len(groups) > 0
}

// commandLines returns the command line of each process, by its id.
func commandLines() map[string]string {
	lines := map[string]string{}
	files, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	for _, file := range files {
		line, _ := os.ReadFile(file) // the process may have ended
		lines[filepath.Base(filepath.Dir(file))] = string(line)
	}
	if len(files) == 0 { // as on macOS
		listing, _ := exec.Command("ps", "-A", "-ww", "-o", "pid=", "-o", "args=").Output()
		for line := range strings.Lines(string(listing)) {
			id, args, _ := strings.Cut(strings.TrimSpace(line), " ")
			lines[id] = args
		}
	}
	return lines
}
