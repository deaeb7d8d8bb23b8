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
	heartbeat = time.Second
	silence   = 4 * heartbeat
)

var (
	errIdle = errors.New("nothing to deliver")
	errLost = errors.New("a delivery was lost")
)

// feed is a consumer that lasts for one reading.
//
// It is a push consumer, because on a cluster the first pull from a new consumer sometimes arrives before the route to
// it does, and is lost. The library's ordered consumers are not used because they hide an outage, which readers here
// must know of.
type feed struct {
	conn      *nats.Conn
	inbox     *nats.Subscription
	consumer  string // as STREAM.NAME
	delivered uint64
}

func openFeed(ctx context.Context, js jetstream.JetStream, q Query) (*feed, error) {
	ctx, cancel := context.WithTimeout(ctx, requestLimit)
	defer cancel()
	inbox, err := js.Conn().SubscribeSync(js.Conn().NewInbox())
	if err != nil {
		return nil, err
	}
	cfg := jetstream.ConsumerConfig{
		FilterSubject: q.Subjects, DeliverPolicy: jetstream.DeliverByStartSequencePolicy, OptStartSeq: q.After + 1,
		DeliverSubject: inbox.Subject, FlowControl: true, IdleHeartbeat: heartbeat,
		AckPolicy: jetstream.AckNonePolicy, MemoryStorage: true, Replicas: 1, InactiveThreshold: 30 * time.Second,
	}
	if q.Latest {
		cfg.DeliverPolicy, cfg.OptStartSeq = jetstream.DeliverLastPerSubjectPolicy, 0
	} else if !q.From.IsZero() {
		cfg.DeliverPolicy, cfg.OptStartSeq, cfg.OptStartTime = jetstream.DeliverByStartTimePolicy, 0, &q.From
	}
	consumer, err := js.CreatePushConsumer(ctx, q.Stream, cfg)
	if err != nil {
		_ = inbox.Unsubscribe() // it fails only on a closed connection
		return nil, err
	}
	return &feed{conn: js.Conn(), inbox: inbox, consumer: q.Stream + "." + consumer.CachedInfo().Name}, nil
}

// close awaits no answer: a consumer that is left behind expires.
func (f *feed) close() {
	_ = f.inbox.Unsubscribe()
	_ = f.conn.PublishRequest("$JS.API.CONSUMER.DELETE."+f.consumer, f.conn.NewInbox(), nil)
}

// next returns the next message, or errIdle if the server says that it has none at the moment.
func (f *feed) next(ctx context.Context) (Message, error) {
	ctx, cancel := context.WithTimeout(ctx, silence)
	defer cancel()
	for {
		msg, err := f.inbox.NextMsgWithContext(ctx)
		if errors.Is(err, context.DeadlineExceeded) {
			return Message{}, errors.New("the server has fallen silent")
		}
		if err != nil {
			return Message{}, err
		}
		// A stored message has its place in the stream as its reply subject, whatever headers its publisher gave it.
		if meta, err := msg.Metadata(); err == nil {
			if f.delivered++; meta.Sequence.Consumer != f.delivered {
				return Message{}, errLost
			}
			return Message{msg.Subject, msg.Data, meta.Sequence.Stream, meta.Timestamp}, nil
		}
		// Flow control asks whether all before it has been read. A heartbeat repeats a question that is still open.
		if question := cmp.Or(msg.Reply, msg.Header.Get("Nats-Consumer-Stalled")); question != "" {
			if err := f.conn.Publish(question, nil); err != nil {
				return Message{}, err
			}
			continue
		}
		if msg.Header.Get("Nats-Last-Consumer") != strconv.FormatUint(f.delivered, 10) {
			return Message{}, errLost
		}
		return Message{}, errIdle
	}
}
