package sshclient

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"sync"

	"golang.org/x/crypto/ssh"
)

// maxTunnels limits the tunnels in one connection to a jump host. sshd needs a file descriptor for each.
const maxTunnels = 256

// jumpPool shares the connections to jump hosts, so that a thousand targets do not mean a thousand logins there.
type jumpPool struct {
	mu     sync.Mutex
	shared []*sharedConn
}

// sharedConn is a connection to a jump host. It is closed when its last tunnel is.
type sharedConn struct {
	route   string
	tunnels int
	cancel  context.CancelFunc
	// ready is closed once conn or err is set.
	ready chan struct{}
	conn  *Conn
	err   error
}

func (s *sharedConn) hasFailed() bool {
	select {
	case <-s.ready:
		return s.err != nil || s.conn.life.Err() != nil
	default:
		return false
	}
}

// jumpHost returns a connection to a jump host. Call release once, when the connection is no longer needed.
func (d *Dialer) jumpHost(ctx context.Context, via *route) (conn *Conn, release func(), err error) {
	pool, name := &d.jumps, via.String()
	pool.mu.Lock()
	i := slices.IndexFunc(pool.shared, func(s *sharedConn) bool {
		return s.route == name && s.tunnels < maxTunnels && !s.hasFailed()
	})
	if i < 0 {
		// The connection must outlast the caller who happens to open it.
		life, cancel := context.WithCancel(context.WithoutCancel(ctx))
		s := &sharedConn{route: name, cancel: cancel, ready: make(chan struct{})}
		i, pool.shared = len(pool.shared), append(pool.shared, s)
		go func() {
			defer close(s.ready)
			if s.conn, s.err = d.connect(life, via); s.err == nil {
				context.AfterFunc(life, s.conn.Close)
			}
		}()
	}
	s := pool.shared[i]
	s.tunnels++
	pool.mu.Unlock()

	release = func() {
		pool.mu.Lock()
		defer pool.mu.Unlock()
		s.tunnels--
		if s.tunnels == 0 {
			s.cancel()
			pool.shared = slices.DeleteFunc(pool.shared, func(other *sharedConn) bool { return other == s })
		}
	}
	select {
	case <-s.ready:
		err = s.err
	case <-ctx.Done():
		err = context.Cause(ctx)
	}
	if err != nil {
		release()
		return nil, nil, fmt.Errorf("the jump host: %w", err)
	}
	return s.conn, release, nil
}

// tunnelTo connects to a route's host through a connection to its jump host.
func (c *Conn) tunnelTo(ctx context.Context, r *route) (net.Conn, error) {
	conn, err := c.DialContext(ctx, "tcp", r.address())
	refusal, isRefusal := errors.AsType[*ssh.OpenChannelError](err)
	switch {
	case isRefusal && refusal.Reason == ssh.Prohibited:
		return nil, failure(ErrDenied, "the jump host does not allow forwarding to this address")
	case isRefusal:
		return nil, fmt.Errorf("the jump host cannot connect to it: %.80s", refusal.Message)
	case err != nil:
		return nil, err
	}
	// Closing a tunnel only asks the jump host to close it, and a read goes on until that host has answered. The end of a
	// pipe can be closed at once.
	near, far := net.Pipe()
	relay := func(to, from net.Conn) {
		_, _ = io.Copy(to, from) // the users of the pipe learn of an error from its being closed
		far.Close()
		conn.Close()
	}
	go relay(far, conn)
	go relay(conn, far)
	return near, nil
}
