// Package portprober serves port.wait. It connects to a TCP port repeatedly, until the port is open or closed as the
// plan asks.
package portprober

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/netip"
	"os"
	"regexp"
	"strconv"
	"syscall"
	"time"

	"github.com/muster-fleet/muster/internal/process/descriptors"
	"github.com/muster-fleet/muster/internal/service/allow"
	"github.com/muster-fleet/muster/internal/wire/task"
	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/port-prober/spec"
)

const (
	// maxBanner is how many bytes are read from a port in search of a match for search_regex.
	maxBanner = 64 << 10
	// exhaustedPause is how long to wait, in real time, before dialing again when no file descriptor is available.
	exhaustedPause = 250 * time.Millisecond
)

// Config configures the service.
type Config struct {
	Worker worker.Config
	// Dial, if set, replaces the default dialer. The default dialer is what enforces allow.networks.
	Dial func(ctx context.Context, network, address string) (net.Conn, error)
}

// Serve calls Run with the default dialer.
func Serve(ctx context.Context, w worker.Config) error { return Run(ctx, Config{Worker: w}) }

// Run serves until ctx ends.
func Run(ctx context.Context, cfg Config) error {
	w := worker.New(cfg.Worker, spec.Worker.Service)
	if cfg.Dial == nil {
		cfg.Dial = allow.Dial(w.Allow)
	}
	worker.Handle(w, spec.Wait, time.Second, cfg.probe)
	return w.Run(ctx)
}

// probe implements port.wait. Each call makes at most one connection to the port.
func (cfg Config) probe(ctx context.Context, t *worker.Task, p spec.WaitParams) error {
	host := cmp.Or(p.Host, t.Address, t.Target)
	address := net.JoinHostPort(host, strconv.Itoa(p.Port))
	if left := time.Duration(p.Delay) - t.Since(t.Opened); p.Delay > 0 && left > 0 && !t.Check {
		t.LookAgainIn(left)
		return worker.Waiting("%s: not tried yet; the plan sets a delay of %s", address, task.Span(time.Duration(p.Delay)))
	}
	t.LookAgainIn(time.Duration(p.Sleep))
	grant, err := descriptors.Take(ctx, descriptors.Hosts, descriptorsNeeded(host))
	if err != nil {
		return err
	}
	defer grant.Release()
	timeout := time.Duration(p.ConnectTimeout)
	tried := worker.Memory[bool](t)
	// This is the final attempt, made after the deadline. If an earlier attempt had the full timeout, keep this attempt
	// short. Otherwise a host that drops packets would delay the result well past the deadline.
	if t.Last() && *tried {
		timeout = min(timeout, 2*time.Second)
	}
	*tried = true
	conn, err := cfg.connect(ctx, address, timeout)
	if err != nil {
		why, closed := describeDialError(err)
		switch {
		case ctx.Err() != nil || why == "":
			return err
		case closed && p.State == "stopped":
			t.Say("%s: %s", address, why)
			return nil
		}
		return worker.Waiting("%s: %s", address, why)
	}
	defer conn.Close()
	grant.Keep(1)
	if p.State == "stopped" {
		return worker.Waiting("%s: still open", address)
	}
	if p.SearchRegex == "" {
		t.Say("%s is open", address)
		return nil
	}
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	_ = conn.SetReadDeadline(time.Now().Add(timeout))     // if the connection is closed, the read fails too
	pattern := regexp.MustCompile("(?m)" + p.SearchRegex) // Validate has checked the pattern
	match, banner := search(conn, pattern)
	if match == nil {
		return worker.Waiting("%s: open, but nothing matches %q in %.80q", address, p.SearchRegex, banner)
	}
	t.Say("%s says %.80q", address, match)
	return nil
}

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

// search reads from conn until the pattern matches, the read fails, or it has read maxBanner bytes. It returns the
// match, if any, and everything that it read.
func search(conn net.Conn, pattern *regexp.Regexp) (match, banner []byte) {
	chunk := make([]byte, 4096)
	for len(banner) < maxBanner {
		n, err := conn.Read(chunk)
		banner = append(banner, chunk[:n]...)
		match = pattern.Find(banner)
		if match != nil || err != nil {
			break
		}
	}
	return match, banner
}
