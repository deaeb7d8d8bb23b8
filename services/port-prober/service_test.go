package portprober_test

import (
	"context"
	"net"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/service/allow"
	"github.com/muster-fleet/muster/internal/testkit/bustest"
	"github.com/muster-fleet/muster/pkg/api"
	portprober "github.com/muster-fleet/muster/services/port-prober"
	"github.com/muster-fleet/muster/services/port-prober/spec"
)

// listen opens a loopback port that sends greeting to each client. It returns the port, and a function that closes the
// listener.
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
		Action: spec.Wait.Action(), Target: "web01", Address: "127.0.0.1", With: with, Timeout: time.Minute,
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

func TestIPv6(t *testing.T) {
	b := bustest.Start(t)
	dialled := make(chan string, 1)
	cfg := portprober.Config{Worker: b.Worker(), Dial: func(_ context.Context, _, address string) (net.Conn, error) {
		dialled <- address
		conn, _ := net.Pipe()
		return conn, nil
	}}
	b.Go(func(ctx context.Context) error { return portprober.Run(ctx, cfg) })
	for _, host := range []string{"::1", "[::1]"} {
		assert.Equal(t, api.Succeeded, b.Do(probe(map[string]any{"host": host, "port": 22})).Status)
		assert.Equal(t, "[::1]:22", <-dialled)
	}
}

func TestDelayAndSleepSpaceTheAttempts(t *testing.T) {
	b := bustest.Start(t)
	var attempts []time.Time
	cfg := portprober.Config{Worker: b.Worker(), Dial: func(context.Context, string, string) (net.Conn, error) {
		if attempts = append(attempts, b.Clock.Now()); len(attempts) < 3 {
			return nil, syscall.ECONNREFUSED
		}
		conn, _ := net.Pipe()
		return conn, nil
	}}
	stop := b.Go(func(ctx context.Context) error { return portprober.Run(ctx, cfg) })
	try, began := probe(map[string]any{"port": 22, "delay": "3m", "sleep": "60"}), b.Clock.Now()
	try.Timeout = 1000 * time.Hour
	assert.Equal(t, api.Succeeded, b.Do(try).Status)
	stop()
	require.Len(t, attempts, 3)
	assert.GreaterOrEqual(t, attempts[0].Sub(began), 3*time.Minute)
	assert.GreaterOrEqual(t, attempts[2].Sub(attempts[0]), 2*time.Minute)
}

func TestTheDelayDoesNotDependOnTheProbersClock(t *testing.T) {
	for _, skew := range []time.Duration{7 * time.Minute, -7 * time.Minute} {
		b, attempts := bustest.Start(t), make(chan time.Time, 1)
		cfg := portprober.Config{Worker: b.Worker(), Dial: func(context.Context, string, string) (net.Conn, error) {
			attempts <- b.Clock.Now()
			conn, _ := net.Pipe()
			return conn, nil
		}}
		cfg.Worker.Clock = bustest.Skewed(b.Clock, skew)
		b.Go(func(ctx context.Context) error { return portprober.Run(ctx, cfg) })
		try, began := probe(map[string]any{"port": 22, "delay": "3m"}), b.Clock.Now()
		try.Timeout = 6 * time.Minute
		assert.Equal(t, api.Succeeded, b.Do(try).Status)
		assert.GreaterOrEqual(t, (<-attempts).Sub(began), 3*time.Minute)
	}
}

func TestAFailureSaysWhy(t *testing.T) {
	b := bustest.Start(t)
	cfg := portprober.Config{Worker: b.Worker(), Dial: func(ctx context.Context, _, address string) (net.Conn, error) {
		if address == "unknown:22" {
			return nil, &net.OpError{Op: "dial", Err: &net.DNSError{IsNotFound: true}}
		}
		<-ctx.Done()
		return nil, &net.OpError{Op: "dial", Err: ctx.Err()}
	}}
	b.Go(func(ctx context.Context) error { return portprober.Run(ctx, cfg) })
	for host, want := range map[string]string{"unknown": "no such name", "silent": "timed out"} {
		result := b.Do(probe(map[string]any{"host": host, "port": 22, "connect_timeout": "10ms"}))
		assert.Equal(t, host+":22: "+want+" after 1m", result.Message)
	}
}

func TestOurOwnFaultIsNotAStoppedPort(t *testing.T) {
	for reason, fault := range map[string]error{api.ReasonUnreachable: syscall.ENOMEM, api.ReasonTimeout: &net.DNSError{}} {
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

func TestAnAddressThatIsNotAllowedIsNeitherOpenNorClosed(t *testing.T) {
	var policy allow.Policy
	require.NoError(t, policy.Limit(allow.Networks, "127.0.0.2"))
	b := bustest.Start(t)
	cfg := portprober.Config{Worker: b.Worker()}
	cfg.Worker.Allow = policy.Check
	b.Go(func(ctx context.Context) error { return portprober.Run(ctx, cfg) })
	open, _ := listen(t, "")
	for _, state := range []string{"started", "stopped"} {
		result := b.Do(probe(map[string]any{"host": "localhost", "port": open, "state": state}))
		assert.Equal(t, api.ReasonInvalid, result.Reason)
		assert.Contains(t, result.Message, "is not in allow.networks")
	}
}
