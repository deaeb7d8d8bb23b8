package virtlab

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"runtime"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// SSHPort returns a loopback port that leads to port 22 of a guest, which need not exist yet. The port accepts
// connections at once and closes them until the guest answers, so a port.wait on it needs search_regex: "^SSH-".
// It relies on the lab's images, which take the address of 10 and the last three bytes of their first MAC.
func (l *Lab) SSHPort(guest string) int {
	return l.forward(func() (string, error) {
		domain, err := l.Definition(guest)
		if err != nil {
			return "", err
		}
		if len(domain.Devices.Interfaces) == 0 {
			return "", errors.New("the guest has no NIC")
		}
		mac, err := net.ParseMAC(domain.Devices.Interfaces[0].MAC.Address)
		if err != nil {
			return "", err
		}
		return fmt.Sprintf("10.%d.%d.%d:22", mac[3], mac[4], mac[5]), nil
	})
}

// forward returns a loopback port that leads to an address in the daemon's network namespace.
func (l *Lab) forward(address func() (string, error)) int {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(l.t, err)
	l.t.Cleanup(func() { listener.Close() })
	go func() {
		for outer, err := listener.Accept(); err == nil; outer, err = listener.Accept() {
			go l.relay(outer, address)
		}
	}()
	return listener.Addr().(*net.TCPAddr).Port
}

// dial connects from the daemon's network namespace. Its thread must return from there and live on: a thread that
// ends kills the processes that it started with Pdeathsig.
func (l *Lab) dial(address string) (net.Conn, error) {
	theirs, err := os.Open(fmt.Sprintf("/proc/%d/ns/net", l.pid))
	if err != nil {
		return nil, err
	}
	defer theirs.Close()
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	ours, err := os.Open("/proc/thread-self/ns/net")
	if err != nil {
		return nil, err
	}
	defer ours.Close()
	if err := unix.Setns(int(theirs.Fd()), unix.CLONE_NEWNET); err != nil {
		return nil, err
	}
	defer func() {
		if err := unix.Setns(int(ours.Fd()), unix.CLONE_NEWNET); err != nil {
			panic(err) // anything might run in the wrong namespace
		}
	}()
	return net.DialTimeout("tcp", address, 2*time.Second)
}

func (l *Lab) relay(outer net.Conn, address func() (string, error)) {
	defer outer.Close()
	to, err := address()
	if err != nil {
		return
	}
	inner, err := l.dial(to)
	if err != nil {
		return
	}
	go func() {
		defer inner.Close()
		_, _ = io.Copy(inner, outer) // either side may hang up
	}()
	_, _ = io.Copy(outer, inner)
}
