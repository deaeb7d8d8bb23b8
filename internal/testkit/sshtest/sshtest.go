// Package sshtest is an SSH server for tests that must run without OpenSSH. It listens on loopback, and runs each command
// with a real shell, as the test's own user, in a home directory of its own.
package sshtest

import (
	"bufio"
	"crypto/ed25519"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/google/renameio/v2"
	"github.com/google/uuid"
	"github.com/stretchr/testify/require"
	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/knownhosts"
)

// User is the only user who can log in.
const User = "deploy"

// Host is a running server.
type Host struct {
	Port int
	Home string
	// Bin comes first in the commands' PATH.
	Bin string
	// Config is the path of a client's configuration, in which any host name stands for this host.
	Config string
	// KnownHosts and Identity are the paths of the files that Config names.
	KnownHosts, Identity string
	Key                  ssh.Signer
	// Down makes the host close each new connection at once.
	Down atomic.Bool
	// Logins counts the logins. MostAtOnce is the highest number of connections that were logging in at the same time.
	Logins, MostAtOnce atomic.Int64

	t         testing.TB
	server    ssh.ServerConfig
	mu        sync.Mutex
	conns     []net.Conn
	loggingIn int64
}

// NewKey makes a key, and writes it to a file.
func NewKey(t testing.TB, path string) ssh.Signer {
	_, private, err := ed25519.GenerateKey(nil)
	require.NoError(t, err)
	block, err := ssh.MarshalPrivateKey(private, "")
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(path, pem.EncodeToMemory(block), 0o600))
	signer, err := ssh.NewSignerFromKey(private)
	require.NoError(t, err)
	return signer
}

// Start starts a host, which stops when the test ends.
func Start(t testing.TB) *Host {
	dir := t.TempDir()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	h := &Host{
		t: t, Port: listener.Addr().(*net.TCPAddr).Port, Home: t.TempDir(), Bin: t.TempDir(), Key: NewKey(t, dir+"/host"),
		Config: dir + "/config", KnownHosts: dir + "/known_hosts", Identity: dir + "/id",
	}
	client := NewKey(t, h.Identity).PublicKey()
	h.server.AddHostKey(h.Key)
	h.server.PublicKeyCallback = func(conn ssh.ConnMetadata, key ssh.PublicKey) (*ssh.Permissions, error) {
		if conn.User() != User || ssh.FingerprintSHA256(key) != ssh.FingerprintSHA256(client) {
			return nil, errors.New("denied")
		}
		return nil, nil
	}
	h.write(h.KnownHosts, knownhosts.Line([]string{listener.Addr().String()}, h.Key.PublicKey())+"\n", 0o600)
	h.write(h.Config, h.Section("*"), 0o600)
	h.Program("reboot", "exit 99") // the machine's own must never be found
	h.Boot()
	t.Cleanup(func() {
		listener.Close()
		h.Cut()
	})
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go h.serve(conn)
		}
	}()
	return h
}

// Section returns the section of a configuration that makes a pattern stand for this host.
func (h *Host) Section(pattern string) string {
	return fmt.Sprintf("Host %s\n HostName 127.0.0.1\n Port %d\n User %s\n IdentityFile %q\n IdentityAgent none\n"+
		" UserKnownHostsFile %q\n GlobalKnownHostsFile none\n", pattern, h.Port, User, h.Identity, h.KnownHosts)
}

func (h *Host) write(path, text string, mode os.FileMode) {
	syscall.ForkLock.RLock() // a child that inherited the open file would make it "busy" for exec
	defer syscall.ForkLock.RUnlock()
	require.NoError(h.t, renameio.WriteFile(path, []byte(text), mode))
}

// Program puts a shell script on the commands' PATH.
func (h *Host) Program(name, script string) {
	h.write(filepath.Join(h.Bin, name), "#!/bin/sh\n"+script+"\n", 0o700)
}

// Boot gives the host a new boot id, returns it, and cuts every connection. It ends no process.
func (h *Host) Boot() string {
	id := uuid.NewString()
	h.write(filepath.Join(h.Bin, "boot_id"), id+"\n", 0o600)
	h.Cut()
	return id
}

// Cut closes every connection.
func (h *Host) Cut() {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, conn := range h.conns {
		conn.Close()
	}
	h.conns = nil
}

func (h *Host) countLoggingIn(change int64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.loggingIn += change
	h.MostAtOnce.Store(max(h.MostAtOnce.Load(), h.loggingIn))
}

func (h *Host) serve(conn net.Conn) {
	defer conn.Close()
	h.mu.Lock()
	h.conns = append(h.conns, conn)
	h.mu.Unlock()
	if h.Down.Load() {
		return
	}
	// The count goes down before the client hears of its login, so that it never includes a client's previous login.
	h.countLoggingIn(1)
	loggedIn, config := sync.OnceFunc(func() { h.countLoggingIn(-1) }), h.server
	config.AuthLogCallback = func(_ ssh.ConnMetadata, _ string, err error) {
		if err == nil {
			h.Logins.Add(1)
			loggedIn()
		}
	}
	_, channels, requests, err := ssh.NewServerConn(conn, &config)
	loggedIn()
	if err != nil {
		return
	}
	go ssh.DiscardRequests(requests)
	for asked := range channels {
		if asked.ChannelType() == "direct-tcpip" {
			go forward(asked)
		} else {
			go h.session(asked)
		}
	}
}

// forward serves a jump through this host, to loopback only.
func forward(asked ssh.NewChannel) {
	var to struct {
		Host string
		Port uint32
		Rest []byte `ssh:"rest"`
	}
	if ssh.Unmarshal(asked.ExtraData(), &to) != nil || to.Host != "127.0.0.1" {
		_ = asked.Reject(ssh.Prohibited, "only loopback")
		return
	}
	far, err := net.Dial("tcp", fmt.Sprint("127.0.0.1:", to.Port))
	if err != nil {
		_ = asked.Reject(ssh.ConnectionFailed, "Connection refused")
		return
	}
	defer far.Close()
	near, requests, err := asked.Accept()
	if err != nil {
		return
	}
	go ssh.DiscardRequests(requests)
	go func() {
		_, _ = io.Copy(near, far)
		near.Close()
	}()
	_, _ = io.Copy(far, near)
}

func (h *Host) session(asked ssh.NewChannel) {
	channel, requests, err := asked.Accept()
	if err != nil {
		return
	}
	defer channel.Close()
	request, ok := <-requests
	var asks struct{ Command string }
	if !ok || ssh.Unmarshal(request.Payload, &asks) != nil {
		return
	}
	go ssh.DiscardRequests(requests)
	_ = request.Reply(true, nil)
	cmd := exec.Command("/bin/sh", "-c", asks.Command)
	cmd.Dir, cmd.Env = h.Home, []string{"HOME=" + h.Home, "PATH=" + h.Bin + ":/usr/bin:/bin"}
	cmd.Stdout, cmd.Stderr = channel, channel.Stderr()
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true} // as sshd does
	stdin, err := cmd.StdinPipe()
	if err != nil || cmd.Start() != nil {
		return
	}
	go h.feed(stdin, channel)
	_ = cmd.Wait() // the exit status says the same
	_, _ = channel.SendRequest("exit-status", false, ssh.Marshal(struct{ Code uint32 }{uint32(cmd.ProcessState.ExitCode())}))
}

// feed copies the client's input to a command, and makes it read the host's boot id in place of the machine's.
func (h *Host) feed(stdin io.WriteCloser, client io.Reader) {
	defer stdin.Close()
	for lines := bufio.NewReader(client); ; {
		line, err := lines.ReadString('\n')
		_, _ = io.WriteString(stdin, strings.ReplaceAll(line, "/proc/sys/kernel/random/boot_id", h.Bin+"/boot_id"))
		if err != nil {
			return
		}
	}
}
