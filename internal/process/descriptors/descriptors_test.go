package descriptors_test

import (
	"context"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/process/descriptors"
)

// spend takes every descriptor that is available for a use, and returns how many it took.
func spend(use descriptors.Use) (n int) {
	for descriptors.TryTake(use, 1) != nil {
		n++
	}
	return n
}

func TestTheBudgetLeavesRoom(t *testing.T) {
	for limit, want := range map[uint64][]int{20: {8, 4, 4}, 64: {16, 8, 8}, 256: {96, 48, 48}, 1024: {384, 192, 192}} {
		restore := descriptors.Pretend(limit)
		assert.Equal(t, want, []int{spend(descriptors.Hosts), spend(descriptors.Transfers), spend(descriptors.Backends)}, limit)
		restore()
	}
	defer descriptors.Pretend(256)()
	assert.Equal(t, []int{192, 0}, []int{spend(descriptors.Backends), spend(descriptors.Hosts)})
}

func TestABackendsConnectionCountsUntilItIsClosed(t *testing.T) {
	defer descriptors.Pretend(32)()
	l, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer l.Close()
	var open []net.Conn
	for range 15 {
		conn, err := descriptors.DialBackend(t.Context(), "tcp", l.Addr().String())
		require.NoError(t, err)
		defer conn.Close()
		open = append(open, conn)
	}
	ctx, cancel := context.WithCancel(t.Context())
	impatient := descriptors.Observe(ctx, func() func() { cancel(); return cancel })
	_, err = descriptors.DialBackend(impatient, "tcp", l.Addr().String())
	require.ErrorContains(t, err, "only 32 files open")
	require.NoError(t, open[0].Close())
	assert.Equal(t, 2, spend(descriptors.Backends))
}

func TestARelayTellsThoseWhoComeLateOrLeaveEarly(t *testing.T) {
	var relay descriptors.Relay
	waiting := 0
	ctx := descriptors.Observe(t.Context(), func() func() {
		waiting++
		return func() { waiting-- }
	})
	leave := relay.Join(ctx)
	first, second := descriptors.Waiting(relay.Context(ctx)), descriptors.Waiting(relay.Context(ctx))
	relay.Join(ctx)
	assert.Equal(t, 2, waiting)
	leave()
	first()
	assert.Equal(t, 1, waiting)
	second()
	assert.Zero(t, waiting)
}

type socket struct {
	net.Conn
	closed atomic.Bool
	open   *atomic.Int32
}

func (s *socket) Close() error {
	if !s.closed.Swap(true) {
		s.open.Add(-1)
	}
	return s.Conn.Close()
}

func TestALookupThatIsGivenUpClosesItsSockets(t *testing.T) {
	defer func(own *net.Resolver) { net.DefaultResolver = own }(net.DefaultResolver)
	var open atomic.Int32
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	net.DefaultResolver = &net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) {
		silent, _ := net.Pipe()
		open.Add(1)
		cancel()
		return &socket{Conn: silent, open: &open}, nil
	}}
	_, err := descriptors.Resolver().LookupIPAddr(ctx, "web.example.")
	require.Error(t, err)
	assert.Eventually(t, func() bool { return open.Load() == 0 }, 900*time.Millisecond, time.Millisecond)
}
