package libvirt

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"slices"

	"github.com/digitalocean/go-libvirt/socket"
)

// The lengths that libvirt's protocol allows a packet, with the four bytes that give the length.
const (
	shortestPacket = 28
	longestPacket  = 32<<20 + 4
)

// The offsets of two fields of a packet's header.
const (
	packetType   = 16
	packetSerial = 20
)

var errNotLibvirt = errors.New("what answers there does not speak libvirt's protocol")

// framed shields go-libvirt from two things that it cannot handle.
//
// A packet of an impossible length ends the connection. go-libvirt would panic or take gigabytes.
//
// The data of a download is held back until the reply to its call has passed, since libvirtd sometimes sends it first.
// go-libvirt would take that data for the reply, and then return too little or hang. This relies on a download having
// its connection to itself.
type framed struct {
	net.Conn
	end context.CancelCauseFunc

	replied uint32 // the serial of the last reply
	held    []byte // packets that came before their reply
	ready   []byte
}

func (f *framed) Read(p []byte) (int, error) {
	for len(f.ready) == 0 {
		packet, err := f.readPacket()
		if err != nil {
			return 0, err
		}
		switch kind, serial := binary.BigEndian.Uint32(packet[packetType:]), binary.BigEndian.Uint32(packet[packetSerial:]); {
		case kind == socket.Reply:
			f.ready, f.held, f.replied = slices.Concat(packet, f.held), nil, serial
		case kind == socket.Stream && serial != f.replied:
			f.held = append(f.held, packet...)
		default:
			f.ready = packet
		}
	}
	n := copy(p, f.ready)
	f.ready = f.ready[n:]
	return n, nil
}

func (f *framed) readPacket() ([]byte, error) {
	var prefix [4]byte
	if _, err := io.ReadFull(f.Conn, prefix[:]); err != nil {
		return nil, err
	}
	length := binary.BigEndian.Uint32(prefix[:])
	if length < shortestPacket || length > longestPacket {
		f.end(errNotLibvirt)
		return nil, errNotLibvirt
	}
	packet := make([]byte, length)
	_, err := io.ReadFull(f.Conn, packet[copy(packet, prefix[:]):])
	return packet, err
}
