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

var networkCount atomic.Int32

// Network is a set of hosts, each of which is a network namespace. The test's own namespace can reach every host, and
// routes packets between them.
type Network struct {
	t               testing.TB
	number, hosts   int
	sharedAddresses []string
}

// Host is a network namespace. A nil *Host stands for the test's own namespace.
type Host struct {
	Address string

	t         testing.TB
	namespace *os.File
}

// NewNetwork returns a network with no hosts yet. sharedAddresses are loopback addresses (host:port) that the test
// listens on. A program on any host can reach the test at those same addresses. The package's TestMain must call
// RunIsolated.
func NewNetwork(t testing.TB, sharedAddresses ...string) *Network {
	t.Helper()
	RequireIsolation(t)
	return &Network{t: t, number: int(networkCount.Add(1)), sharedAddresses: sharedAddresses}
}

// AddHost adds a host to the network. The host is removed when the test ends.
func (n *Network) AddHost() *Host {
	n.hosts++
	subnet, link := fmt.Sprintf("10.%d.%d.", n.number, n.hosts), fmt.Sprintf("net%dhost%d", n.number, n.hosts)
	h := &Host{Address: subnet + "2", t: n.t}
	require.NoError(n.t, onLockedThread(func() (err error) {
		if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
			return err
		}
		h.namespace, err = os.Open("/proc/thread-self/ns/net")
		return err
	}))
	n.t.Cleanup(func() { _ = h.namespace.Close() })
	n.ip(nil, "link add name "+link+" type veth peer name eth0 netns "+h.path(),
		"address add "+subnet+"1/24 dev "+link, "link set dev "+link+" up")
	n.ip(h, "link set dev lo up", "address add "+h.Address+"/24 dev eth0", "link set dev eth0 up",
		"route add default via "+subnet+"1")
	for _, address := range n.sharedAddresses {
		h.forward(address)
	}
	return h
}

// Cut silently drops every packet between host and each of others, in both directions, until restore is called.
func (n *Network) Cut(host *Host, others ...*Host) (restore func()) {
	rules := func(verb string) {
		for _, other := range others {
			const rule = "rule %s from %s to %s blackhole"
			n.ip(nil, fmt.Sprintf(rule, verb, host.Address, other.Address), fmt.Sprintf(rule, verb, other.Address, host.Address))
		}
	}
	rules("add")
	return func() { rules("del") }
}

// ip runs a batch of ip(8) commands on a host.
func (n *Network) ip(on *Host, commands ...string) {
	cmd := on.Enter(exec.Command(Program(n.t, "ip"), "-batch", "-"))
	cmd.Stdin = strings.NewReader(strings.Join(commands, "\n") + "\n")
	out, err := cmd.CombinedOutput()
	require.NoError(n.t, err, "%s: %s", commands, out)
}

// IP runs a batch of ip(8) commands on the host.
func (h *Host) IP(commands ...string) { (&Network{t: h.t}).ip(h, commands...) }

func (h *Host) path() string { return fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), h.namespace.Fd()) }

// Enter changes a command so that it runs on the host.
func (h *Host) Enter(cmd *exec.Cmd) *exec.Cmd {
	if h != nil {
		cmd.Args = append([]string{"nsenter", "--net=" + h.path(), cmd.Path}, cmd.Args[1:]...)
		cmd.Path = Program(h.t, "nsenter")
	}
	return cmd
}

// Get makes an HTTP GET request from inside the host. If the request fails, status is 0 and body is the error's text.
func (h *Host) Get(url string, timeout time.Duration) (status int, body string) {
	dial := func(ctx context.Context, network, address string) (conn net.Conn, err error) {
		err = h.inNamespace(func() error {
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

// forward listens on address inside the host, and relays each connection to the same address in the test's namespace.
func (h *Host) forward(address string) {
	var listener net.Listener
	require.NoError(h.t, h.inNamespace(func() (err error) {
		listener, err = net.Listen("tcp", address)
		return err
	}))
	h.t.Cleanup(func() { _ = listener.Close() })
	pipe := func(to, from net.Conn) {
		_, _ = io.Copy(to, from)
		_ = to.Close()
	}
	go func() {
		for inbound, err := listener.Accept(); err == nil; inbound, err = listener.Accept() {
			if outbound, err := net.Dial("tcp", address); err == nil {
				go pipe(inbound, outbound)
				go pipe(outbound, inbound)
			} else {
				_ = inbound.Close()
			}
		}
	}()
}

// inNamespace calls f in the host's network namespace. A socket that f opens stays in that namespace afterwards.
func (h *Host) inNamespace(f func() error) error {
	if h == nil {
		return f()
	}
	return onLockedThread(func() error {
		if err := unix.Setns(int(h.namespace.Fd()), unix.CLONE_NEWNET); err != nil {
			return err
		}
		return f()
	})
}

// onLockedThread calls f with the goroutine locked to its thread, so that f may change the thread's network namespace.
// It restores the original namespace afterwards.
func onLockedThread(f func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	original, err := os.Open("/proc/thread-self/ns/net")
	if err != nil {
		return err
	}
	defer original.Close()
	err = f()
	if err := unix.Setns(int(original.Fd()), unix.CLONE_NEWNET); err != nil {
		panic(fmt.Errorf("cannot return to the test's network namespace: %w", err))
	}
	return err
}
