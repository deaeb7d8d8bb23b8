package virtlab

import (
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"net"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/knownhosts"

	"github.com/muster-fleet/muster/lab/labtest"
)

// TLSURI returns a qemu+tls URI for the daemon. The URI's {host} placeholder must be filled with 127.0.0.1.
func (l *Lab) TLSURI() string {
	port := l.forward(func() (string, error) { return "127.0.0.1:16514", nil })
	return fmt.Sprintf("qemu+tls://{host}:%d/system?pkipath=%s", port, filepath.Join(l.dir, "pki"))
}

// sshdScript starts sshd with the user accounts and the /run/sshd directory that it needs. The script must run in its
// own mount namespace.
const sshdScript = `mount --bind "$1/passwd" /etc/passwd && mount -t tmpfs run /run && mkdir -m 755 /run/sshd &&
	exec "$2" -D -e -f "$1/sshd_config"`

// SSHURI starts an OpenSSH server, and returns a qemu+ssh URI for the daemon. The URI's {host} placeholder must be
// filled with 127.0.0.1. knownHosts is the path of the known_hosts file that the URI refers to. As on most machines,
// that file lists only one of the server's host keys.
func (l *Lab) SSHURI() (uri, knownHosts string) {
	dir, port := filepath.Join(l.dir, "ssh"), labtest.FreePort(l.t)
	address := fmt.Sprintf("127.0.0.1:%d", port)
	_, edKey, err := ed25519.GenerateKey(nil)
	require.NoError(l.t, err)
	l.writeSSHKey("ssh/host_ecdsa", l.newKey())
	knownHosts = l.write("ssh/known_hosts", knownhosts.Line([]string{address}, l.writeSSHKey("ssh/host_ed25519", edKey)))
	l.write("ssh/authorized_keys", string(ssh.MarshalAuthorizedKey(l.writeSSHKey("ssh/client", l.newKey()))))
	l.write("ssh/passwd", "lab:*:0:0::/:/bin/false\nsshd:*:65534:65534::/run/sshd:/bin/false\n")
	l.write("ssh/sshd_config", fmt.Sprintf(`ListenAddress %s
HostKey %[2]s/host_ecdsa
HostKey %[2]s/host_ed25519
AuthorizedKeysFile %[2]s/authorized_keys
AuthenticationMethods publickey
StrictModes no
PidFile none
`, address, dir))
	cmd := exec.Command("sh", "-c", sshdScript, "sshd", dir, installedFile(l.t, "sshd"))
	cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS, Pdeathsig: syscall.SIGKILL}
	sshd := labtest.Start(l.t, cmd)
	require.EventuallyWithT(l.t, func(c *assert.CollectT) {
		assert.Contains(c, sshd.Output(), "listening")
	}, waitTimeout, pollInterval)
	const format = "qemu+ssh://lab@{host}:%d/system?socket=%s&keyfile=%s/client&known_hosts=%s"
	return fmt.Sprintf(format, port, l.Socket(), dir, knownHosts), knownHosts
}

func (l *Lab) newKey() *ecdsa.PrivateKey {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require.NoError(l.t, err)
	return key
}

func (l *Lab) writeSSHKey(name string, key any) ssh.PublicKey {
	block, err := ssh.MarshalPrivateKey(key, "")
	require.NoError(l.t, err)
	l.write(name, string(pem.EncodeToMemory(block)))
	signer, err := ssh.NewSignerFromKey(key)
	require.NoError(l.t, err)
	return signer.PublicKey()
}

// writeCertificates creates a CA, a server certificate and a client certificate, and returns their directory.
func (l *Lab) writeCertificates() string {
	var authority *x509.Certificate
	var authorityKey *ecdsa.PrivateKey
	for _, name := range []string{"ca", "server", "client"} {
		key := l.newKey()
		cert := &x509.Certificate{
			Subject: pkix.Name{CommonName: name}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
			NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(24 * time.Hour), BasicConstraintsValid: true,
		}
		if authority == nil {
			cert.IsCA, cert.KeyUsage = true, x509.KeyUsageCertSign
			authority, authorityKey = cert, key
		}
		der, err := x509.CreateCertificate(rand.Reader, cert, authority, key.Public(), authorityKey)
		require.NoError(l.t, err)
		l.write("pki/"+name+"cert.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})))
		der, err = x509.MarshalPKCS8PrivateKey(key)
		require.NoError(l.t, err)
		l.write("pki/"+name+"key.pem", string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der})))
	}
	return filepath.Join(l.dir, "pki")
}
