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

// relay keeps its thread locked, so that the thread ends with it, and nothing else ever runs in the wrong namespace.
func (l *Lab) relay(outer net.Conn, address func() (string, error)) {
	defer outer.Close()
	to, err := address()
	if err != nil {
		return
	}
	namespace, err := os.Open(fmt.Sprintf("/proc/%d/ns/net", l.pid))
	if err != nil {
		return
	}
	defer namespace.Close()
	runtime.LockOSThread()
	if unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNET) != nil {
		return
	}
	inner, err := net.DialTimeout("tcp", to, 2*time.Second)
	if err != nil {
		return
	}
	go func() {
		defer inner.Close()
		_, _ = io.Copy(inner, outer) // either side may hang up
	}()
	_, _ = io.Copy(outer, inner)
}
