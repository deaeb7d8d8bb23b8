package portprober

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"os"
	"syscall"
	"time"

	"github.com/muster-fleet/muster/internal/process/descriptors"
)

// exhaustedPause is how long to wait, in real time, before dialing again when no file descriptor is available.
const exhaustedPause = 250 * time.Millisecond

// descriptorsNeeded returns how many file descriptors a connection to host needs. A host name needs more than an IP
// address does, because it must be resolved.
func descriptorsNeeded(host string) int64 {
	if _, err := netip.ParseAddr(host); err == nil {
		return 1
	}
	return descriptors.PerDial
}

// connect dials an address with a timeout. If the process has run out of file descriptors, connect waits and dials
// again with the full timeout.
func (cfg Config) connect(ctx context.Context, address string, timeout time.Duration) (net.Conn, error) {
	for {
		dialing, cancel := context.WithTimeout(ctx, timeout)
		conn, err := cfg.Dial(dialing, "tcp", address)
		cancel()
		if !descriptors.Exhausted(err) || ctx.Err() != nil {
			return conn, err
		}
		ended := descriptors.Waiting(ctx)
		select {
		case <-time.After(exhaustedPause):
		case <-ctx.Done():
		}
		ended()
	}
}

// describeDialError describes a failed connection, and reports whether the failure counts as a closed port. The
// description is empty for a local error, such as running out of memory, because that error says nothing about the
// port.
func describeDialError(err error) (why string, closed bool) {
	var dns *net.DNSError
	switch {
	case errors.As(err, &dns) && dns.IsNotFound:
		return "no such name", false
	case dns != nil:
		return "the name server does not answer for this name", false
	case errors.Is(err, syscall.ECONNREFUSED):
		return "connection refused", true
	case errors.Is(err, syscall.EHOSTUNREACH):
		return "no route to host", true
	case errors.Is(err, syscall.ENETUNREACH):
		return "the machine that runs port-prober has no route to the host's network", false
	case os.IsTimeout(err):
		return "timed out", true
	}
	return "", false
}
