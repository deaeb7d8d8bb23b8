package descriptors

import (
	"context"
	"errors"
	"net"
	"strings"
	"syscall"
	"time"
)

// dialTimeout limits an attempt to connect to a backend. The limit is needed because net/http goes on dialling even after
// its request is cancelled.
const dialTimeout = 30 * time.Second

// Resolver returns a resolver like net.DefaultResolver that closes a lookup's sockets as soon as the lookup is
// cancelled. Go would keep the sockets open for several more seconds, after their descriptors have gone back to the
// budget.
func Resolver() *net.Resolver {
	dial := net.DefaultResolver.Dial
	if dial == nil {
		dial = new(net.Dialer).DialContext
	}
	closing := func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := dial(ctx, network, address)
		if err == nil {
			context.AfterFunc(ctx, func() { conn.Close() })
		}
		return conn, err
	}
	return &net.Resolver{PreferGo: net.DefaultResolver.PreferGo, Dial: closing}
}

// DialBackend connects to a backend. The connection counts against the budget until it is closed.
func DialBackend(ctx context.Context, network, address string) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	grant, err := Take(ctx, Backends, PerDial)
	if err != nil {
		return nil, errors.New("no file descriptor is free: " + Shortage())
	}
	conn, err := (&net.Dialer{Resolver: Resolver()}).DialContext(ctx, network, address)
	if err != nil {
		grant.Release()
		return nil, err
	}
	grant.Keep(1)
	return countedConn{conn, grant}, nil
}

// countedConn gives its descriptor back to the budget when it is closed.
type countedConn struct {
	net.Conn
	grant *Grant
}

func (c countedConn) Close() error {
	defer c.grant.Release()
	return c.Conn.Close()
}

// Exhausted tells whether an error means that the process or the machine has no descriptor left. That can happen despite
// the budget, if other code has opened many files. Exhausted compares text, because a DNS error does not wrap its cause.
func Exhausted(err error) bool {
	return err != nil && strings.Contains(err.Error(), syscall.EMFILE.Error()) // this also matches ENFILE's text
}
