package servers

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/nats-io/nats.go"

	"github.com/muster-fleet/muster/pkg/api"
)

// server is the state of the NATS server at one of a connection's addresses.
type server struct {
	// name is the server's own name or, if it was not reached, its address.
	name                       string
	reached, jetStream, serves bool
	// unrouted is true if JetStream runs, but this user's requests do not reach it.
	unrouted bool

	conn *nats.Conn // open until the survey's context ends
}

func serving(s server) bool  { return s.serves }
func unrouted(s server) bool { return s.unrouted }
func cutOff(s server) bool   { return s.jetStream && !s.serves && !s.unrouted }

// survey connects separately to each of a connection's addresses, and returns the servers' states. It takes at most 3 s.
// The caller must cancel ctx, which closes the new connections.
func survey(ctx context.Context, conn *nats.Conn) []server {
	pool := conn.ServerPool()
	found := make([]server, len(pool))
	var all sync.WaitGroup
	for i, address := range pool {
		all.Go(func() { found[i] = visit(ctx, conn, address) })
	}
	all.Wait()
	slices.SortFunc(found, func(a, b server) int { return strings.Compare(a.name, b.name) })
	return slices.CompactFunc(found, func(a, b server) bool { return a.name == b.name })
}

// visit connects to one address with the options of an existing connection, and returns that server's state.
func visit(ctx context.Context, like *nats.Conn, address nats.Server) server {
	options := like.Opts
	options.Url, options.Servers, options.Timeout = "", []string{address.URL.String()}, answerTimeout
	options.AllowReconnect, options.RetryOnFailedConnect = false, false
	options.ConnectedCB, options.ClosedCB, options.DiscoveredServersCB = nil, nil, nil
	options.DisconnectedErrCB, options.DisconnectedCB = nil, nil // the second is deprecated, but a caller may have set it
	options.AsyncErrorCB = func(*nats.Conn, *nats.Subscription, error) {}
	conn, err := options.Connect()
	if err != nil {
		return server{name: address.URL.Host}
	}
	context.AfterFunc(ctx, conn.Close)
	enabled, _ := conn.ConnectedServerJetStream()
	_, err = Describe(ctx, conn, api.StreamLog)
	return server{
		name: conn.ConnectedServerName(), reached: true, jetStream: enabled, serves: isServed(err),
		unrouted: enabled && errors.Is(err, nats.ErrNoResponders), conn: conn,
	}
}

// problem says why a server cannot serve muster's streams.
func (s server) problem() string {
	switch {
	case !s.reached:
		return fmt.Sprintf("NATS server %s is down, or cannot be reached", s.name)
	case !s.jetStream:
		return fmt.Sprintf("JetStream has stopped on NATS server %s, as it does when the disk is full "+
			"(make room, and restart that server)", s.name)
	}
	return fmt.Sprintf("NATS server %s is cut off from its peers", s.name)
}

// ErrNoLeader is the likely cause when a request fails although the connection's own server seems healthy. It is only a
// guess: the request may just have been slow.
var ErrNoLeader = errors.New("the NATS cluster has no quorum, or is still electing a leader")

// errUnrouted is the state after the reload that creates a user's account. Only the next reload activates its imports.
var errUnrouted = errors.New("NATS lets this user connect, but answers none of its requests. " +
	"If the user is new, send each nats-server another SIGHUP")

// Explain finds out why a cluster did not return a stream's info, and returns the cause as an error.
func Explain(ctx context.Context, conn *nats.Conn, stream string) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	own, found := conn.ConnectedServerName(), survey(ctx, conn)
	if !slices.ContainsFunc(found, serving) {
		if slices.ContainsFunc(found, unrouted) && !slices.ContainsFunc(found, cutOff) {
			return errUnrouted
		}
		var problems []string
		for _, s := range found {
			if !s.reached || !s.jetStream {
				problems = append(problems, s.problem())
			}
		}
		if 2*len(problems) < len(found) {
			problems = append(problems, "the servers that run are cut off from each other, or are still electing a leader")
		}
		return errors.New("the NATS cluster has no quorum: " + strings.Join(problems, "; "))
	}
	if i := slices.IndexFunc(found, func(s server) bool { return s.name == own && !s.serves }); i >= 0 {
		return errors.New(found[i].problem())
	}
	return fmt.Errorf("%w, for %s", ErrNoLeader, stream)
}

// absent names the servers that hold a replica of MUSTER_LOG but have stopped responding. It returns nil on a single
// server, and on a cluster that has lost its quorum.
func absent(ctx context.Context, conn *nats.Conn) []string {
	if conn.ConnectedClusterName() == "" {
		return nil
	}
	info, err := Describe(ctx, conn, api.StreamLog)
	if err != nil {
		return nil
	}
	return silentReplicas(info)
}

// Degraded returns a warning that names the servers which a working cluster has lost, or "" if it has lost none. It
// makes one request.
func Degraded(ctx context.Context, conn *nats.Conn) string {
	names := absent(ctx, conn)
	if len(names) == 0 {
		return ""
	}
	return fmt.Sprintf("the NATS cluster goes on without server %s, "+
		"which is cut off from its peers, is down, or has a full disk", strings.Join(names, " and "))
}

// Faults is like Degraded, but returns one message for each lost server, with the cause. It takes up to 3 s.
func Faults(ctx context.Context, conn *nats.Conn) (problems []string) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	found := sync.OnceValue(func() []server { return survey(ctx, conn) })
	for _, name := range absent(ctx, conn) {
		lost := server{name: name}
		if i := slices.IndexFunc(found(), func(s server) bool { return s.name == name }); i >= 0 {
			lost = found()[i]
		}
		problem := lost.problem()
		if lost.serves && lost.jetStream { // the server answers only by forwarding requests to its peers
			problem = fmt.Sprintf("NATS server %s is not updating its replica of %s (its /healthz says why)", name, api.StreamLog)
		}
		problems = append(problems, problem+"; runs go on without it")
	}
	return problems
}
