// Package libvirt reaches a hypervisor through libvirtd's own protocol, over a local socket, SSH or TLS.
//
// go-libvirt's calls take no context and block for as long as the daemon is frozen. Here each runs in a goroutine that
// its caller can abandon, and a daemon that stops answering has its socket closed, which ends them all.
package libvirt

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	virt "github.com/digitalocean/go-libvirt"
	"github.com/digitalocean/go-libvirt/socket/dialers"

	"github.com/muster-fleet/muster/internal/backend/hypervisor"
	"github.com/muster-fleet/muster/internal/process/descriptors"
	"github.com/muster-fleet/muster/internal/process/panics"
)

const (
	// DefaultPatience is how long a daemon may take to accept a connection or answer a ping.
	DefaultPatience = 20 * time.Second
	// callLimit is how long any call but an upload may take, on a daemon that still answers pings.
	callLimit = 5 * time.Minute
	// maxCalls is one less than libvirtd reads from a client at a time, so that a ping never queues behind slow calls.
	maxCalls = 4
	// maxDownloads keeps the connections that downloads open below the ten at which sshd starts to drop new ones.
	maxDownloads = 4
)

var (
	errClosed = errors.New("the connection to libvirt is closed")
	errLost   = errors.New("the connection to libvirt was lost")
)

// NewDialer checks a URI, which may hold HostVariable, and returns its dialer.
// A daemon that is silent for longer than patience counts as lost. tcp, if not nil, opens the connections for SSH and TLS.
func NewDialer(uri string, patience time.Duration, tcp DialFunc) (hypervisor.Dialer, error) {
	if tcp == nil {
		tcp = (&net.Dialer{Resolver: descriptors.Resolver()}).DialContext
	}
	if _, err := locate(uri, hypervisor.Host{Name: "hypervisor"}); err != nil {
		return nil, err
	}
	return func(ctx context.Context, host hypervisor.Host) (hypervisor.Conn, error) {
		to, err := locate(uri, host)
		if err != nil {
			return nil, &hypervisor.Refusal{Message: err.Error()}
		}
		to.tcp = tcp
		c, err := open(ctx, to, patience)
		if err != nil {
			return nil, err
		}
		go c.keepAlive()
		return c, nil
	}, nil
}

type conn struct {
	to       endpoint
	patience time.Duration
	rpc      *virt.Libvirt
	// slots, downloads and scans each bound how many of their kind are under way.
	slots, downloads, scans semaphore
	// creating is held for reading while a volume is made, since libvirt refuses to refresh a pool meanwhile.
	creating sync.RWMutex
	// life ends with the connection, and its cause says why. Ending it closes the socket.
	life context.Context
	end  context.CancelCauseFunc
}

func open(ctx context.Context, to endpoint, patience time.Duration) (*conn, error) {
	c := &conn{
		to: to, patience: patience,
		slots: make(semaphore, maxCalls), downloads: make(semaphore, maxDownloads), scans: make(semaphore, 1),
	}
	ctx, cancel := context.WithTimeoutCause(ctx, patience, silence(patience))
	defer cancel()
	socket, err := to.dial(ctx)
	if err != nil {
		if ctx.Err() != nil {
			return nil, context.Cause(ctx)
		}
		return nil, err
	}
	c.life, c.end = context.WithCancelCause(context.Background())
	c.rpc = virt.NewWithDialer(dialers.NewAlreadyConnected(&framed{Conn: socket, end: c.end}))
	context.AfterFunc(c.life, func() { socket.Close() })
	if err := c.await(ctx, func() error { return c.rpc.ConnectToURI(virt.RemoteURI(to.URL)) }); err != nil {
		c.Close()
		if panics.Is(err) {
			return nil, err
		}
		// Not wrapped: a daemon that is still starting may say no now and yes later, so this is no Refusal.
		return nil, errors.New(err.Error())
	}
	return c, nil
}

func (c *conn) Close() { c.end(errClosed) }

func silence(d time.Duration) error { return fmt.Errorf("libvirt has not answered for %s", d) }

func (c *conn) keepAlive() {
	ticker := time.NewTicker(c.patience / 2)
	defer ticker.Stop()
	for {
		select {
		case <-c.life.Done():
			return
		case <-c.rpc.Disconnected():
			c.end(errLost)
		case <-ticker.C:
			overdue := time.AfterFunc(c.patience, func() { c.end(silence(c.patience)) })
			_, _ = c.rpc.ConnectGetLibVersion() // any answer will do
			overdue.Stop()
		}
	}
}

type semaphore chan struct{}

func (s semaphore) release() { <-s }

func (c *conn) acquire(ctx context.Context, s semaphore) error {
	select {
	case s <- struct{}{}:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-c.life.Done():
		return context.Cause(c.life)
	}
}

// ask runs a sequence of calls in one of the connection's slots.
func ask[T any](ctx context.Context, c *conn, calls func() (T, error)) (T, error) {
	var answer, zero T
	if err := c.acquire(ctx, c.slots); err != nil {
		return zero, err
	}
	err := c.await(ctx, func() (err error) {
		defer c.slots.release()
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		defer time.AfterFunc(callLimit, func() { c.end(silence(callLimit)) }).Stop()
		answer, err = calls()
		return err
	})
	if err != nil {
		return zero, err // answer may yet be written to
	}
	return answer, nil
}

// do is ask for calls that return nothing.
func (c *conn) do(ctx context.Context, calls func() error) error {
	_, err := ask(ctx, c, func() (struct{}, error) { return struct{}{}, calls() })
	return err
}

// await runs calls, and waits for them for as long as ctx and the connection last.
func (c *conn) await(ctx context.Context, calls func() error) error {
	done := make(chan error, 1)
	go func() { done <- panics.Catch(ctx, calls) }()
	select {
	case err := <-done:
		if err != nil && c.life.Err() != nil {
			return context.Cause(c.life)
		}
		return translate(err)
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-c.life.Done():
		return context.Cause(c.life)
	}
}

// translate keeps libvirt's answers apart from its failures to give one.
func translate(err error) error {
	if errors.Is(err, virt.ErrInterrupted) {
		return errLost
	}
	if errors.Is(err, virt.ErrUnsupported) { // for which go-libvirt drops the daemon's code and words
		return &hypervisor.Refusal{Message: "this libvirt is too old for a call that muster makes"}
	}
	answer, ok := errors.AsType[virt.Error](err)
	if !ok {
		return err
	}
	switch virt.ErrorNumber(answer.Code) {
	case virt.ErrNoDomain, virt.ErrNoStorageVol:
		return fmt.Errorf("%w: %s", hypervisor.ErrNotFound, answer.Message)
	case virt.ErrStorageVolExist:
		return fmt.Errorf("%w: %s", hypervisor.ErrExists, answer.Message)
	case virt.ErrOperationTimeout, virt.ErrRPC, virt.ErrNoConnect, virt.ErrInvalidConn:
		return err
	}
	return &hypervisor.Refusal{Message: answer.Message}
}

func hasCode(err error, code virt.ErrorNumber) bool {
	answer, ok := errors.AsType[virt.Error](err)
	return ok && virt.ErrorNumber(answer.Code) == code
}
