package libvirt

import (
	"context"
	"fmt"
	"net"
)

// DialFunc has the signature of net.Dialer.DialContext.
type DialFunc = func(ctx context.Context, network, address string) (net.Conn, error)

// defaultSockets are tried in order. libvirtd or virtproxyd listens on the first, and the modular QEMU daemon on the
// second.
var defaultSockets = []string{"/var/run/libvirt/libvirt-sock", "/var/run/libvirt/virtqemud-sock"}

// dial opens a byte stream to libvirtd. Closing the stream aborts every read and write, even if the daemon is frozen.
func (e endpoint) dial(ctx context.Context) (net.Conn, error) {
	switch e.transport {
	case "ssh":
		return e.dialSSH(ctx)
	case "tls":
		return e.dialTLS(ctx)
	}
	return e.dialSocket(ctx, new(net.Dialer).DialContext)
}

// dialSocket opens the socket that the URI names, or else the first of defaultSockets that accepts a connection.
func (e endpoint) dialSocket(ctx context.Context, dial DialFunc) (_ net.Conn, firstErr error) {
	paths := defaultSockets
	if path := e.Query().Get("socket"); path != "" {
		paths = []string{path}
	}
	for _, path := range paths {
		conn, err := dial(ctx, "unix", path)
		if err == nil {
			return conn, nil
		}
		if firstErr == nil {
			firstErr = fmt.Errorf("connect to the socket %s: %w", path, err)
		}
	}
	return nil, firstErr
}

// tunnel is a stream within an SSH or TLS connection. Close closes the outer connection directly, because an orderly
// shutdown could block on a frozen peer.
type tunnel struct {
	net.Conn
	closeOuter func()
}

func (t tunnel) Close() error {
	t.closeOuter()
	return nil
}
