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

// server is what was found at one of a connection's addresses.
type server struct {
	// name is the server's own name or, if it was not reached, its address.
	name                       string
	reached, jetStream, serves bool

	conn *nats.Conn // open until the survey's context ends
}

func serving(s server) bool { return s.serves }

// survey tries each of a connection's addresses, with a connection of its own. It takes at most 3 s.
// The caller must end ctx, which closes those connections.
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

func visit(ctx context.Context, like *nats.Conn, address nats.Server) server {
	options := like.Opts
	options.Url, options.Servers, options.Timeout = "", []string{address.URL.String()}, answerTimeout
	options.AllowReconnect, options.RetryOnFailedConnect = false, false
	options.ConnectedCB, options.ClosedCB, options.DiscoveredServersCB = nil, nil, nil
	options.DisconnectedErrCB, options.DisconnectedCB = nil, nil // a caller may have set the old one
	options.AsyncErrorCB = func(*nats.Conn, *nats.Subscription, error) {}
	conn, err := options.Connect()
	if err != nil {
		return server{name: address.URL.Host}
	}
	context.AfterFunc(ctx, conn.Close)
	enabled, _ := conn.ConnectedServerJetStream()
	return server{name: conn.ConnectedServerName(), reached: true, jetStream: enabled, serves: serves(ctx, conn), conn: conn}
}

// fault says what is wrong with a server that takes no part in the cluster, while others do.
func (s server) fault() string {
	switch {
	case !s.reached:
		return fmt.Sprintf("NATS server %s is down, or cannot be reached", s.name)
	case !s.jetStream:
		return fmt.Sprintf("JetStream has stopped on NATS server %s, as it does when the disk is full "+
			"(make room, and restart that server)", s.name)
	}
	return fmt.Sprintf("NATS server %s is cut off from its peers", s.name)
}

// ErrNoLeader is the cause of a failed request on a server that serves. The request may also just have been slow.
var ErrNoLeader = errors.New("the NATS cluster has no quorum, or is still electing a leader")

// Explain returns the cause of a failure to get a stream's description from a cluster.
func Explain(ctx context.Context, conn *nats.Conn, stream string) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	own, found := conn.ConnectedServerName(), survey(ctx, conn)
	if !slices.ContainsFunc(found, serving) {
		var faults []string
		for _, s := range found {
			if !s.reached || !s.jetStream {
				faults = append(faults, s.fault())
			}
		}
		if 2*len(faults) < len(found) {
			faults = append(faults, "the servers that run are cut off from each other, or are still electing a leader")
		}
		return errors.New("the NATS cluster has no quorum: " + strings.Join(faults, "; "))
	}
	if i := slices.IndexFunc(found, func(s server) bool { return s.name == own && !s.serves }); i >= 0 {
		return errors.New(found[i].fault())
	}
	return fmt.Errorf("%w, for %s", ErrNoLeader, stream)
}

// absent returns the servers that hold a replica of the log and take no part, while a majority goes on without them.
func absent(ctx context.Context, conn *nats.Conn) []string {
	if conn.ConnectedClusterName() == "" {
		return nil
	}
	info, err := Describe(ctx, conn, api.StreamLog)
	if err != nil {
		return nil
	}
	return silent(info)
}

// Degraded names the servers that a working cluster has lost, with one request. It is empty if there are none.
func Degraded(ctx context.Context, conn *nats.Conn) string {
	names := absent(ctx, conn)
	if len(names) == 0 {
		return ""
	}
	return fmt.Sprintf("the NATS cluster goes on without server %s, "+
		"which is cut off from its peers, is down, or has a full disk", strings.Join(names, " and "))
}

// Faults is Degraded with the cause for each server, which takes up to 3 s to find.
func Faults(ctx context.Context, conn *nats.Conn) (faults []string) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	found := sync.OnceValue(func() []server { return survey(ctx, conn) })
	for _, name := range absent(ctx, conn) {
		lost := server{name: name}
		if i := slices.IndexFunc(found(), func(s server) bool { return s.name == name }); i >= 0 {
			lost = found()[i]
		}
		fault := lost.fault()
		if lost.serves && lost.jetStream { // it passes requests on to the others
			fault = fmt.Sprintf("NATS server %s does not keep its replica of %s (its /healthz says why)", name, api.StreamLog)
		}
		faults = append(faults, fault+"; runs go on without it")
	}
	return faults
}
