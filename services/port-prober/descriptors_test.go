package portprober_test

import (
	"context"
	"fmt"
	"net"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/muster-fleet/muster/internal/process/descriptors"
	"github.com/muster-fleet/muster/internal/testkit/bustest"
	"github.com/muster-fleet/muster/pkg/api"
	portprober "github.com/muster-fleet/muster/services/port-prober"
)

type countedConn struct {
	net.Conn
	open *atomic.Int32
}

func (c countedConn) Close() error {
	c.open.Add(-1)
	return c.Conn.Close()
}

func TestSlowHostsTakeTurnsAndLoseNoTime(t *testing.T) {
	defer descriptors.Pretend(32)() // 8 of the 32 descriptors are for connections to hosts
	b := bustest.Start(t)
	all := descriptors.TryTake(descriptors.Hosts, 8)
	var open atomic.Int32
	cfg := portprober.Config{Worker: b.Worker(), Dial: func(ctx context.Context, _, _ string) (net.Conn, error) {
		assert.LessOrEqual(t, open.Add(1), int32(8))
		<-b.Clock.After(40 * time.Second)
		conn, _ := net.Pipe()
		return countedConn{conn, &open}, ctx.Err()
	}}
	stop := b.Go(func(ctx context.Context) error { return portprober.Run(ctx, cfg) })
	defer stop()
	var tries []*bustest.Opened
	for i := range 64 {
		try := probe(map[string]any{"port": 22, "connect_timeout": "1h"})
		try.Target = fmt.Sprint("web", i)
		tries = append(tries, b.Open(try))
	}
	tries[63].Progress("waiting for a file descriptor")
	all.Release()
	for _, try := range tries {
		assert.Equal(t, api.Succeeded, try.Result().Status)
	}
}

func TestDescriptorsThatSomethingElseHasTakenAreWaitedFor(t *testing.T) {
	for _, fault := range []error{syscall.EMFILE, syscall.ENFILE, &net.DNSError{Err: "socket: too many open files"}} {
		b := bustest.Start(t)
		began := b.Clock.Now()
		cfg := portprober.Config{Worker: b.Worker(), Dial: func(context.Context, string, string) (net.Conn, error) {
			if b.Clock.Since(began) < 5*time.Minute {
				return nil, &net.OpError{Op: "dial", Err: fault}
			}
			conn, _ := net.Pipe()
			return conn, nil
		}}
		b.Go(func(ctx context.Context) error { return portprober.Run(ctx, cfg) })
		assert.Equal(t, api.Succeeded, b.Do(probe(map[string]any{"port": 22})).Status, fault)
	}
}
