// Package portprober serves port.wait: it connects to TCP ports until they answer, or stop answering.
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
	maxBanner = 64 << 10
	// exhaustedPause is how long, in real time, to wait when the system has no descriptor to give.
	exhaustedPause = 250 * time.Millisecond
)

// Config configures the service.
type Config struct {
	Worker worker.Config
	// Dial, if set, replaces the network, and with it the limit on networks.
	Dial func(ctx context.Context, network, address string) (net.Conn, error)
}

// Serve is Run on the real network.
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

func (cfg Config) probe(ctx context.Context, t *worker.Task, p spec.WaitParams) error {
	host := cmp.Or(p.Host, t.Address, t.Target)
	address := net.JoinHostPort(host, strconv.Itoa(p.Port))
	if left := time.Duration(p.Delay) - t.Since(t.Opened); p.Delay > 0 && left > 0 && !t.Check {
		t.LookAgainIn(left)
		return worker.Waiting("%s: not tried during the delay of %s", address, task.Span(time.Duration(p.Delay)))
	}
	t.LookAgainIn(time.Duration(p.Sleep))
	grant, err := descriptors.Take(ctx, descriptors.Hosts, needed(host))
	if err != nil {
		return err
	}
	defer grant.Release()
	patience := time.Duration(p.ConnectTimeout)
	tried := worker.Memory[bool](t)
	if t.Last() && *tried { // the time is up, and a host that drops packets has had its chance
		patience = min(patience, 2*time.Second)
	}
	*tried = true
	conn, err := cfg.connect(ctx, address, patience)
	if err != nil {
		why, closed := explain(err)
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
	_ = conn.SetReadDeadline(time.Now().Add(patience))                      // a closed connection fails the read as well
	match, banner := search(conn, regexp.MustCompile("(?m)"+p.SearchRegex)) // Validate compiled it
	if match == nil {
		return worker.Waiting("%s: open, but nothing matches %q in %.80q", address, p.SearchRegex, banner)
	}
	t.Say("%s says %.80q", address, match)
	return nil
}

// needed returns how many descriptors it takes to connect to a host.
func needed(host string) int64 {
	if _, err := netip.ParseAddr(host); err == nil {
		return 1
	}
	return descriptors.PerDial
}

// connect gives a host its patience. If something else has taken the process's descriptors, it waits for one.
func (cfg Config) connect(ctx context.Context, address string, patience time.Duration) (net.Conn, error) {
	for {
		dialing, cancel := context.WithTimeout(ctx, patience)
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

// explain says what a failed connection shows of the host, and whether that is a closed port. It says nothing of a
// fault on this side, such as having run out of memory, which is no evidence either way.
func explain(err error) (why string, closed bool) {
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
		return "this machine has no route to its network", false
	case os.IsTimeout(err):
		return "timed out", true
	}
	return "", false
}

// search reads until the pattern matches, and returns the match, or else all that was read.
func search(conn net.Conn, pattern *regexp.Regexp) (match, banner []byte) {
	for chunk := make([]byte, 4096); len(banner) < maxBanner; {
		n, err := conn.Read(chunk)
		banner = append(banner, chunk[:n]...)
		if match = pattern.Find(banner); match != nil || err != nil {
			break
		}
	}
	return match, banner
}
