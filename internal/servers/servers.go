// Package servers finds out which of a connection's NATS servers can serve muster's streams, and keeps the connection
// on one that can.
//
// A server that has lost its peers, or whose JetStream has stopped, still answers pings. So the NATS client alone would
// stay on it for ever.
package servers

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/muster-fleet/muster/pkg/api"
)

const (
	// answerTimeout is how long a member of a cluster may take to describe a stream.
	answerTimeout = 1500 * time.Millisecond
	// peerTimeout is three of the heartbeats that a stream's leader exchanges with its replicas.
	peerTimeout = 3 * time.Second
)

var errNoQuorum = errors.New("no quorum")

// WithTimeout bounds one small request. A cluster without a leader does not answer at all, so it is given less time.
func WithTimeout(ctx context.Context, conn *nats.Conn) (context.Context, context.CancelFunc) {
	if conn.ConnectedClusterName() != "" {
		return context.WithTimeout(ctx, answerTimeout)
	}
	return context.WithTimeout(ctx, 5*time.Second)
}

// Describe returns a stream's description. It fails unless the stream's leader is in touch with a majority of its replicas.
func Describe(ctx context.Context, conn *nats.Conn, name string) (*jetstream.StreamInfo, error) {
	ctx, cancel := WithTimeout(ctx, conn)
	defer cancel()
	js, _ := jetstream.New(conn) // only an option can make it fail
	stream, err := js.Stream(ctx, name)
	if err != nil {
		return nil, err
	}
	info := stream.CachedInfo()
	// A leader that is cut off goes on answering for up to 20 s.
	if c := info.Cluster; c != nil && len(c.Replicas) > 0 && (c.Leader == "" || 2*len(Silent(info)) > len(c.Replicas)) {
		return nil, errNoQuorum
	}
	return info, nil
}

// Silent returns the servers that hold a replica of a stream, and from which its leader has not heard lately.
func Silent(info *jetstream.StreamInfo) (names []string) {
	if info.Cluster == nil {
		return nil
	}
	for _, peer := range info.Cluster.Replicas {
		if neverHeard := peer.Active == 0 && !peer.Current; neverHeard || peer.Active > peerTimeout {
			names = append(names, peer.Name)
		}
	}
	return names
}

// serves asks for the log, which every user may do. Only a cluster with a quorum can say that there is no log yet.
func serves(ctx context.Context, conn *nats.Conn) bool {
	_, err := Describe(ctx, conn, api.StreamLog)
	return err == nil || errors.Is(err, jetstream.ErrStreamNotFound)
}

// State is what a server is good for.
type State int

// The states of a server.
const (
	Unreachable State = iota
	Stopped           // it takes connections, but its JetStream is off
	Isolated          // its JetStream is on, but is not part of a majority
	Serving
)

// Server is what was found at one of a connection's addresses.
type Server struct {
	// Name is the server's own name or, if it is unreachable, its address.
	Name  string
	State State

	id, host string
}

// Survey tries each of a connection's addresses, with a connection of its own. It takes at most 3 s.
func Survey(ctx context.Context, conn *nats.Conn) []Server {
	pool := conn.ServerPool()
	found := make([]Server, len(pool))
	var all sync.WaitGroup
	for i, address := range pool {
		all.Go(func() { found[i] = visit(ctx, conn, address) })
	}
	all.Wait()
	slices.SortFunc(found, func(a, b Server) int { return strings.Compare(a.Name, b.Name) })
	return slices.CompactFunc(found, func(a, b Server) bool { return a.Name == b.Name })
}

func visit(ctx context.Context, like *nats.Conn, address nats.Server) Server {
	found := Server{Name: address.URL.Host, host: address.URL.Host}
	options := like.Opts
	options.Url, options.Servers, options.Timeout = "", []string{address.URL.String()}, answerTimeout
	options.AllowReconnect, options.RetryOnFailedConnect, options.NoCallbacksAfterClientClose = false, false, true
	options.ConnectedCB, options.ClosedCB, options.DisconnectedErrCB, options.DiscoveredServersCB = nil, nil, nil, nil
	options.AsyncErrorCB = func(*nats.Conn, *nats.Subscription, error) {}
	conn, err := options.Connect()
	if err != nil {
		return found
	}
	defer conn.Close()
	found.Name, found.id, found.State = conn.ConnectedServerName(), conn.ConnectedServerId(), Isolated
	if serves(ctx, conn) {
		found.State = Serving
	} else if enabled, _ := conn.ConnectedServerJetStream(); !enabled {
		found.State = Stopped
	}
	return found
}

// Fault says what is wrong with a server that is not Serving, while others are.
func (s Server) Fault() string {
	switch s.State {
	case Unreachable:
		return fmt.Sprintf("the NATS server at %s cannot be reached", s.Name)
	case Stopped:
		return fmt.Sprintf("JetStream has stopped on NATS server %s, as it does when its disk is full; "+
			"make room, and restart that server", s.Name)
	default:
		return fmt.Sprintf("NATS server %s is cut off from its peers; check the network between the servers", s.Name)
	}
}

// Explain names the cause of a failure to get a stream's description from a cluster.
func Explain(ctx context.Context, conn *nats.Conn, stream string) string {
	own, found := conn.ConnectedServerId(), Survey(ctx, conn)
	if slices.ContainsFunc(found, func(s Server) bool { return s.State == Serving }) {
		if i := slices.IndexFunc(found, func(s Server) bool { return s.id == own && s.State != Serving }); i >= 0 {
			return found[i].Fault()
		}
		return fmt.Sprintf("%s has no quorum: its NATS servers have not elected a leader yet", stream)
	}
	var states []string
	for _, s := range found {
		if s.State == Isolated {
			states = append(states, s.Name+" is not in touch with a majority")
		} else {
			states = append(states, s.Fault())
		}
	}
	return "the NATS cluster has no quorum: " + strings.Join(states, "; ")
}
