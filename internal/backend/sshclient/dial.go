// Package sshclient connects to hosts as the ssh command would. It obeys an OpenSSH configuration, logs in with key
// files, certificates and the agent, and always checks the host's key.
package sshclient

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"sync"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/muster-fleet/muster/internal/process/descriptors"
)

const (
	// maxLogins limits the logins that are under way at one sshd. By default, sshd begins to drop connections at 10.
	maxLogins = 6
	// A connection is pinged every pingInterval, and is closed if a ping is not answered within pingTimeout.
	pingInterval = 10 * time.Second
	pingTimeout  = 30 * time.Second
)

// Dialer opens SSH connections. The zero value is ready to use, and is safe for concurrent use.
type Dialer struct {
	// Config is the path of the configuration, as for `ssh -F`. If it is empty, the user's and the system's are read.
	Config string
	// TCP, if set, opens the connections that do not go through a jump host.
	TCP func(ctx context.Context, network, address string) (net.Conn, error)
	// AllowUser, if set, may refuse the user of a destination. AllowTunnel, if set, may refuse a host name or address that a
	// jump host is to connect to.
	AllowUser, AllowTunnel func(name string) error

	configs    fileCache[[]directive]
	knownHosts fileCache[knownHostsFile]
	keys       fileCache[identityFile]
	publicKeys fileCache[ssh.PublicKey]
	gates      gates
	jumps      jumpPool
	savingKey  sync.Mutex
}

// Destination is a host to connect to. Only Name is required; the other fields override the configuration.
type Destination struct {
	// Name is what one would give to ssh. If Address is set, it is used in place of Name, except that the configuration's
	// sections and the known host keys for Name still apply.
	Name, Address string
	User          string
	Port          int
	// IdentityFile is the only key to offer, and KnownHosts the only file of known host keys.
	IdentityFile, KnownHosts string
	// HostKey is the only host key to accept. Without it, Accept says which keys to accept besides the known ones.
	HostKey ssh.PublicKey
	Accept  Acceptance
}

func (to Destination) host() string { return cmp.Or(to.Address, to.Name) }

// Conn is a connection on which the user has logged in. It closes itself if the host stops answering.
type Conn struct {
	*ssh.Client
	dialer *Dialer
	check  *hostKeyCheck
	life   context.Context
	end    context.CancelFunc
}

// Close ends the connection without waiting for the host, which may be frozen.
func (c *Conn) Close() { c.end() }

// HostKey returns the key that the host has shown.
func (c *Conn) HostKey() ssh.PublicKey { return c.check.shown }

// String returns USER@HOST:PORT, followed by the jump hosts.
func (c *Conn) String() string { return c.check.r.String() }

// Dial connects to a host and logs in. ctx limits only that, not the connection's life. Dial needs up to
// descriptors.PerDial file descriptors, and the connection keeps one.
func (d *Dialer) Dial(ctx context.Context, to Destination) (*Conn, error) {
	r, err := d.resolve(to, nil, 0)
	if err != nil {
		return nil, err
	}
	if d.AllowUser != nil {
		if err := d.AllowUser(r.user); err != nil {
			return nil, err
		}
	}
	return d.connect(ctx, r)
}

// Check returns an error if the configuration cannot be read, or cannot be honoured for a host that no section names.
func (d *Dialer) Check() error {
	_, err := d.resolve(Destination{Name: "host.invalid"}, nil, 0)
	return err
}

func (d *Dialer) connect(ctx context.Context, r *route) (_ *Conn, err error) {
	c := &Conn{dialer: d}
	c.life, c.end = context.WithCancel(context.Background())
	defer func() {
		if err != nil {
			c.Close()
		}
	}()
	if c.check, err = d.newHostKeyCheck(r); err != nil {
		return nil, err
	}
	open, err := d.transport(ctx, c.life, r)
	if err != nil {
		return nil, err
	}
	_, sshd, _ := strings.Cut(r.String(), r.user+"@")
	leave, err := d.gates.enter(ctx, sshd, maxLogins)
	if err != nil {
		return nil, err
	}
	defer leave()

	ctx, cancel := context.WithTimeoutCause(ctx, r.timeout, fmt.Errorf("no answer within %s", r.timeout))
	defer cancel()
	stream, err := open(ctx)
	if err == nil {
		context.AfterFunc(c.life, func() { stream.Close() })
		err = c.logIn(ctx, stream, r)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", r, cmp.Or(context.Cause(ctx), plainCause(err)))
	}
	go c.keepAlive()
	return c, nil
}

// transport returns the function that opens a byte stream to a route's sshd. A jump host stays connected until life ends.
func (d *Dialer) transport(ctx, life context.Context, r *route) (func(context.Context) (net.Conn, error), error) {
	if r.via == nil {
		tcp := d.TCP
		if tcp == nil {
			tcp = (&net.Dialer{Resolver: descriptors.Resolver()}).DialContext
		}
		return func(ctx context.Context) (net.Conn, error) { return tcp(ctx, r.network, r.address()) }, nil
	}
	if d.AllowTunnel != nil {
		if err := d.AllowTunnel(r.host); err != nil {
			return nil, fmt.Errorf("%w; a host behind a jump host must be given as an allowed IP address", err)
		}
	}
	jump, release, err := d.jumpHost(ctx, r.via)
	if err != nil {
		return nil, err
	}
	context.AfterFunc(life, release)
	return func(ctx context.Context) (net.Conn, error) { return jump.tunnelTo(ctx, r) }, nil
}

// plainCause removes from an error what the route has said already, and what says nothing.
func plainCause(err error) error {
	if own, ok := errors.AsType[kindError](err); ok {
		return own
	}
	if dial, ok := errors.AsType[*net.OpError](err); ok {
		return dial.Err
	}
	if errors.Is(err, io.EOF) {
		return errors.New("the host closed the connection")
	}
	return err
}

// logIn runs the handshake on a stream, and sets c.Client.
func (c *Conn) logIn(ctx context.Context, stream net.Conn, r *route) error {
	stop := context.AfterFunc(ctx, c.Close)
	var ids *identities
	keys := ssh.PublicKeysCallback(func() ([]ssh.Signer, error) {
		if ids == nil {
			ids = c.dialer.loadIdentities(ctx, r)
		}
		return ids.signers, nil
	})
	conn, channels, requests, err := ssh.NewClientConn(stream, r.address(), &ssh.ClientConfig{
		Config: r.algorithms, User: r.user, Auth: []ssh.AuthMethod{keys},
		HostKeyCallback: c.check.verify, HostKeyAlgorithms: c.check.algorithms(),
	})
	offered := "the host accepts no keys at all, and muster uses no password"
	if ids != nil {
		offered = ids.describe(r.to)
		ids.closeAgent()
	}
	_, noCommonAlgorithm := errors.AsType[*ssh.AlgorithmNegotiationError](err)
	switch {
	case !stop():
		return context.Cause(ctx)
	case err == nil:
		c.Client = ssh.NewClient(conn, channels, requests)
		return nil
	case noCommonAlgorithm:
		return failure(ErrConfig, "%v", errors.Unwrap(err))
	// The library has no type for these two errors.
	case strings.Contains(err.Error(), "unable to authenticate"):
		return failure(ErrDenied, "permission denied; %s", offered)
	case strings.Contains(err.Error(), "Too many authentication failures"):
		return failure(ErrDenied, "too many keys were refused; %s; set IdentityFile and IdentitiesOnly", offered)
	}
	return err
}

// keepAlive pings the host until the connection ends. Without it, a connection to a host that has lost power would stay
// open for hours.
func (c *Conn) keepAlive() {
	defer c.Close()
	go func() {
		_ = c.Wait() // the connection's users get the error too
		c.Close()
	}()
	ticker := time.NewTicker(pingInterval)
	defer ticker.Stop()
	for {
		select {
		case <-c.life.Done():
			return
		case <-ticker.C:
			overdue := time.AfterFunc(pingTimeout, c.Close)
			_, _, _ = c.SendRequest("keepalive@openssh.com", true, nil) // a refusal is an answer too
			overdue.Stop()
		}
	}
}
