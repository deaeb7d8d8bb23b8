package labtest

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// Process is a program that runs in a process group of its own until the test ends.
type Process struct {
	cmd  *exec.Cmd
	log  string
	done chan struct{}
}

// Start runs cmd. Output that the caller has not redirected goes to a file, whose end is shown if the test fails.
func Start(t testing.TB, cmd *exec.Cmd) *Process {
	t.Helper()
	p := &Process{cmd: cmd, log: filepath.Join(t.TempDir(), "output"), done: make(chan struct{})}
	log, err := os.Create(p.log)
	require.NoError(t, err)
	defer log.Close()
	if cmd.Stdout == nil {
		cmd.Stdout = log
	}
	if cmd.Stderr == nil {
		cmd.Stderr = log
	}
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	cmd.SysProcAttr.Setpgid = true
	require.NoError(t, cmd.Start())
	go func() {
		_ = cmd.Wait() // the exit status is in ProcessState
		close(p.done)
	}()
	t.Cleanup(func() {
		p.Kill()
		if out := p.Output(); t.Failed() && out != "" {
			t.Logf("%s (pid %d) said:\n%s", p.name(), cmd.Process.Pid, out[max(0, len(out)-3000):])
		}
	})
	return p
}

// Signal sends a signal to the process and its children, unless it has ended.
func (p *Process) Signal(sig syscall.Signal) {
	if !p.Ended() {
		_ = syscall.Kill(-p.cmd.Process.Pid, sig) // it may have ended this very moment
	}
}

// Ended tells whether the process has ended.
func (p *Process) Ended() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

// Kill ends the process and its children with SIGKILL, and waits for it.
func (p *Process) Kill() {
	p.Signal(syscall.SIGKILL)
	<-p.done
}

// Wait returns the exit code once the process has ended.
func (p *Process) Wait() int {
	<-p.done
	return p.cmd.ProcessState.ExitCode()
}

// Output returns what the process has printed so far.
func (p *Process) Output() string {
	out, _ := os.ReadFile(p.log)
	return string(out)
}

func (p *Process) name() string {
	if p.cmd.Args[0] == "nsenter" { // see Host.Enter
		return filepath.Base(p.cmd.Args[2])
	}
	return filepath.Base(p.cmd.Path)
}

// PID returns the process's id.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Await returns once the process has printed text.
func (p *Process) Await(t testing.TB, text string) {
	t.Helper()
	printed := func() bool { return strings.Contains(p.Output(), text) }
	require.Eventually(t, printed, 2*time.Minute, 20*time.Millisecond, "%s does not print %q", p.name(), text)
}
