package labtest

import (
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"syscall"
	"testing"
)

// isolatedVariable names the process that made the namespaces.
const isolatedVariable = "MUSTER_LAB_ISOLATED_BY"

func isolated() bool { return os.Getenv(isolatedVariable) == fmt.Sprint(os.Getppid()) }

// RunIsolated runs a package's tests in a copy of this process that has network and mount namespaces of its own, so that
// links, routes and mounts never touch the machine's. Without root it runs them as they are.
func RunIsolated(m *testing.M) int {
	if os.Geteuid() != 0 || isolated() {
		return m.Run()
	}
	self, err := os.Executable()
	if err == nil {
		const setUp = `ip link set lo up && echo 1 >/proc/sys/net/ipv4/ip_forward && exec "$@"`
		cmd := exec.Command("sh", append([]string{"-c", setUp, "sh", self}, os.Args[1:]...)...)
		cmd.Env = append(os.Environ(), fmt.Sprint(isolatedVariable, "=", os.Getpid()), "PATH="+os.Getenv("PATH")+":/usr/sbin")
		cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
		cmd.SysProcAttr = &syscall.SysProcAttr{
			Unshareflags: syscall.CLONE_NEWNET | syscall.CLONE_NEWNS, Pdeathsig: syscall.SIGKILL,
		}
		runtime.LockOSThread() // Pdeathsig follows the thread
		if err = cmd.Run(); cmd.ProcessState != nil {
			return cmd.ProcessState.ExitCode()
		}
	}
	fmt.Fprintln(os.Stderr, "run the tests in namespaces of their own:", err)
	return 1
}

func needIsolation(t testing.TB) {
	t.Helper()
	if !isolated() {
		Missing(t, "root, which RunIsolated needs,")
	}
}
