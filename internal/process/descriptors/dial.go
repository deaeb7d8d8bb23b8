package descriptors

import (
	"context"
	"errors"
	"net"
	"strings"
	"syscall"
	"time"
)

// dialLimit bounds an attempt to reach a backend, which net/http carries on with after its request has been given up.
const dialLimit = 30 * time.Second

// Resolver returns net.DefaultResolver, changed to close a lookup's sockets as soon as nobody waits for the answer.
// Go would keep them for several seconds more, after their descriptors have been given back.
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
	ctx, cancel := context.WithTimeout(ctx, dialLimit)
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
	return counted{conn, grant}, nil
}

type counted struct {
	net.Conn
	grant *Grant
}

func (c counted) Close() error {
	defer c.grant.Release()
	return c.Conn.Close()
}

// Exhausted tells whether an error says that the process or the machine has no descriptor left. That can happen within
// the budget, if something else has taken them. A failed lookup has only the text of its cause.
func Exhausted(err error) bool {
	return err != nil && strings.Contains(err.Error(), syscall.EMFILE.Error()) // ENFILE's text begins with it too
}
