package labtest

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

var networks atomic.Int32

// Network is some hosts, each a network namespace. The test's own namespace routes between them, and reaches them all.
type Network struct {
	t             testing.TB
	number, hosts int
	shared        []string
}

// Host is a network namespace. A nil Host is the test's own.
type Host struct {
	Address string

	t         testing.TB
	namespace *os.File
}

// NewNetwork returns a network without hosts. shared are loopback addresses of the test, as host:port, which each
// host also has on its own loopback. It needs RunIsolated.
func NewNetwork(t testing.TB, shared ...string) *Network {
	t.Helper()
	needIsolation(t)
	return &Network{t: t, number: int(networks.Add(1)), shared: shared}
}

// AddHost returns a host that lasts as long as the test.
func (n *Network) AddHost() *Host {
	n.hosts++
	subnet, link := fmt.Sprintf("10.%d.%d.", n.number, n.hosts), fmt.Sprintf("net%dhost%d", n.number, n.hosts)
	h := &Host{Address: subnet + "2", t: n.t}
	require.NoError(n.t, onOwnThread(func() (err error) {
		if err = unix.Unshare(unix.CLONE_NEWNET); err == nil {
			h.namespace, err = os.Open("/proc/thread-self/ns/net")
		}
		return err
	}))
	n.t.Cleanup(func() { _ = h.namespace.Close() })
	n.ip(nil, "link add name "+link+" type veth peer name eth0 netns "+h.path(),
		"address add "+subnet+"1/24 dev "+link, "link set dev "+link+" up")
	n.ip(h, "link set dev lo up", "address add "+h.Address+"/24 dev eth0", "link set dev eth0 up",
		"route add default via "+subnet+"1")
	for _, address := range n.shared {
		h.forward(address)
	}
	return h
}

// Cut silently drops every packet between one host and some others.
func (n *Network) Cut(one *Host, others ...*Host) (mend func()) {
	rules := func(verb string) {
		for _, other := range others {
			const rule = "rule %s from %s to %s blackhole"
			n.ip(nil, fmt.Sprintf(rule, verb, one.Address, other.Address), fmt.Sprintf(rule, verb, other.Address, one.Address))
		}
	}
	rules("add")
	return func() { rules("del") }
}

func (n *Network) ip(on *Host, commands ...string) {
	cmd := on.Enter(exec.Command(Program(n.t, "ip"), "-batch", "-"))
	cmd.Stdin = strings.NewReader(strings.Join(commands, "\n") + "\n")
	out, err := cmd.CombinedOutput()
	require.NoError(n.t, err, "%s: %s", commands, out)
}

func (h *Host) path() string { return fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), h.namespace.Fd()) }

// Enter changes a command so that it runs on the host.
func (h *Host) Enter(cmd *exec.Cmd) *exec.Cmd {
	if h != nil {
		cmd.Args = append([]string{"nsenter", "--net=" + h.path(), cmd.Path}, cmd.Args[1:]...)
		cmd.Path = Program(h.t, "nsenter")
	}
	return cmd
}

// Get fetches a URL from the host. The status is 0 if there is no answer.
func (h *Host) Get(url string, timeout time.Duration) (status int, body string) {
	dial := func(ctx context.Context, network, address string) (conn net.Conn, err error) {
		err = h.within(func() error {
			conn, err = new(net.Dialer).DialContext(ctx, network, address)
			return err
		})
		return conn, err
	}
	client := http.Client{Timeout: timeout, Transport: &http.Transport{DialContext: dial, DisableKeepAlives: true}}
	answer, err := client.Get(url)
	if err != nil {
		return 0, err.Error()
	}
	defer answer.Body.Close()
	text, _ := io.ReadAll(answer.Body)
	return answer.StatusCode, string(text)
}

// forward passes connections to an address on the host on to the same address in the test's namespace.
func (h *Host) forward(address string) {
	var listener net.Listener
	require.NoError(h.t, h.within(func() (err error) {
		listener, err = net.Listen("tcp", address)
		return err
	}))
	h.t.Cleanup(func() { _ = listener.Close() })
	pass := func(to, from net.Conn) {
		_, _ = io.Copy(to, from)
		_ = to.Close()
	}
	go func() {
		for near, err := listener.Accept(); err == nil; near, err = listener.Accept() {
			if far, err := net.Dial("tcp", address); err == nil {
				go pass(near, far)
				go pass(far, near)
			} else {
				_ = near.Close()
			}
		}
	}()
}

// within calls f in the host's namespace. A socket that f opens stays there.
func (h *Host) within(f func() error) error {
	if h == nil {
		return f()
	}
	return onOwnThread(func() error {
		if err := unix.Setns(int(h.namespace.Fd()), unix.CLONE_NEWNET); err != nil {
			return err
		}
		return f()
	})
}

// onOwnThread calls f on a thread that runs nothing else meanwhile, and then returns the thread to its network namespace.
func onOwnThread(f func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	home, err := os.Open("/proc/thread-self/ns/net")
	if err != nil {
		return err
	}
	defer home.Close()
	err = f()
	if err := unix.Setns(int(home.Fd()), unix.CLONE_NEWNET); err != nil {
		panic(fmt.Errorf("return to the test's network namespace: %w", err))
	}
	return err
}
