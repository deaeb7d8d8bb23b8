package libvirt

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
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

// The lengths that libvirt's protocol allows a packet, with the four bytes that give the length.
const (
	shortestPacket = 28
	longestPacket  = 32<<20 + 4
)

var errNotLibvirt = errors.New("what answers there does not speak libvirt's protocol")

// framed ends a connection at a packet of an impossible length, for which go-libvirt would panic or take gigabytes.
type framed struct {
	net.Conn
	end    context.CancelCauseFunc
	length []byte // what has not been passed on of the packet's first four bytes
	left   int    // of the packet
}

func (f *framed) Read(p []byte) (n int, err error) {
	if f.left == 0 {
		f.length = make([]byte, 4)
		if _, err := io.ReadFull(f.Conn, f.length); err != nil {
			return 0, err
		}
		length := binary.BigEndian.Uint32(f.length)
		if length < shortestPacket || length > longestPacket {
			f.end(errNotLibvirt)
			return 0, errNotLibvirt
		}
		f.left = int(length)
	}
	if len(f.length) > 0 {
		n = copy(p, f.length)
		f.length = f.length[n:]
	} else {
		n, err = f.Conn.Read(p[:min(len(p), f.left)])
	}
	f.left -= n
	return n, err
}
