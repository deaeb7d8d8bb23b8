package store

import (
	"cmp"
	"context"
	"errors"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

const (
	heartbeatInterval = time.Second
	// feedTimeout is how long a feed waits for a message or a heartbeat.
	feedTimeout = 4 * heartbeatInterval
)

var (
	errIdle = errors.New("nothing to deliver")
	errLost = errors.New("a message from the NATS server was lost in transit")
)

// feed is a temporary JetStream consumer for one call of Follow.
//
// It is a push consumer. On a cluster, the first pull from a new consumer sometimes arrives before the route to that
// consumer exists, and is lost. The library's ordered consumers are not used, because they hide outages from the reader.
type feed struct {
	conn      *nats.Conn
	inbox     *nats.Subscription
	consumer  string // as STREAM.NAME
	delivered uint64 // how many messages have arrived
}

func openFeed(ctx context.Context, js jetstream.JetStream, q Query) (*feed, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	inbox, err := js.Conn().SubscribeSync(js.Conn().NewInbox())
	if err != nil {
		return nil, err
	}
	cfg := jetstream.ConsumerConfig{
		FilterSubject: q.Subjects, DeliverPolicy: jetstream.DeliverByStartSequencePolicy, OptStartSeq: q.After + 1,
		DeliverSubject: inbox.Subject, FlowControl: true, IdleHeartbeat: heartbeatInterval,
		AckPolicy: jetstream.AckNonePolicy, MemoryStorage: true, Replicas: 1, InactiveThreshold: 30 * time.Second,
	}
	if q.Latest {
		cfg.DeliverPolicy, cfg.OptStartSeq = jetstream.DeliverLastPerSubjectPolicy, 0
	} else if !q.From.IsZero() {
		cfg.DeliverPolicy, cfg.OptStartSeq, cfg.OptStartTime = jetstream.DeliverByStartTimePolicy, 0, &q.From
	}
	consumer, err := js.CreatePushConsumer(ctx, q.Stream, cfg)
	if err != nil {
		_ = inbox.Unsubscribe() // fails only on a closed connection
		return nil, err
	}
	return &feed{conn: js.Conn(), inbox: inbox, consumer: q.Stream + "." + consumer.CachedInfo().Name}, nil
}

// close deletes the consumer without waiting for an answer. If the request is lost, the consumer expires.
func (f *feed) close() {
	_ = f.inbox.Unsubscribe()
	_ = f.conn.PublishRequest("$JS.API.CONSUMER.DELETE."+f.consumer, f.conn.NewInbox(), nil)
}

// next returns the next message, or errIdle if the server says that it has none at the moment.
func (f *feed) next(ctx context.Context) (Message, error) {
	for {
		msg, err := f.receive(ctx)
		if errors.Is(err, context.DeadlineExceeded) {
			return Message{}, errors.New("the NATS server has stopped sending heartbeats")
		}
		if err != nil {
			return Message{}, err
		}
		// A message with metadata is a stored message; any other is a control message. The metadata comes from the reply
		// subject, which the server sets. So a publisher cannot use headers to make its message look like a control message.
		if meta, err := msg.Metadata(); err == nil {
			f.delivered++
			if meta.Sequence.Consumer != f.delivered {
				return Message{}, errLost
			}
			return Message{msg.Subject, msg.Data, meta.Sequence.Stream, meta.Timestamp, meta.NumPending > 0}, nil
		}
		// A flow control message needs a reply before the server sends more. If that reply is overdue, each heartbeat repeats
		// the reply subject in a header.
		if replyTo := cmp.Or(msg.Reply, msg.Header.Get("Nats-Consumer-Stalled")); replyTo != "" {
			if err := f.conn.Publish(replyTo, nil); err != nil {
				return Message{}, err
			}
			continue
		}
		// This is a heartbeat, which says how many messages the server has sent.
		if msg.Header.Get("Nats-Last-Consumer") != strconv.FormatUint(f.delivered, 10) {
			return Message{}, errLost
		}
		return Message{}, errIdle
	}
}

// receive waits for up to feedTimeout for a message of any kind. It sets no timer if a message has arrived already.
func (f *feed) receive(ctx context.Context) (*nats.Msg, error) {
	if queued, _, _ := f.inbox.Pending(); queued > 0 {
		return f.inbox.NextMsgWithContext(ctx)
	}
	ctx, cancel := context.WithTimeout(ctx, feedTimeout)
	defer cancel()
	return f.inbox.NextMsgWithContext(ctx)
}
