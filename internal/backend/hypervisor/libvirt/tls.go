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

// dialTLS stands in for the library's dialer, which takes no context, waits for ever on a frozen daemon, and panics
// for a user who has no account, as in a container.
func (e endpoint) dialTLS(ctx context.Context) (net.Conn, error) {
	config, err := trust.TLSConfig(e.pkiFile("/etc/pki/CA/cacert.pem"))
	if err != nil {
		return nil, fmt.Errorf("read the CA's certificate: %w", err)
	}
	own, err := tls.LoadX509KeyPair(
		e.pkiFile("/etc/pki/libvirt/clientcert.pem"), e.pkiFile("/etc/pki/libvirt/private/clientkey.pem"))
	if err != nil {
		return nil, fmt.Errorf("read the client's certificate and key: %w", err)
	}
	config.ServerName, config.Certificates = e.Hostname(), []tls.Certificate{own}
	tcp, err := e.tcp(ctx, "tcp", net.JoinHostPort(e.Hostname(), cmp.Or(e.Port(), "16514")))
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, func() { tcp.Close() })()
	// After the handshake, libvirtd says in one byte whether it admits the client.
	conn, verdict := tls.Client(tcp, config), []byte{0}
	if _, err = io.ReadFull(conn, verdict); err == nil && verdict[0] != 1 {
		err = errors.New("libvirtd does not admit the client's certificate")
	}
	if err != nil {
		tcp.Close()
		return nil, err
	}
	return tunnel{Conn: conn, tcp: tcp}, nil
}

// pkiFile looks for one of the system's files where libvirt does: in the URI's pkipath, else first among the user's own.
func (e endpoint) pkiFile(system string) string {
	if dir := e.Query().Get("pkipath"); dir != "" {
		return filepath.Join(dir, filepath.Base(system))
	}
	own := filepath.Join(os.Getenv("HOME"), ".pki", "libvirt", filepath.Base(system))
	if _, err := os.Stat(own); err == nil && os.Getuid() != 0 {
		return own
	}
	return system
}
