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

// doubts has an *atomic.Bool for each connection that is watched.
var doubts sync.Map

// Doubt reports a failed request. Unless the error is a server's own answer, the connection soon looks for a server that
// reaches more of the cluster. That finds a broken link between two servers, of which the log's description shows nothing.
func Doubt(conn *nats.Conn, err error) {
	_, answered := errors.AsType[*jetstream.APIError](err)
	if doubted, watched := doubts.Load(conn); watched && err != nil && !answered && !errors.Is(err, context.Canceled) {
		doubted.(*atomic.Bool).Store(true)
	}
}

func watch(conn *nats.Conn) {
	closed, doubted := conn.StatusChanged(nats.CLOSED), new(atomic.Bool)
	doubts.Store(conn, doubted)
	defer doubts.Delete(conn)
	for !conn.IsClosed() && !refused(conn) {
		select {
		case <-closed:
		case <-time.After(watchInterval):
			if doubted.Swap(false) {
				moveToBest(context.Background(), conn)
			} else {
				Move(context.Background(), conn)
			}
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
	if conn.ConnectedClusterName() != "" && !serves(ctx, conn) && !refused(conn) {
		moveToBest(ctx, conn)
	}
}

func moveToBest(ctx context.Context, conn *nats.Conn) {
	if conn.ConnectedClusterName() == "" {
		return
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	found := survey(ctx, conn)
	// One name for several servers, such as a load balancer's, may have led the survey past the connection's own server.
	own := conn.ConnectedServerName()
	if !slices.ContainsFunc(found, func(s server) bool { return s.name == own }) && serves(ctx, conn) {
		return
	}
	best := bestOf(ctx, found)
	for range found { // a reconnection takes the next server, which may be no better
		if len(best) == 0 || slices.Contains(best, conn.ConnectedServerName()) || !conn.IsConnected() {
			return
		}
		reconnect(ctx, conn)
	}
}

// bestOf names the servers that serve, and among those reach the most others.
func bestOf(ctx context.Context, found []server) (best []string) {
	reached := make([]int, len(found))
	var all sync.WaitGroup
	for i, s := range found {
		if s.serves {
			all.Go(func() { reached[i] = 1 + reach(ctx, s, found) })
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

// reach counts the other servers to which a server has a working route. It asks that server for the log's description,
// and listens for the answer on the others. NATS passes a message along one route at most.
func reach(ctx context.Context, from server, found []server) int {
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
	for asked := len(listeners); ; {
		listeners = slices.DeleteFunc(listeners, func(l *nats.Subscription) bool {
			heard, _, _ := l.Pending()
			return heard > 0
		})
		if len(listeners) == 0 || ctx.Err() != nil {
			return asked - len(listeners)
		}
		// It asks again and again, since the server takes a moment to learn of the listeners.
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
