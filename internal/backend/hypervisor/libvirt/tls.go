package libvirt

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"

	"github.com/muster-fleet/muster/internal/backend/trust"
)

// dialTLS connects to libvirtd over TLS. It replaces go-libvirt's dialer, which takes no context and waits forever for
// a frozen daemon. That dialer also panics if the current user has no account, as is common in a container.
func (e endpoint) dialTLS(ctx context.Context) (net.Conn, error) {
	config, err := trust.TLSConfig(e.pkiFile("/etc/pki/CA/cacert.pem"))
	if err != nil {
		return nil, fmt.Errorf("read the CA certificate for libvirt: %w", err)
	}
	clientCert, err := tls.LoadX509KeyPair(
		e.pkiFile("/etc/pki/libvirt/clientcert.pem"), e.pkiFile("/etc/pki/libvirt/private/clientkey.pem"))
	if err != nil {
		return nil, fmt.Errorf("read the client certificate and key for libvirt: %w", err)
	}
	config.ServerName, config.Certificates = e.Hostname(), []tls.Certificate{clientCert}
	tcp, err := e.tcp(ctx, "tcp", net.JoinHostPort(e.Hostname(), cmp.Or(e.Port(), "16514")))
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, func() { tcp.Close() })()
	// After the handshake, libvirtd sends one byte, which is 1 if the client is accepted.
	conn, verdict := tls.Client(tcp, config), []byte{0}
	if _, err = io.ReadFull(conn, verdict); err == nil && verdict[0] != 1 {
		err = errors.New("libvirtd rejected the client certificate; check tls_allowed_dn_list in libvirtd.conf")
	}
	if err != nil {
		tcp.Close()
		return nil, err
	}
	return tunnel{Conn: conn, closeOuter: func() { tcp.Close() }}, nil
}

// pkiFile returns the path of a certificate or key, given its system-wide path. Like libvirt, it uses the directory in
// the URI's pkipath option if that option is set. Otherwise, for any user but root, it prefers a file in ~/.pki/libvirt
// to the system-wide file.
func (e endpoint) pkiFile(system string) string {
	if dir := e.Query().Get("pkipath"); dir != "" {
		return filepath.Join(dir, filepath.Base(system))
	}
	userFile := filepath.Join(os.Getenv("HOME"), ".pki", "libvirt", filepath.Base(system))
	if _, err := os.Stat(userFile); err == nil && os.Getuid() != 0 {
		return userFile
	}
	return system
}
