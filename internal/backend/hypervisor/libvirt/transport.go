package libvirt

import (
	"context"
	"fmt"
	"net"
)

// DialFunc is net.Dialer's DialContext.
type DialFunc = func(ctx context.Context, network, address string) (net.Conn, error)

// usualSockets are where libvirtd or virtproxyd listens, and where the modular daemon for QEMU does.
var usualSockets = []string{"/var/run/libvirt/libvirt-sock", "/var/run/libvirt/virtqemud-sock"}

// dial opens a byte stream to libvirtd. Closing it ends every read and write, even if the other end is frozen.
func (e endpoint) dial(ctx context.Context) (net.Conn, error) {
	switch e.transport {
	case "ssh":
		return e.dialSSH(ctx)
	case "tls":
		return e.dialTLS(ctx)
	}
	return e.dialSocket(ctx, new(net.Dialer).DialContext)
}

// dialSocket opens the URI's socket, or else the first of the usual ones that answers.
func (e endpoint) dialSocket(ctx context.Context, dial DialFunc) (_ net.Conn, first error) {
	paths := usualSockets
	if path := e.Query().Get("socket"); path != "" {
		paths = []string{path}
	}
	for _, path := range paths {
		conn, err := dial(ctx, "unix", path)
		if err == nil {
			return conn, nil
		}
		if first == nil {
			first = fmt.Errorf("reach %s: %w", path, err)
		}
	}
	return nil, first
}

// tunnel is a stream within a TCP connection. Closing it closes that, and waits for no goodbye.
type tunnel struct {
	net.Conn
	tcp net.Conn
}

func (t tunnel) Close() error { return t.tcp.Close() }
