package cli_test

import (
	"bytes"
	"context"
	"encoding/json"
	"maps"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/app/cli"
	"github.com/muster-fleet/muster/pkg/api"
)

// user has a data directory and an environment, and runs muster in this process.
type user struct {
	t   *testing.T
	env map[string]string
}

func newUser(t *testing.T) *user { return &user{t, map[string]string{"MUSTER_DATA": t.TempDir()}} }

func lookUpIn(env map[string]string) func(string) (string, bool) {
	return func(name string) (string, bool) {
		text, set := env[name]
		return text, set
	}
}

// output is a stream that a test can wait on.
type output struct {
	mu      sync.Mutex
	text    bytes.Buffer
	written chan struct{}
}

func (o *output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	select {
	case o.written <- struct{}{}:
	default:
	}
	return o.text.Write(p)
}

func (o *output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.String()
}

// command is one run of muster.
type command struct {
	t         *testing.T
	out, err  output
	interrupt context.CancelFunc
	done      chan struct{}
	code      int
}

func (u *user) begin(args ...string) *command {
	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Minute)
	c := &command{t: u.t, interrupt: cancel, done: make(chan struct{}), err: output{written: make(chan struct{}, 1)}}
	env := maps.Clone(u.env)
	go func() {
		defer close(c.done)
		c.code = cli.Run(ctx, args, cli.IO{Out: &c.out, Err: &c.err, LookupEnv: lookUpIn(env)})
	}()
	u.t.Cleanup(func() {
		cancel()
		<-c.done
	})
	return c
}

// exits runs muster to its end.
func (u *user) exits(code int, args ...string) *command {
	u.t.Helper()
	return u.begin(args...).exits(code)
}

func (c *command) exits(code int) *command {
	c.t.Helper()
	<-c.done
	require.Equal(c.t, code, c.code, "%s\n%s", &c.out, &c.err)
	require.NotContains(c.t, strings.ToLower(c.err.String()), "permissions violation", "muster lacks a right that it needs")
	return c
}

// says waits for text on standard error.
func (c *command) says(text string) *command {
	c.t.Helper()
	for !strings.Contains(c.err.String(), text) {
		select {
		case <-c.err.written:
		case <-c.done:
			require.Contains(c.t, c.err.String(), text)
		}
	}
	return c
}

func decode[T any](c *command) (value T) {
	c.t.Helper()
	require.NoError(c.t, json.Unmarshal([]byte(c.out.String()), &value), &c.out)
	return value
}

// results gives "status reason" by "stage target", from a report in JSON.
func (c *command) results() map[string]string {
	results := map[string]string{}
	for _, s := range decode[api.Report](c).Stages {
		for _, t := range s.Targets {
			results[s.Name+" "+t.Name] = strings.TrimSpace(string(t.Status) + " " + t.Reason)
		}
	}
	return results
}

// address returns the URL that `muster env` exports.
func (u *user) address(run ...string) string {
	return strings.Split(u.exits(0, append([]string{"env"}, run...)...).out.String(), "'")[1]
}

func (u *user) file(text string) string {
	path := filepath.Join(u.t.TempDir(), "plan.yaml")
	require.NoError(u.t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// door is a loopback port that sends a banner only while it is open. It stays bound, so no other test can take it.
type door struct {
	port string
	open atomic.Bool
}

func newDoor(t *testing.T, open bool) *door {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { listener.Close() })
	d := &door{port: strconv.Itoa(listener.Addr().(*net.TCPAddr).Port)}
	d.open.Store(open)
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			if d.open.Load() {
				_, _ = conn.Write([]byte("hello\n"))
			}
			conn.Close()
		}
	}()
	return d
}

// doorPlan waits for host a, whose door is open, and for host b.
func (u *user) doorPlan(b *door, timeout string) string {
	return u.file(`
targets:
  all:
    - {name: a, address: 127.0.0.1, with: {door: {port: ` + newDoor(u.t, true).port + `}}}
    - {name: b, address: 127.0.0.1, with: {door: {port: ` + b.port + `}}}
stages:
  - {name: door, action: port.wait, targets: all, with: {search_regex: hello}, timeout: ` + timeout + `}`)
}
