package board

import (
	"context"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/muster-fleet/muster/pkg/api"
)

const (
	pingInterval = 500 * time.Millisecond
	// maxUnanswered is the number of unanswered pings after which the coordinator counts as silent. Pings are counted, and
	// not seconds, so that time in which this process did not run is not held against the coordinator.
	maxUnanswered = 7
)

// pulse tells a coordinator that is frozen or out of reach from one that is only slow to explain a large run.
type pulse struct {
	mu         sync.Mutex
	unanswered int
	// answering ends when the coordinator falls silent. It is replaced when the coordinator answers again.
	answering  context.Context //nolint:containedctx // it only signals the silence
	fallSilent context.CancelFunc
}

func newPulse() *pulse {
	p := &pulse{}
	p.answering, p.fallSilent = context.WithCancel(context.Background())
	return p
}

// watch pings the coordinator until ctx ends. The ping is a request that is not valid JSON. Every reader may send it, and
// the coordinator refuses it at once, without waiting for its other work.
func (p *pulse) watch(ctx context.Context, conn *nats.Conn) {
	inbox := conn.NewInbox()
	replies, err := conn.Subscribe(inbox, func(reply *nats.Msg) {
		if len(reply.Data) > 0 { // an empty reply is NATS saying that no coordinator listens
			p.answered()
		}
	})
	if err == nil { // otherwise the connection is closed, and no ping is answered
		defer replies.Unsubscribe() //nolint:errcheck // it fails only on a closed connection
	}
	for {
		_ = conn.PublishRequest(api.SubjectRunGet, inbox, []byte("ping")) // a ping that is not sent is not answered
		select {
		case <-ctx.Done():
			return
		case <-time.After(pingInterval):
			p.countPing()
		}
	}
}

func (p *pulse) countPing() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.unanswered++
	if p.unanswered > maxUnanswered {
		p.fallSilent()
	}
}

func (p *pulse) answered() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.unanswered = 0
	if p.answering.Err() != nil {
		p.answering, p.fallSilent = context.WithCancel(context.Background())
	}
}

// untilSilent returns a context that ends when the coordinator falls silent, or has ended if it is silent now.
func (p *pulse) untilSilent() context.Context {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.answering
}
