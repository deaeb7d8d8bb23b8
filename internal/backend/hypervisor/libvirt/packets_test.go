package libvirt

import (
	"encoding/binary"
	"io"
	"net"
	"slices"
	"testing"

	"github.com/digitalocean/go-libvirt/socket"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func packet(kind, serial uint32, payload string) []byte {
	p := append(make([]byte, minPacketLength), payload...)
	binary.BigEndian.PutUint32(p, uint32(len(p)))
	binary.BigEndian.PutUint32(p[packetType:], kind)
	binary.BigEndian.PutUint32(p[packetSerial:], serial)
	return p
}

func TestDataThatOvertakesItsReplyIsHeldBack(t *testing.T) {
	opened, reply := packet(socket.Reply, 1, ""), packet(socket.Reply, 2, "")
	early, late := packet(socket.Stream, 2, "early"), packet(socket.Stream, 2, "late")
	daemon, client := net.Pipe()
	go func() {
		defer daemon.Close()
		_, _ = daemon.Write(slices.Concat(opened, early, reply, late))
	}()
	got, err := io.ReadAll(&packetFilter{Conn: client})
	require.NoError(t, err)
	assert.Equal(t, slices.Concat(opened, reply, early, late), got)
}
