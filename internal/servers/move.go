package servers

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/muster-fleet/muster/pkg/api"
)

// watchInterval is the pause between two requests for the log's description.
const watchInterval = time.Second

// KeepServed is an option that calls Move for as long as the connection lasts. Give it after any ConnectHandler.
func KeepServed(o *nats.Options) error {
	if o.InProcessServer != nil {
		return nil
	}
	connected := o.ConnectedCB
	o.ConnectedCB = func(conn *nats.Conn) {
		go watch(conn)
		if connected != nil {
			connected(conn)
		}
	}
	return nil
}

func watch(conn *nats.Conn) {
	closed := conn.StatusChanged(nats.CLOSED)
	for !conn.IsClosed() && !refused(conn) {
		select {
		case <-closed:
		case <-time.After(watchInterval):
			Move(context.Background(), conn)
		}
	}
}

// refused tells that the connection's user may not ask for the log, and so has no use for muster's streams.
func refused(conn *nats.Conn) bool {
	err := conn.LastError()
	return errors.Is(err, nats.ErrPermissionViolation) && strings.Contains(err.Error(), "STREAM.INFO."+api.StreamLog)
}

// Move reconnects if the connection's server cannot serve muster's streams and another server can. While none can, as
// during an election, the connection stays where it is.
func Move(ctx context.Context, conn *nats.Conn) {
	for range conn.Servers() { // a reconnection takes the next server, which may be no better
		own := conn.ConnectedServerName()
		if conn.ConnectedClusterName() == "" || serves(ctx, conn) || refused(conn) {
			return
		}
		found := slices.DeleteFunc(survey(ctx, conn), func(s server) bool { return !s.serves })
		if len(found) == 0 || slices.ContainsFunc(found, func(s server) bool { return s.name == own }) {
			return
		}
		if conn.ConnectedServerName() == own {
			reconnect(ctx, conn)
		}
	}
}

func reconnect(ctx context.Context, conn *nats.Conn) {
	done := conn.StatusChanged(nats.CONNECTED, nats.CLOSED)
	defer conn.RemoveStatusListener(done)
	if conn.ForceReconnect() != nil {
		return
	}
	select {
	case <-done:
	case <-ctx.Done():
	case <-time.After(2 * conn.Opts.Timeout):
	}
}
