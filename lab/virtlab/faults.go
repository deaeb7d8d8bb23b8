package virtlab

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	virt "github.com/digitalocean/go-libvirt"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// Restart kills libvirtd, and waits until a new libvirtd has reconnected to the guests. The guests keep running.
func (l *Lab) Restart() {
	l.replaceDaemon()
	require.NoError(l.t, l.call(awaitMonitors))
}

func (l *Lab) replaceDaemon() {
	_, err := io.WriteString(l.restartRequests, "\n")
	require.NoError(l.t, err)
	_, err = l.restartAcks.Read(make([]byte, 1))
	require.NoError(l.t, err)
	l.awaitDaemon()
}

// awaitMonitors waits until a new libvirtd has reconnected to each guest's QEMU monitor. It asks for memory statistics,
// because libvirtd queues that request behind the reconnect. Without this wait, DomainDestroy could kill a QEMU during
// the reconnect, and libvirtd would treat that as a crash.
func awaitMonitors(rpc *virt.Libvirt) error {
	domains, _, err := rpc.ConnectListAllDomains(1, virt.ConnectListDomainsActive)
	for _, domain := range domains {
		_, statsErr := rpc.DomainMemoryStats(domain, 1, 0)
		err = errors.Join(err, statsErr)
	}
	return err
}

// procDir returns the /proc directory of a process, given its PID in the daemon's PID namespace.
func (l *Lab) procDir(pid []byte) string { return fmt.Sprintf("/proc/%d/root/proc/%s", l.pid, pid) }

// RestartSlowly kills libvirtd, and makes the new libvirtd hang while it reconnects to guest. It does so by stopping
// the guest's QEMU with SIGSTOP. The hang ends when libvirtd is asked to destroy the guest, and sends QEMU a SIGTERM.
func (l *Lab) RestartSlowly(guest string) {
	pid, err := os.ReadFile(filepath.Join(l.dir, "run/libvirt/qemu", guest+".pid"))
	require.NoError(l.t, err)
	qemu, err := os.Open(l.procDir(pid)) // an open /proc directory works as a pidfd from any PID namespace
	require.NoError(l.t, err)
	require.NoError(l.t, unix.PidfdSendSignal(int(qemu.Fd()), unix.SIGSTOP, nil, 0))
	go func() {
		defer qemu.Close()
		pending := fmt.Sprintf("ShdPnd:\t%016x", 1<<(unix.SIGTERM-1))
		for {
			status, err := os.ReadFile(filepath.Join(qemu.Name(), "status"))
			if err != nil || strings.Contains(string(status), pending) {
				_ = unix.PidfdSendSignal(int(qemu.Fd()), unix.SIGKILL, nil, 0) // QEMU may have exited already
				return
			}
			time.Sleep(pollInterval)
		}
	}()
	l.replaceDaemon()
}

// Freeze stops libvirtd with SIGSTOP until thaw is called. It returns once every thread of libvirtd has stopped.
func (l *Lab) Freeze() (thaw func()) {
	l.daemon.Signal(syscall.SIGSTOP)
	pid, err := os.ReadFile(filepath.Join(l.dir, "run/libvirtd.pid"))
	require.NoError(l.t, err)
	require.Eventually(l.t, func() bool {
		threads, _ := filepath.Glob(l.procDir(pid) + "/task/*/status")
		return len(threads) > 0 && !slices.ContainsFunc(threads, func(path string) bool {
			status, _ := os.ReadFile(path)
			return !strings.Contains(string(status), "T (stopped)")
		})
	}, waitTimeout, pollInterval)
	return func() { l.daemon.Signal(syscall.SIGCONT) }
}

// PowerOff stops a guest, as `virsh destroy` would.
func (l *Lab) PowerOff(guest string) { l.withDomain(guest, (*virt.Libvirt).DomainDestroy) }
