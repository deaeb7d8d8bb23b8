package portprober_test

import (
	"context"
	"net"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/bustest"
	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/api"
	portprober "github.com/muster-fleet/muster/services/port-prober"
)

// listen returns a loopback port that greets each connection, and a function that closes it.
func listen(t *testing.T, greeting string) (int, func() error) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { l.Close() })
	go func() {
		for conn, err := l.Accept(); err == nil; conn, err = l.Accept() {
			_, _ = conn.Write([]byte(greeting))
			conn.Close()
		}
	}()
	return l.Addr().(*net.TCPAddr).Port, l.Close
}

func probe(with map[string]any) bustest.Try {
	return bustest.Try{
		Action: action.PortWait.Action(), Target: "web01", Address: "127.0.0.1", With: with, Timeout: time.Minute,
	}
}

func TestPortWait(t *testing.T) {
	b := bustest.Start(t)
	b.Go(func(ctx context.Context) error { return portprober.Run(ctx, portprober.Config{Worker: b.Worker()}) })
	open, _ := listen(t, "hello\r\nSSH-2.0-test\r\n")
	closed, shut := listen(t, "")
	require.NoError(t, shut())

	for _, c := range []struct {
		with            map[string]any
		status          api.Status
		reason, message string
	}{
		{map[string]any{"port": open}, api.Succeeded, "", "is open"},
		{map[string]any{"port": open, "search_regex": `^SSH-\S+`}, api.Succeeded, "", `says "SSH-2.0-test"`},
		{map[string]any{"port": open, "search_regex": "^220"}, api.Failed, "timeout", `nothing matches "^220" in "hello`},
		{map[string]any{"port": open, "state": "absent"}, api.Failed, "timeout", "still open after 1m"},
		{map[string]any{"port": closed}, api.Failed, "timeout", "connection refused after 1m"},
		{map[string]any{"port": closed, "state": "stopped"}, api.Succeeded, "", "connection refused"},
	} {
		result := b.Do(probe(c.with))
		assert.Equal(t, c.status, result.Status, c.with)
		assert.Equal(t, c.reason, result.Reason, c.with)
		assert.Contains(t, result.Message, c.message)
	}
}

func TestOurOwnFaultIsNotAStoppedPort(t *testing.T) {
	for reason, fault := range map[string]error{api.ReasonUnreachable: syscall.EMFILE, api.ReasonTimeout: &net.DNSError{}} {
		b := bustest.Start(t)
		cfg := portprober.Config{Worker: b.Worker(), Dial: func(context.Context, string, string) (net.Conn, error) {
			return nil, &net.OpError{Op: "dial", Err: fault}
		}}
		b.Go(func(ctx context.Context) error { return portprober.Run(ctx, cfg) })
		result := b.Do(probe(map[string]any{"port": 22, "state": "stopped"}))
		assert.Equal(t, api.Failed, result.Status)
		assert.Equal(t, reason, result.Reason)
	}
}
