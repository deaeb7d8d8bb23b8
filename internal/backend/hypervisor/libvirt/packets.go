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

// The limits that libvirt's protocol sets on the length of a packet, including its four-byte length prefix.
const (
	minPacketLength = 28
	maxPacketLength = 32<<20 + 4
)

// The offsets of the type and the serial number in a packet's header.
const (
	packetType   = 16
	packetSerial = 20
)

var errNotLibvirt = errors.New("the server does not speak libvirt's protocol; check the host, port and socket in the URI")

// packetFilter sits between the socket and go-libvirt, and handles two cases that go-libvirt gets wrong.
//
// If a packet has an invalid length, packetFilter ends the connection. go-libvirt would panic or allocate gigabytes.
//
// libvirtd sometimes sends the data of a download before the reply to the download call. go-libvirt would mistake the
// data for the reply, and then return too few bytes or hang. packetFilter holds such data back until the reply has been
// read. This works only because each download has a connection of its own.
type packetFilter struct {
	net.Conn
	end context.CancelCauseFunc

	lastReply uint32 // the serial number of the last reply
	held      []byte // data packets that arrived before their reply
	ready     []byte // the bytes that Read returns next
}

func (f *packetFilter) Read(p []byte) (int, error) {
	for len(f.ready) == 0 {
		packet, err := f.readPacket()
		if err != nil {
			return 0, err
		}
		kind := binary.BigEndian.Uint32(packet[packetType:])
		serial := binary.BigEndian.Uint32(packet[packetSerial:])
		switch {
		case kind == socket.Reply:
			f.ready, f.held, f.lastReply = slices.Concat(packet, f.held), nil, serial
		case kind == socket.Stream && serial != f.lastReply:
			f.held = append(f.held, packet...)
		default:
			f.ready = packet
		}
	}
	n := copy(p, f.ready)
	f.ready = f.ready[n:]
	return n, nil
}

func (f *packetFilter) readPacket() ([]byte, error) {
	var prefix [4]byte
	if _, err := io.ReadFull(f.Conn, prefix[:]); err != nil {
		return nil, err
	}
	length := binary.BigEndian.Uint32(prefix[:])
	if length < minPacketLength || length > maxPacketLength {
		f.end(errNotLibvirt)
		return nil, errNotLibvirt
	}
	packet := make([]byte, length)
	copy(packet, prefix[:])
	_, err := io.ReadFull(f.Conn, packet[len(prefix):])
	return packet, err
}
