// Package portprober serves port.wait: it connects to TCP ports until they answer, or stop answering.
package portprober

import (
	"cmp"
	"context"
	"errors"
	"net"
	"os"
	"regexp"
	"strconv"
	"syscall"
	"time"

	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/worker"
)

const (
	interval = time.Second
	// patience bounds a connection, and then its banner.
	patience  = 5 * time.Second
	maxBanner = 64 << 10
)

// Config configures the service.
type Config struct {
	Worker worker.Config
	// Dial, if set, replaces the network.
	Dial func(ctx context.Context, network, address string) (net.Conn, error)
}

// Run serves until ctx ends.
func Run(ctx context.Context, cfg Config) error {
	if cfg.Dial == nil {
		cfg.Dial = (&net.Dialer{Timeout: patience}).DialContext
	}
	w := worker.New(cfg.Worker, action.PortWait.Service)
	worker.Handle(w, action.PortWait, interval, cfg.probe)
	return w.Run(ctx)
}

func (cfg Config) probe(ctx context.Context, t *worker.Task, p action.PortWaitParams) error {
	address := net.JoinHostPort(cmp.Or(p.Host, t.Address, t.Target), strconv.Itoa(p.Port))
	conn, err := cfg.Dial(ctx, "tcp", address)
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
	if p.State == "stopped" {
		return worker.Waiting("%s: still open", address)
	}
	if p.SearchRegex == "" {
		t.Say("%s is open", address)
		return nil
	}
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	match, banner := search(conn, regexp.MustCompile("(?m)"+p.SearchRegex)) // Validate compiled it
	if match == nil {
		return worker.Waiting("%s: open, but nothing matches %q in %.80q", address, p.SearchRegex, banner)
	}
	t.Say("%s says %.80q", address, match)
	return nil
}

// explain says what a failed connection shows of the host, and whether that is a closed port. It says nothing of a
// fault on this side, such as having run out of descriptors, which is no evidence either way.
func explain(err error) (why string, closed bool) {
	var dns *net.DNSError
	switch {
	case errors.As(err, &dns):
		return "cannot resolve the name", false
	case errors.Is(err, syscall.ECONNREFUSED):
		return "connection refused", true
	case errors.Is(err, syscall.EHOSTUNREACH):
		return "no route to host", true
	case os.IsTimeout(err):
		return "no answer", true
	}
	return "", false
}

// search reads until the pattern matches, and returns the match, or else all that was read.
func search(conn net.Conn, pattern *regexp.Regexp) (match, banner []byte) {
	_ = conn.SetReadDeadline(time.Now().Add(patience)) // a closed connection fails the read as well
	for chunk := make([]byte, 4096); len(banner) < maxBanner; {
		n, err := conn.Read(chunk)
		banner = append(banner, chunk[:n]...)
		if match = pattern.Find(banner); match != nil || err != nil {
			break
		}
	}
	return match, banner
}
