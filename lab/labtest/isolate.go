package labtest

import (
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"syscall"
	"testing"
)

// isolatedVariable is the environment variable that holds the PID of the process that created the namespaces.
const isolatedVariable = "MUSTER_LAB_ISOLATED_BY"

func isolated() bool { return os.Getenv(isolatedVariable) == fmt.Sprint(os.Getppid()) }

// RunIsolated runs a package's tests in a child process that has its own network and mount namespaces. The tests can
// then add links, routes and mounts without affecting the machine. Without root, the tests run in this process. A test
// that needs the namespaces then calls Missing, which skips or fails it.
func RunIsolated(m *testing.M) int {
	if os.Geteuid() != 0 || isolated() {
		return m.Run()
	}
	code, err := runInNamespaces()
	if err != nil {
		fmt.Fprintln(os.Stderr, "cannot run the tests in their own namespaces:", err)
		return 1
	}
	return code
}

// runInNamespaces runs the test executable again in new namespaces, and returns its exit code.
func runInNamespaces() (int, error) {
	self, err := os.Executable()
	if err != nil {
		return 0, err
	}
	const setUp = `ip link set lo up && echo 1 >/proc/sys/net/ipv4/ip_forward && exec "$@"`
	cmd := exec.Command("sh", append([]string{"-c", setUp, "sh", self}, os.Args[1:]...)...)
	cmd.Env = append(os.Environ(), fmt.Sprint(isolatedVariable, "=", os.Getpid()), "PATH="+os.Getenv("PATH")+":/usr/sbin")
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Unshareflags: syscall.CLONE_NEWNET | syscall.CLONE_NEWNS, Pdeathsig: syscall.SIGKILL,
	}
	runtime.LockOSThread() // Pdeathsig is sent when the thread that started the child exits
	err = cmd.Run()
	if cmd.ProcessState == nil { // the child did not start
		return 0, err
	}
	return cmd.ProcessState.ExitCode(), nil
}

// WithNetwork changes a command so that it runs in the machine's own network, which RunIsolated has left. It is for builds,
// which may have to download Go modules.
func WithNetwork(t testing.TB, cmd *exec.Cmd) *exec.Cmd {
	t.Helper()
	RequireIsolation(t)
	cmd.Args = append([]string{"nsenter", fmt.Sprintf("--net=/proc/%d/ns/net", os.Getppid()), cmd.Path}, cmd.Args[1:]...)
	cmd.Path = Program(t, "nsenter")
	return cmd
}

// RequireIsolation calls Missing unless the test runs in the namespaces that RunIsolated makes.
func RequireIsolation(t testing.TB) {
	t.Helper()
	if !isolated() {
		Missing(t, "root permission (for RunIsolated)")
	}
}
