// Package sshlab runs hosts that a test can log in to, change and reboot. It needs root, and the package's TestMain must
// call labtest.RunIsolated.
//
// A Host is a set of namespaces with OpenSSH's sshd and sudo. Its root user has no power over this machine. A guest is a
// virtual machine with busybox and Dropbear. Both have these commands on PATH:
//
//	reboot            reboots at once; only root may
//	shutdown -r +N    returns at once, and reboots after N seconds; only root may
//	record EVENT      adds EVENT to the lab's journal
//
// Both serve HealthPath on port 80, and record the events Boot, Shutdown and Healthy by themselves.
package sshlab

import (
	"bufio"
	"crypto/ed25519"
	"embed"
	"encoding/pem"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/crypto/ssh"

	"github.com/muster-fleet/muster/lab/labtest"
)

// HealthPath is the path of every host's health check.
const HealthPath = "/cgi-bin/health"

const (
	waitTimeout  = 3 * time.Minute
	pollInterval = 20 * time.Millisecond
)

//go:embed scripts
var scripts embed.FS

// Lab is a network of hosts, and the files that a client needs to log in to them. The hosts stop when the test ends.
type Lab struct {
	// Config is the path of an ssh_config that reaches each host by its name or its address, with Key and KnownHosts.
	Config string
	// Key is the path of a private key that every account on every host accepts. Key+".pub" is its public key.
	Key string
	// KnownHosts is the path of a known_hosts file that lists each host's ed25519 key under its addresses.
	KnownHosts string
	*Journal

	t                      testing.TB
	tools                  string
	network                *labtest.Network
	authorizedKey          string
	hostBlocks, knownHosts string
}

// New returns a lab with no hosts yet.
func New(t testing.TB) *Lab {
	t.Helper()
	dir := t.TempDir()
	l := &Lab{
		Config: filepath.Join(dir, "config"), Key: filepath.Join(dir, "key"), KnownHosts: filepath.Join(dir, "known_hosts"),
		t: t, tools: filepath.Join(labtest.Tools(), "ssh"), network: labtest.NewNetwork(t),
	}
	if _, err := os.Stat(filepath.Join(l.tools, "installed")); err != nil {
		labtest.Missing(t, l.tools)
	}
	l.Journal = startJournal(t)
	l.authorizedKey = WriteKey(t, l.Key)
	return l
}

// WriteKey writes a new ed25519 key to path and to path+".pub". It returns the public key, as a line of authorized_keys.
func WriteKey(t testing.TB, path string) string {
	private, public := newKey(t)
	block, err := ssh.MarshalPrivateKey(private, "")
	require.NoError(t, err)
	write(t, path, string(pem.EncodeToMemory(block)), 0o600)
	write(t, path+".pub", public, 0o644)
	return public
}

func newKey(t testing.TB) (private ed25519.PrivateKey, authorizedKeysLine string) {
	_, private, err := ed25519.GenerateKey(nil)
	require.NoError(t, err)
	public, err := ssh.NewPublicKey(private.Public())
	require.NoError(t, err)
	return private, string(ssh.MarshalAuthorizedKey(public))
}

// introduce adds a host to Config and KnownHosts.
func (l *Lab) introduce(name, user, hostKey string, addresses ...string) {
	l.hostBlocks += fmt.Sprintf("Host %s\n  HostName %s\nHost %[1]s %[2]s\n  User %s\n", name, addresses[0], user)
	write(l.t, l.Config, fmt.Sprintf("%sHost *\n  User %s\n  IdentityFile %s\n  UserKnownHostsFile %s\n",
		l.hostBlocks, User, l.Key, l.KnownHosts), 0o600)
	for _, address := range addresses {
		l.knownHosts += address + " " + hostKey
	}
	write(l.t, l.KnownHosts, l.knownHosts, 0o600)
}

// furnish writes the files that hosts and guests have in common. bin is the directory for the commands, within root.
func (l *Lab) furnish(root, bin, address string) {
	l.install("record", root, bin, "record")
	l.install("shutdown", root, bin, "shutdown")
	l.install("health", root, "srv", HealthPath)
	write(l.t, filepath.Join(root, "etc/journal-url"), fmt.Sprintf("http://%s:%d/", gateway(address), l.port), 0o644)
	write(l.t, filepath.Join(root, "root/.ssh/authorized_keys"), l.authorizedKey, 0o600)
}

// install copies one of the embedded scripts to a path, which is given in parts.
func (l *Lab) install(script string, path ...string) {
	text, err := scripts.ReadFile("scripts/" + script)
	require.NoError(l.t, err)
	write(l.t, filepath.Join(path...), string(text), 0o755)
}

// awaitSSH waits until an SSH server sends its banner.
func (l *Lab) awaitSSH(address string) {
	require.EventuallyWithT(l.t, func(c *assert.CollectT) {
		conn, err := net.DialTimeout("tcp", address+":22", time.Second)
		require.NoError(c, err)
		defer conn.Close()
		require.NoError(c, conn.SetDeadline(time.Now().Add(10*time.Second)))
		_, err = bufio.NewReader(conn).ReadString('\n')
		require.NoError(c, err)
	}, waitTimeout, pollInterval)
}

// inSubnet returns the address that has the given last byte, in the same /24 as address.
func inSubnet(address string, last int) string {
	return fmt.Sprint(address[:strings.LastIndex(address, ".")+1], last)
}

// gateway returns the address at which a host reaches the test.
func gateway(address string) string { return inSubnet(address, 1) }

func write(t testing.TB, path, text string, mode os.FileMode) {
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
	require.NoError(t, os.WriteFile(path, []byte(text), mode))
}
