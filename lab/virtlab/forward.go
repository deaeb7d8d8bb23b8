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

// SSHPort returns a loopback port that is forwarded to port 22 of a guest. The guest need not exist yet. Until the
// guest answers, the port accepts each connection and closes it, so a port.wait stage needs search_regex: "^SSH-".
//
// The guest must run one of the lab's images. They use the IP address 10.X.Y.Z, where X, Y and Z are the last three
// bytes of the first NIC's MAC address.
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

// SSHPortAt is like SSHPort, for the guest that has an IP address.
func (l *Lab) SSHPortAt(ip string) int {
	return l.forward(func() (string, error) { return net.JoinHostPort(ip, "22"), nil })
}

// forward returns a loopback port that is forwarded to an address in the daemon's network namespace. It calls address
// for each new connection.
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

// dial connects to address from inside the daemon's network namespace. It moves its thread back to the test's namespace
// afterwards, instead of letting the thread exit. An exiting thread would kill any process that it had started with
// Pdeathsig.
func (l *Lab) dial(address string) (net.Conn, error) {
	daemonNamespace, err := os.Open(fmt.Sprintf("/proc/%d/ns/net", l.pid))
	if err != nil {
		return nil, err
	}
	defer daemonNamespace.Close()
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	testNamespace, err := os.Open("/proc/thread-self/ns/net")
	if err != nil {
		return nil, err
	}
	defer testNamespace.Close()
	if err := unix.Setns(int(daemonNamespace.Fd()), unix.CLONE_NEWNET); err != nil {
		return nil, err
	}
	defer func() {
		if err := unix.Setns(int(testNamespace.Fd()), unix.CLONE_NEWNET); err != nil {
			panic(err) // other goroutines would otherwise run in the wrong namespace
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
