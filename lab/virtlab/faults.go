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

// Restart kills libvirtd, and returns once the next one has taken over its guests, which keep running.
func (l *Lab) Restart() {
	l.replaceDaemon()
	require.NoError(l.t, l.call(awaitMonitors))
}

func (l *Lab) replaceDaemon() {
	_, err := io.WriteString(l.restart, "\n")
	require.NoError(l.t, err)
	_, err = l.restarted.Read(make([]byte, 1))
	require.NoError(l.t, err)
	l.awaitDaemon()
}

// awaitMonitors waits out the jobs in which a new daemon reconnects to each QEMU, by asking for something that queues
// behind them. DomainDestroy does not queue: it kills QEMU first, and the reconnect then takes that for a crash.
func awaitMonitors(rpc *virt.Libvirt) error {
	domains, _, err := rpc.ConnectListAllDomains(1, virt.ConnectListDomainsActive)
	for _, domain := range domains {
		_, failed := rpc.DomainMemoryStats(domain, 1, 0)
		err = errors.Join(err, failed)
	}
	return err
}

// process returns the directory of a process, by its number in the daemon's PID namespace.
func (l *Lab) process(pid []byte) string { return fmt.Sprintf("/proc/%d/root/proc/%s", l.pid, pid) }

// RestartSlowly kills libvirtd, and keeps the next one reconnecting to a guest until it is asked to destroy that.
func (l *Lab) RestartSlowly(guest string) {
	pid, err := os.ReadFile(filepath.Join(l.dir, "run/libvirt/qemu", guest+".pid"))
	require.NoError(l.t, err)
	qemu, err := os.Open(l.process(pid)) // which serves as a handle in any PID namespace
	require.NoError(l.t, err)
	require.NoError(l.t, unix.PidfdSendSignal(int(qemu.Fd()), unix.SIGSTOP, nil, 0))
	go func() {
		defer qemu.Close()
		pending := fmt.Sprintf("ShdPnd:\t%016x", 1<<(unix.SIGTERM-1))
		for {
			status, err := os.ReadFile(filepath.Join(qemu.Name(), "status"))
			if err != nil || strings.Contains(string(status), pending) {
				_ = unix.PidfdSendSignal(int(qemu.Fd()), unix.SIGKILL, nil, 0) // it may be gone
				return
			}
			time.Sleep(poll)
		}
	}()
	l.replaceDaemon()
}

// Freeze stops libvirtd with SIGSTOP, until thaw is called. It returns once no thread of it can answer.
func (l *Lab) Freeze() (thaw func()) {
	l.daemon.Signal(syscall.SIGSTOP)
	pid, err := os.ReadFile(filepath.Join(l.dir, "run/libvirtd.pid"))
	require.NoError(l.t, err)
	require.Eventually(l.t, func() bool {
		threads, _ := filepath.Glob(l.process(pid) + "/task/*/status")
		return len(threads) > 0 && !slices.ContainsFunc(threads, func(path string) bool {
			status, _ := os.ReadFile(path)
			return !strings.Contains(string(status), "T (stopped)")
		})
	}, patience, poll)
	return func() { l.daemon.Signal(syscall.SIGCONT) }
}

// PowerOff stops a guest, as `virsh destroy` would.
func (l *Lab) PowerOff(guest string) { l.withDomain(guest, (*virt.Libvirt).DomainDestroy) }
