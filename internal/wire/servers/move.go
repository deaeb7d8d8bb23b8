package servers

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/muster-fleet/muster/pkg/api"
)

// watchInterval is the time between two checks of a connection's server.
const watchInterval = time.Second

// KeepServed is a nats.Option that calls Move every second until the connection is closed. Pass it after any
// nats.ConnectHandler, which would otherwise replace it.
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

// doubts maps each watched *nats.Conn to an *atomic.Bool. Doubt sets the flag, and watch clears it.
var doubts sync.Map

// Doubt reports that a request on conn has failed. Within a second, the connection compares the cluster's servers, and
// switches if another server can reach more peers. This catches a broken link between two servers, which the regular
// check in Move cannot see.
//
// Doubt ignores a nil error, a cancelled request, and an error that JetStream itself returned.
func Doubt(conn *nats.Conn, err error) {
	_, answered := errors.AsType[*jetstream.APIError](err)
	if err == nil || answered || errors.Is(err, context.Canceled) {
		return
	}
	if doubted, watched := doubts.Load(conn); watched {
		doubted.(*atomic.Bool).Store(true)
	}
}

func watch(conn *nats.Conn) {
	closed, doubted := conn.StatusChanged(nats.CLOSED), new(atomic.Bool)
	doubts.Store(conn, doubted)
	defer doubts.Delete(conn)
	for !conn.IsClosed() && !lacksPermission(conn) {
		select {
		case <-closed:
		case <-time.After(watchInterval):
			requestFailed := doubted.Swap(false)
			if requestFailed {
				moveToBest(context.Background(), conn)
			} else {
				Move(context.Background(), conn)
			}
		}
	}
}

// lacksPermission tells whether the connection's user is denied the stream info of MUSTER_LOG. Such a user does not use
// muster's streams, so any server will do.
func lacksPermission(conn *nats.Conn) bool {
	err := conn.LastError()
	return errors.Is(err, nats.ErrPermissionViolation) && strings.Contains(err.Error(), "STREAM.INFO."+api.StreamLog)
}

// Move reconnects if the connection's server cannot serve muster's streams and another server can. If no server can, as
// during an election, the connection stays on its server.
func Move(ctx context.Context, conn *nats.Conn) {
	if conn.ConnectedClusterName() != "" && !serves(ctx, conn) && !lacksPermission(conn) {
		moveToBest(ctx, conn)
	}
}

// moveToBest reconnects until the connection is on one of the servers that bestOf names.
func moveToBest(ctx context.Context, conn *nats.Conn) {
	if conn.ConnectedClusterName() == "" {
		return
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	found := survey(ctx, conn)
	// survey connects once to each address. If several servers share an address, as behind a load balancer, survey may have
	// missed the server that conn is on. Stay on that server if it works.
	own := conn.ConnectedServerName()
	if !slices.ContainsFunc(found, func(s server) bool { return s.name == own }) && serves(ctx, conn) {
		return
	}
	best := bestOf(ctx, found)
	for range found { // a reconnection cannot choose its server, so it may take several
		if len(best) == 0 || slices.Contains(best, conn.ConnectedServerName()) || !conn.IsConnected() {
			return
		}
		reconnect(ctx, conn)
	}
}

// bestOf names the servers that serve muster's streams and have working routes to the most other servers.
func bestOf(ctx context.Context, found []server) (best []string) {
	reached := make([]int, len(found))
	var all sync.WaitGroup
	for i, s := range found {
		if s.serves {
			all.Go(func() { reached[i] = 1 + countRoutes(ctx, s, found) })
		}
	}
	all.Wait()
	for i, s := range found {
		if s.serves && reached[i] == slices.Max(reached) {
			best = append(best, s.name)
		}
	}
	return best
}

// countRoutes counts the other servers to which from has a working route. It sends a request to that server, and
// subscribes to the answer on each of the others. NATS forwards a message over at most one route, so the answer reaches
// only the servers that have a direct route.
func countRoutes(ctx context.Context, from server, found []server) int {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	inbox := from.conn.NewInbox()
	var listeners []*nats.Subscription
	for _, s := range found {
		if s.reached && s.name != from.name {
			if listener, err := s.conn.SubscribeSync(inbox); err == nil {
				listeners = append(listeners, listener)
			}
		}
	}
	total := len(listeners)
	for {
		listeners = slices.DeleteFunc(listeners, func(l *nats.Subscription) bool {
			heard, _, _ := l.Pending()
			return heard > 0
		})
		if len(listeners) == 0 || ctx.Err() != nil {
			return total - len(listeners)
		}
		// Repeat the request, because the server takes a moment to learn of the new subscriptions.
		_ = from.conn.PublishRequest("$JS.API.STREAM.INFO."+api.StreamLog, inbox, nil)
		select {
		case <-ctx.Done():
		case <-time.After(100 * time.Millisecond):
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
