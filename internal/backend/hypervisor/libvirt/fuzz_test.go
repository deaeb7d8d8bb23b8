package libvirt

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"encoding/xml"
	"io"
	"net"
	"slices"
	"strings"
	"testing"

	"github.com/digitalocean/go-libvirt/socket"
	"github.com/stretchr/testify/require"
	"libvirt.org/go/libvirtxml"

	"github.com/muster-fleet/muster/internal/backend/hypervisor"
	"github.com/muster-fleet/muster/internal/testkit/fuzztest"
)

// FuzzLibvirt reads each input twice: as packets from libvirtd, and as the XML of a domain to resize.
func FuzzLibvirt(f *testing.F) {
	empty := func(kind, serial byte) []byte {
		return []byte{3: minPacketLength, packetType + 3: kind, packetSerial + 3: serial, minPacketLength - 1: 0}
	}
	f.Add(slices.Concat(empty(socket.Reply, 1), empty(socket.Stream, 2), empty(socket.Reply, 2), empty(socket.Stream, 2)))
	f.Add([]byte(`<domain type='kvm' xmlns:q='urn:q'><name>a</name><metadata><q:vcpu>1</q:vcpu></metadata><!-- c -->
		<memory unit='KiB'>1024</memory><currentMemory>1024</currentMemory><vcpu current='1'>8</vcpu>
		<devices><memory model='dimm'/></devices></domain>`))
	f.Add([]byte("<domain><vcpu>1</vcpu></domain>"))
	f.Fuzz(func(t *testing.T, data []byte) {
		fuzztest.Quickly(t, func() {
			checkPackets(t, data)
			checkResize(t, string(data))
		})
	})
}

type recording struct {
	net.Conn
	data io.Reader
}

func (r recording) Read(p []byte) (int, error) { return r.data.Read(p) }

// checkPackets checks that go-libvirt gets only whole packets that were sent, and no data before its reply.
func checkPackets(t *testing.T, sent []byte) {
	passed, _ := io.ReadAll(&packetFilter{Conn: recording{data: bytes.NewReader(sent)}, end: func(error) {}})
	require.LessOrEqual(t, len(passed), len(sent))
	for hasReply := false; len(passed) > 0; {
		length := int(binary.BigEndian.Uint32(passed))
		require.True(t, length >= minPacketLength && length <= len(passed) && bytes.Contains(sent, passed[:length]))
		kind, serial := binary.BigEndian.Uint32(passed[packetType:]), binary.BigEndian.Uint32(passed[packetSerial:])
		hasReply = hasReply || kind == socket.Reply
		require.True(t, hasReply || kind != socket.Stream || serial == 0)
		passed = passed[length:]
	}
}

// checkResize checks that a resize changes a domain's size, and leaves its name and devices alone.
func checkResize(t *testing.T, text string) {
	var before, after libvirtxml.Domain
	if xml.Unmarshal([]byte(text), &before) != nil {
		return
	}
	resized, err := replaceElements(text, sizeElements(before, hypervisor.Size{CPUs: 4, MemoryMiB: 2}))
	if err != nil {
		return
	}
	require.NoError(t, xml.Unmarshal([]byte(resized), &after), resized)
	require.Equal(t, []any{before.Name, before.Metadata, before.Devices}, []any{after.Name, after.Metadata, after.Devices})
	if before.VCPU != nil && !strings.Contains(text, "xmlns") && !strings.Contains(text, ":") { // no namespace hides it
		require.EqualValues(t, 4, cmp.Or(after.VCPU.Current, after.VCPU.Value), resized)
	}
}
