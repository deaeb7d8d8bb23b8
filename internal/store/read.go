package store

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// Message is a stored message.
type Message struct {
	Subject  string
	Data     []byte
	Sequence uint64
	Stored   time.Time
	// Pending counts the matching messages behind this one. At 0 the reader has caught up.
	Pending uint64
}

// Query selects messages of a stream.
type Query struct {
	Stream   string
	Subjects string // a filter; empty takes all
	// After skips the messages up to this sequence.
	After uint64
	// Latest starts with only the last message of each subject.
	Latest bool
	// CaughtUp, if set, is called once everything stored before the reading began has been handled.
	CaughtUp func() error
}

// ErrEnough ends a reading without an error.
var ErrEnough = errors.New("read enough")

// Read handles the messages that are stored, in order.
func Read(ctx context.Context, js jetstream.JetStream, q Query, handle func(Message) error) error {
	q.CaughtUp = func() error { return ErrEnough }
	return Follow(ctx, js, q, handle)
}

// Follow handles messages in order, each once, until ctx ends or handle fails. It returns an error when the
// connection or the server's leader changes, since only the caller knows whether to go on from where it was.
func Follow(ctx context.Context, js jetstream.JetStream, q Query, handle func(Message) error) error {
	err := follow(ctx, js, q, handle)
	if errors.Is(err, ErrEnough) {
		return nil
	}
	return err
}

const heartbeat = 2 * time.Second

func follow(ctx context.Context, js jetstream.JetStream, q Query, handle func(Message) error) error {
	cfg := jetstream.ConsumerConfig{
		FilterSubject: q.Subjects, DeliverPolicy: jetstream.DeliverByStartSequencePolicy, OptStartSeq: q.After + 1,
		AckPolicy: jetstream.AckNonePolicy, MemoryStorage: true, Replicas: 1, InactiveThreshold: time.Minute,
	}
	if q.Latest {
		cfg.DeliverPolicy, cfg.OptStartSeq = jetstream.DeliverLastPerSubjectPolicy, 0
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	moved := js.Conn().StatusChanged(nats.RECONNECTING, nats.DISCONNECTED, nats.CLOSED)
	defer js.Conn().RemoveStatusListener(moved)
	go func() {
		select {
		case <-moved:
			cancel(nats.ErrDisconnected)
		case <-ctx.Done():
		}
	}()

	consumer, err := js.CreateConsumer(ctx, q.Stream, cfg)
	if err != nil {
		return fmt.Errorf("read %s: %w", q.Stream, err)
	}
	// No answer is awaited: a consumer that is left behind expires.
	defer js.Conn().PublishRequest( //nolint:errcheck // see above
		"$JS.API.CONSUMER.DELETE."+q.Stream+"."+consumer.CachedInfo().Name, js.Conn().NewInbox(), nil)
	messages, err := consumer.Messages(jetstream.PullHeartbeat(heartbeat), jetstream.WithMessagesErrOnMissingHeartbeat(true))
	if err != nil {
		return fmt.Errorf("read %s: %w", q.Stream, err)
	}
	defer messages.Stop()

	backlog := consumer.CachedInfo().NumPending
	for count := uint64(1); ; count++ {
		if backlog == 0 && q.CaughtUp != nil {
			if err := q.CaughtUp(); err != nil {
				return err
			}
			q.CaughtUp = nil
		}
		m, err := next(ctx, messages, count)
		if err != nil {
			return fmt.Errorf("read %s: %w", q.Stream, err)
		}
		if err := handle(m); err != nil {
			return err
		}
		backlog = min(max(backlog, 1)-1, m.Pending)
	}
}

func next(ctx context.Context, messages jetstream.MessagesContext, count uint64) (Message, error) {
	msg, err := messages.Next(jetstream.NextContext(ctx))
	if ctx.Err() != nil {
		return Message{}, context.Cause(ctx)
	}
	if err != nil {
		return Message{}, err
	}
	meta, err := msg.Metadata()
	if err != nil {
		return Message{}, err
	}
	if meta.Sequence.Consumer != count {
		return Message{}, errors.New("a delivery was lost")
	}
	return Message{msg.Subject(), msg.Data(), meta.Sequence.Stream, meta.Timestamp, meta.NumPending}, nil
}

// Persist calls attempt until it returns nil or ctx ends, pausing after each error, which it passes to failed.
func Persist(ctx context.Context, attempt func() error, failed func(error)) error {
	for {
		err := attempt()
		if err == nil || ctx.Err() != nil {
			return ctx.Err()
		}
		failed(err)
		select {
		case <-ctx.Done():
		case <-time.After(250 * time.Millisecond):
		}
	}
}
