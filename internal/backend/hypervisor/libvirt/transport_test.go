package libvirt

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"encoding/pem"
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	virt "github.com/digitalocean/go-libvirt"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/crypto/ssh"

	"github.com/muster-fleet/muster/internal/backend/hypervisor"
	"github.com/muster-fleet/muster/internal/backend/sshclient"
)

var kvm01 = hypervisor.Host{Name: "kvm01"}

func newSigner(t *testing.T) (ssh.Signer, ed25519.PrivateKey) {
	_, key, err := ed25519.GenerateKey(nil)
	require.NoError(t, err)
	signer, err := ssh.NewSignerFromKey(key)
	require.NoError(t, err)
	return signer, key
}

// sshURI returns a qemu+ssh URI whose known_hosts file has a single line. The line starts with the text in lead, such
// as a host name, and ends with the public key of the signer known.
func sshURI(t *testing.T, lead string, known ssh.Signer) string {
	dir := t.TempDir()
	_, key := newSigner(t)
	block, err := ssh.MarshalPrivateKey(key, "")
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(filepath.Join(dir, "key"), pem.EncodeToMemory(block), 0o600))
	line := "# hypervisors\r\n" + lead + " " + string(ssh.MarshalAuthorizedKey(known.PublicKey()))
	require.NoError(t, os.WriteFile(filepath.Join(dir, "known"), []byte(line), 0o600))
	return "qemu+ssh://root@{host}/system?keyfile=" + dir + "/key&known_hosts=" + dir + "/known"
}

// sshServer starts an SSH server, and returns a function that dials it. Like a host with libvirt's modular daemons, the
// server has only the virtqemud socket. It writes answer to each client of that socket.
func sshServer(t *testing.T, answer string, hostKeys ...ssh.Signer) DialFunc {
	config := &ssh.ServerConfig{NoClientAuth: true}
	for _, key := range hostKeys {
		config.AddHostKey(key)
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { listener.Close() })
	go func() {
		tcp, err := listener.Accept()
		if err != nil {
			return
		}
		defer tcp.Close()
		_, channels, _, err := ssh.NewServerConn(tcp, config)
		if err != nil {
			return
		}
		for asked := range channels {
			if !strings.Contains(string(asked.ExtraData()), "virtqemud-sock") {
				_ = asked.Reject(ssh.ConnectionFailed, "no such file")
			} else if socket, _, err := asked.Accept(); err == nil {
				_, _ = io.WriteString(socket, answer)
			}
		}
	}()
	return func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, listener.Addr().String())
	}
}

func dialError(t *testing.T, uri string, tcp DialFunc) error {
	dial, err := NewDialer(uri, DefaultTimeout, &sshclient.Dialer{Config: os.DevNull, TCP: tcp})
	require.NoError(t, err)
	_, err = dial(t.Context(), kvm01)
	return err
}

func TestAHostIsKnownByItsKeyOrByItsAuthority(t *testing.T) {
	host, _ := newSigner(t)
	authority, _ := newSigner(t)
	certificate := &ssh.Certificate{
		Key: host.PublicKey(), CertType: ssh.HostCert, ValidPrincipals: []string{"kvm01"}, ValidBefore: ssh.CertTimeInfinity,
	}
	require.NoError(t, certificate.SignCert(rand.Reader, authority))
	certified, err := ssh.NewCertSigner(certificate, host)
	require.NoError(t, err)
	for uri, want := range map[string]string{
		// errNotLibvirt means that the host key was accepted, and that the client reached the socket.
		sshURI(t, "kvm01", host):                     errNotLibvirt.Error(),
		sshURI(t, "@cert-authority kvm*", authority): errNotLibvirt.Error(),
		sshURI(t, "kvm01", authority):                "differs from the key in",
		sshURI(t, "@cert-authority kvm*", host):      "is not in",
	} {
		assert.ErrorContains(t, dialError(t, uri, sshServer(t, "HTTP", host, certified)), want)
	}
}

func TestAPacketShorterThanItsHeaderEndsTheConnection(t *testing.T) {
	host, _ := newSigner(t)
	server := sshServer(t, string(make([]byte, 64)), host)
	assert.EqualError(t, dialError(t, sshURI(t, "kvm01", host), server), errNotLibvirt.Error())
}

func TestTheCallersDialHasTheLastWord(t *testing.T) {
	host, _ := newSigner(t)
	forbidden := errors.New("forbidden")
	assert.ErrorIs(t, dialError(t, sshURI(t, "kvm01", host), func(_ context.Context, _, address string) (net.Conn, error) {
		assert.Equal(t, "kvm01:22", address)
		return nil, forbidden
	}), forbidden)
}

func TestACallThatTheDaemonLacksIsARefusal(t *testing.T) {
	assert.True(t, hypervisor.IsRefusal(translate(virt.ErrUnsupported)))
}
