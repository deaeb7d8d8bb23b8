package portprober

import (
	"cmp"
	"context"
	"net"
	"regexp"
	"strconv"
	"time"

	"github.com/muster-fleet/muster/internal/process/descriptors"
	"github.com/muster-fleet/muster/internal/wire/task"
	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/port-prober/spec"
)

// maxBanner is how many bytes are read from a port in search of a match for search_regex.
const maxBanner = 64 << 10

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
