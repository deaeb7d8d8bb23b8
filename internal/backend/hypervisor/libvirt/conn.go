// Package libvirt implements hypervisor.Conn with libvirtd's RPC protocol, over a local socket, SSH or TLS.
//
// go-libvirt's calls take no context, and block for as long as the daemon is frozen. This package therefore runs each
// call in a goroutine that the caller can abandon. It also pings the daemon. If the daemon stops answering, the socket
// is closed, which makes all pending calls return.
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
	"github.com/muster-fleet/muster/internal/backend/sshclient"
	"github.com/muster-fleet/muster/internal/process/descriptors"
	"github.com/muster-fleet/muster/internal/process/panics"
)

const (
	// DefaultTimeout is how long a daemon may take to accept a connection or to answer a ping.
	DefaultTimeout = 20 * time.Second
	// callTimeout is how long a call may take on a daemon that still answers pings. Uploads and downloads have no limit.
	callTimeout = 5 * time.Minute
	// maxCalls limits the concurrent calls on a connection. libvirtd handles five requests per client at a time. Using
	// only four leaves room for a ping, which then never queues behind slow calls.
	maxCalls = 4
	// maxDownloads limits concurrent downloads. Each download opens a connection, and sshd starts to drop connections when
	// ten are logging in at once.
	maxDownloads = 4
)

var (
	errClosed = errors.New("the connection to libvirt is closed")
	errLost   = errors.New("the connection to libvirt was lost")
)

// NewDialer validates a libvirt URI, which may contain HostVariable, and returns a dialer for it. A connection counts
// as lost if the daemon does not answer within timeout. ssh opens the connections for SSH, and its field TCP also
// those for TLS.
func NewDialer(uri string, timeout time.Duration, ssh *sshclient.Dialer) (hypervisor.Dialer, error) {
	tcp := ssh.TCP
	if tcp == nil {
		tcp = (&net.Dialer{Resolver: descriptors.Resolver()}).DialContext
	}
	if _, err := endpointFor(uri, hypervisor.Host{Name: "hypervisor"}); err != nil {
		return nil, err
	}
	return func(ctx context.Context, host hypervisor.Host) (hypervisor.Conn, error) {
		to, err := endpointFor(uri, host)
		if err != nil {
			return nil, &hypervisor.Refusal{Message: err.Error()}
		}
		to.tcp, to.ssh = tcp, ssh
		c, err := open(ctx, to, timeout)
		if err != nil {
			return nil, err
		}
		go c.keepAlive()
		return c, nil
	}, nil
}

// conn implements hypervisor.Conn.
type conn struct {
	to      endpoint
	timeout time.Duration
	rpc     *virt.Libvirt
	// These semaphores limit the number of concurrent RPC calls, downloads, FileUses scans and questions to guest agents.
	slots, downloads, scans, agents semaphore
	// creating is read-locked while a volume is created, and write-locked while a pool is refreshed. libvirt refuses to
	// refresh a pool during the creation of a volume.
	creating sync.RWMutex
	// life is cancelled when the connection ends, with the reason as its cause. Calling end closes the socket.
	life context.Context
	end  context.CancelCauseFunc
}

func open(ctx context.Context, to endpoint, timeout time.Duration) (*conn, error) {
	c := &conn{
		to: to, timeout: timeout,
		slots: make(semaphore, maxCalls), downloads: make(semaphore, maxDownloads), scans: make(semaphore, 1),
		agents: make(semaphore, 1),
	}
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, timeoutError(timeout))
	defer cancel()
	socket, err := to.dial(ctx)
	if err != nil {
		if ctx.Err() != nil {
			return nil, context.Cause(ctx)
		}
		return nil, err
	}
	c.life, c.end = context.WithCancelCause(context.Background())
	c.rpc = virt.NewWithDialer(dialers.NewAlreadyConnected(&packetFilter{Conn: socket, end: c.end}))
	context.AfterFunc(c.life, func() { socket.Close() })
	if err := c.await(ctx, func() error { return c.rpc.ConnectToURI(virt.RemoteURI(to.URL)) }); err != nil {
		c.Close()
		if panics.Is(err) {
			return nil, err
		}
		// Keep only the error's text, so that the caller does not see a Refusal and give up. A daemon that is still starting
		// may accept a retry.
		return nil, errors.New(err.Error())
	}
	return c, nil
}

func (c *conn) Close() { c.end(errClosed) }

func timeoutError(d time.Duration) error { return fmt.Errorf("libvirt has not answered for %s", d) }

// keepAlive pings the daemon until the connection ends, and ends the connection if a ping times out.
func (c *conn) keepAlive() {
	ticker := time.NewTicker(c.timeout / 2)
	defer ticker.Stop()
	for {
		select {
		case <-c.life.Done():
			return
		case <-c.rpc.Disconnected():
			c.end(errLost)
		case <-ticker.C:
			overdue := time.AfterFunc(c.timeout, func() { c.end(timeoutError(c.timeout)) })
			_, _ = c.rpc.ConnectGetLibVersion() // even an error shows that the daemon is alive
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

// query runs a sequence of RPC calls, and returns their result. It first waits until fewer than maxCalls other queries
// are running on the connection.
func query[T any](ctx context.Context, c *conn, calls func() (T, error)) (T, error) {
	var answer, zero T
	if err := c.acquire(ctx, c.slots); err != nil {
		return zero, err
	}
	err := c.await(ctx, func() (err error) {
		defer c.slots.release()
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		overdue := time.AfterFunc(callTimeout, func() { c.end(timeoutError(callTimeout)) })
		defer overdue.Stop()
		answer, err = calls()
		return err
	})
	if err != nil {
		return zero, err // the abandoned goroutine may still write to answer
	}
	return answer, nil
}

// do is like query, for calls that return only an error.
func (c *conn) do(ctx context.Context, calls func() error) error {
	_, err := query(ctx, c, func() (struct{}, error) { return struct{}{}, calls() })
	return err
}

// await runs calls in a goroutine, and waits until they return, ctx ends or the connection ends.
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

// translate converts libvirt's rejection of a request to ErrNotFound, ErrExists or a *Refusal. Timeouts and connection
// errors are not converted, because a retry may succeed.
func translate(err error) error {
	if errors.Is(err, virt.ErrInterrupted) {
		return errLost
	}
	if errors.Is(err, virt.ErrUnsupported) { // go-libvirt drops the daemon's error code and message in this case
		return &hypervisor.Refusal{Message: "this version of libvirt lacks a call that muster needs; upgrade libvirt"}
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
