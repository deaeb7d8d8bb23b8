package labtest

import (
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// Process is a running program with its own process group. It is killed when the test ends.
type Process struct {
	t    testing.TB
	cmd  *exec.Cmd
	log  string
	done chan struct{}
}

// Start starts cmd. Output that the caller has not redirected is saved to a file. If the test fails, the end of that
// file is logged.
func Start(t testing.TB, cmd *exec.Cmd) *Process {
	t.Helper()
	p := &Process{t: t, cmd: cmd, log: filepath.Join(t.TempDir(), "output"), done: make(chan struct{})}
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
	cmd.WaitDelay = time.Minute // a child that left the process group may keep the output's pipe open for ever
	require.NoError(t, cmd.Start())
	go func() {
		_ = cmd.Wait() // the exit status is in ProcessState
		close(p.done)
	}()
	t.Cleanup(func() {
		p.Kill()
		if out := p.Output(); t.Failed() && out != "" {
			t.Logf("%s (pid %d) printed:\n%s", p.name(), cmd.Process.Pid, tail(out))
		}
	})
	return p
}

// Signal sends a signal to the process group. It does nothing if the process has exited.
func (p *Process) Signal(sig syscall.Signal) {
	if !p.Ended() {
		_ = syscall.Kill(-p.cmd.Process.Pid, sig) // fails only if the process has just exited
	}
}

// Ended reports whether the process has exited.
func (p *Process) Ended() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

// Kill sends SIGKILL to the process group, and waits for the process to exit.
func (p *Process) Kill() {
	p.Signal(syscall.SIGKILL)
	<-p.done
}

// Wait waits for the process to exit, and returns its exit code. A process that hangs is killed, and fails the test.
func (p *Process) Wait() int { return p.waitUntil(hung(p.t)) }

func (p *Process) waitUntil(limit <-chan time.Time) int {
	began := time.Now()
	select {
	case <-p.done:
	case <-limit:
		p.Kill()
		printed := tail(p.Output())
		for _, redirected := range slices.Compact([]io.Writer{p.cmd.Stdout, p.cmd.Stderr}) {
			if buffer, ok := redirected.(fmt.Stringer); ok {
				printed += tail(buffer.String())
			}
		}
		waited := time.Since(began).Round(time.Second)
		// Any goroutine may wait, so this cannot be Fatalf.
		p.t.Errorf("%s did not exit in %s, and was killed. It printed:\n%s", p.cmd, waited, printed)
	}
	return p.cmd.ProcessState.ExitCode()
}

// hung returns a channel that receives when a wait has taken too long: five minutes, or a quarter of go test's -timeout if
// that is longer. It never receives in a benchmark, or with -timeout 0.
func hung(t testing.TB) <-chan time.Time {
	timeout, _ := time.ParseDuration(flag.Lookup("test.timeout").Value.String()) // the flag is a duration
	if _, isBenchmark := t.(*testing.B); isBenchmark || timeout == 0 {
		return nil
	}
	return time.After(max(5*time.Minute, timeout/4))
}

func tail(output string) string { return output[max(0, len(output)-3000):] }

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

// Await waits until the process has printed text. It fails the test after two minutes.
func (p *Process) Await(t testing.TB, text string) {
	t.Helper()
	printed := func() bool { return strings.Contains(p.Output(), text) }
	require.Eventually(t, printed, 2*time.Minute, 20*time.Millisecond, "%s did not print %q", p.name(), text)
}
