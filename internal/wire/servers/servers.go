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
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/muster-fleet/muster/pkg/api"
)

const (
	// NATS has had atomic batches since 2.12.
	oldestMajor, oldestMinor = 2, 12
	smallestPayload          = 1 << 20

	// answerTimeout is how long a member of a cluster may take to describe a stream.
	answerTimeout = 1500 * time.Millisecond
	// peerTimeout is three of the heartbeats that a stream's leader exchanges with its replicas.
	peerTimeout = 3 * time.Second
)

// ErrNotConnected is the fault of a connection that has no server at the moment.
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
		(major < oldestMajor || major == oldestMajor && minor < oldestMinor) {
		return fmt.Errorf("NATS %s is too old: muster needs %d.%d or later; upgrade the server",
			version, oldestMajor, oldestMinor)
	}
	if payload < smallestPayload {
		return fmt.Errorf("the NATS server's max_payload is %d bytes, and muster needs 1 MiB; raise it", payload)
	}
	return nil
}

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
	if c := info.Cluster; c != nil && len(c.Replicas) > 0 && (c.Leader == "" || 2*len(silent(info)) > len(c.Replicas)) {
		return nil, errNoQuorum
	}
	return info, nil
}

// silent returns the servers that hold a replica of a stream, and from which its leader has not heard lately.
func silent(info *jetstream.StreamInfo) (names []string) {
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
