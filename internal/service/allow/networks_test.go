package allow_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"io"
	"net"
	"strconv"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/service/allow"
)

// answerDNS answers one DNS query. Every name resolves to 127.0.0.2 and 127.0.0.1, in that order.
func answerDNS(conn net.Conn) {
	defer conn.Close()
	var size uint16
	_ = binary.Read(conn, binary.BigEndian, &size)
	query := make([]byte, size)
	if _, err := io.ReadFull(conn, query); err != nil || size == 0 {
		return
	}
	const header, typeA = 12, 1
	answer := query[:header+bytes.IndexByte(query[header:], 0)+5]
	copy(answer[2:], "\x81\x80\x00\x01\x00\x00\x00\x00\x00\x00")
	if answer[len(answer)-3] == typeA {
		const record = "\xc0\x0c\x00\x01\x00\x01\x00\x00\x00\x00\x00\x04\x7f\x00\x00"
		answer[7] = 2
		answer = append(answer, record+"\x02"+record+"\x01"...)
	}
	_, _ = conn.Write(append(binary.BigEndian.AppendUint16(nil, uint16(len(answer))), answer...))
}

func TestDialJudgesTheAddressesThatANameLeadsTo(t *testing.T) {
	defer func(own *net.Resolver) { net.DefaultResolver = own }(net.DefaultResolver)
	net.DefaultResolver = &net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) {
		near, far := net.Pipe()
		go answerDNS(far)
		return near, nil
	}}
	l, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer l.Close()
	dial := func(allowed, host string) (net.Conn, error) {
		address := net.JoinHostPort(host, strconv.Itoa(l.Addr().(*net.TCPAddr).Port))
		return allow.Dial(limited(t, allow.Networks, allowed).Check)(t.Context(), "tcp", address)
	}
	for _, host := range []string{"web.example.", "127.0.0.1", "::ffff:127.0.0.1"} {
		_, err = dial("127.0.0.3", host)
		require.ErrorIs(t, err, allow.ErrRefused, host)
	}

	conn, err := dial("127.0.0.1", "web.example.")
	require.NoError(t, err)
	defer conn.Close()
	first, err := l.Accept()
	require.NoError(t, err)
	defer first.Close()
	assert.Equal(t, conn.LocalAddr().String(), first.RemoteAddr().String(), "a dial that was refused has connected")

	require.NoError(t, l.Close())
	for _, allowed := range []string{"127.0.0.1", "127.0.0.2"} {
		_, err = dial(allowed, "web.example.")
		assert.ErrorIs(t, err, syscall.ECONNREFUSED, "the address that is refused must not hide the other's answer")
	}
}
