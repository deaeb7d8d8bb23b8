// Package servers finds out which of a connection's NATS servers can serve muster's streams, and keeps the connection on
// such a server.
//
// The NATS client does not do that by itself. A server that has lost its peers, or whose JetStream has stopped, still
// answers pings, so the client would stay connected to it for ever.
package servers

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/muster-fleet/muster/pkg/api"
)

const (
	// muster needs atomic batches, which NATS added in 2.12.
	minMajor, minMinor = 2, 12
	minPayload         = 1 << 20

	// answerTimeout is how long a member of a cluster may take to describe a stream.
	answerTimeout = 1500 * time.Millisecond
	// peerTimeout is how long a replica may be silent before it counts as lost. It equals three Raft heartbeats.
	peerTimeout = 3 * time.Second
)

// ErrNotConnected means that the connection has no server at the moment.
var ErrNotConnected = errors.New("not connected to NATS: no server can be reached")

var errNoQuorum = errors.New("no quorum")

// Check returns an error unless the connection is to a server that muster can use. It makes no request.
func Check(conn *nats.Conn) error {
	version, payload := conn.ConnectedServerVersion(), conn.MaxPayload()
	if version == "" {
		return ErrNotConnected
	}
	var major, minor int
	if _, err := fmt.Sscanf(version, "%d.%d", &major, &minor); err == nil &&
		(major < minMajor || major == minMajor && minor < minMinor) {
		return fmt.Errorf("NATS %s is too old: muster needs %d.%d or later; upgrade the server",
			version, minMajor, minMinor)
	}
	if payload < minPayload {
		return fmt.Errorf("the NATS server's max_payload is %d bytes, and muster needs 1 MiB; raise it", payload)
	}
	return nil
}

// WithTimeout returns a context for one small request. The timeout is shorter on a cluster, because a cluster without a
// leader does not answer at all.
func WithTimeout(ctx context.Context, conn *nats.Conn) (context.Context, context.CancelFunc) {
	if conn.ConnectedClusterName() != "" {
		return context.WithTimeout(ctx, answerTimeout)
	}
	return context.WithTimeout(ctx, 5*time.Second)
}

// Describe returns a stream's info. It fails unless the stream has a leader that can reach a majority of the replicas.
func Describe(ctx context.Context, conn *nats.Conn, name string) (*jetstream.StreamInfo, error) {
	ctx, cancel := WithTimeout(ctx, conn)
	defer cancel()
	js, _ := jetstream.New(conn) // only an option can make it fail
	stream, err := js.Stream(ctx, name)
	if err != nil {
		return nil, err
	}
	info := stream.CachedInfo()
	// A stream leader that is cut off from its peers goes on answering for up to 20 s. To detect that, count the replicas
	// that it still hears from.
	if c := info.Cluster; c != nil && len(c.Replicas) > 0 {
		if c.Leader == "" || 2*len(silentReplicas(info)) > len(c.Replicas) {
			return nil, errNoQuorum
		}
	}
	return info, nil
}

// silentReplicas names the servers that hold a replica of a stream, but that the stream's leader has not heard from
// lately.
func silentReplicas(info *jetstream.StreamInfo) (names []string) {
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

// serves tells whether the connection's server can serve muster's streams. It requests the stream info of MUSTER_LOG,
// which every muster user is allowed to do.
func serves(ctx context.Context, conn *nats.Conn) bool {
	_, err := Describe(ctx, conn, api.StreamLog)
	return isServed(err)
}

// isServed tells whether the outcome of Describe shows a working server. "Not found" does, because only a cluster with a
// quorum can give that answer.
func isServed(err error) bool { return err == nil || errors.Is(err, jetstream.ErrStreamNotFound) }
