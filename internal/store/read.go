package store

import (
	"cmp"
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
}

// Query selects messages of a stream.
type Query struct {
	Stream   string
	Subjects string // a filter; empty takes all
	// After skips the messages up to this sequence.
	After uint64
	// From, if set, skips instead the messages that were stored before this time.
	From time.Time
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
	} else if !q.From.IsZero() {
		cfg.DeliverPolicy, cfg.OptStartSeq, cfg.OptStartTime = jetstream.DeliverByStartTimePolicy, 0, &q.From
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

	end, err := q.end(ctx, js)
	if err != nil {
		return fmt.Errorf("read %s: %w", q.Stream, err)
	}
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

	for count, at := uint64(1), q.After; ; count++ {
		if at >= end && q.CaughtUp != nil {
			if err := q.CaughtUp(); err != nil {
				return err
			}
			q.CaughtUp = nil
		}
		var m Message
		if q.CaughtUp == nil {
			m, err = next(ctx, messages, count)
		} else if m, err = q.nextStored(ctx, js, messages, count, at); errors.Is(err, errPurged) {
			count, end = count-1, at
			continue
		}
		if err := cmp.Or(context.Cause(ctx), err); err != nil {
			return fmt.Errorf("read %s: %w", q.Stream, err)
		}
		if err := handle(m); err != nil {
			return err
		}
		at = m.Sequence
	}
}

// end returns the sequence at which a reader has caught up. It asks the stream's leader, since the reader itself may
// be served by a replica that is behind.
func (q Query) end(ctx context.Context, js jetstream.JetStream) (uint64, error) {
	if q.CaughtUp == nil {
		return 0, nil
	}
	stream, err := js.Stream(ctx, q.Stream)
	if err != nil {
		return 0, err
	}
	last, err := stream.GetLastMsgForSubject(ctx, cmp.Or(q.Subjects, ">"))
	if errors.Is(err, jetstream.ErrMsgNotFound) || (err == nil && last.Time.Before(q.From)) {
		return 0, nil
	}
	if err != nil {
		return 0, err
	}
	return last.Sequence, nil
}

var errPurged = errors.New("what was left to read has been purged")

// nextStored is next for a reader that is catching up, and must not wait for a message that is no longer there.
func (q Query) nextStored(
	ctx context.Context, js jetstream.JetStream, messages jetstream.MessagesContext, count, at uint64,
) (Message, error) {
	for range 15 {
		patience, cancel := context.WithTimeout(ctx, time.Second)
		m, err := next(patience, messages, count)
		cancel()
		if !errors.Is(err, context.DeadlineExceeded) || ctx.Err() != nil {
			return m, err
		}
		if end, err := q.end(ctx, js); err != nil || at >= end {
			return Message{}, cmp.Or(err, errPurged)
		}
	}
	return Message{}, errors.New("the server delivers nothing")
}

func next(ctx context.Context, messages jetstream.MessagesContext, count uint64) (Message, error) {
	msg, err := messages.Next(jetstream.NextContext(ctx))
	if err != nil {
		return Message{}, cmp.Or(context.Cause(ctx), err)
	}
	meta, err := msg.Metadata()
	if err != nil {
		return Message{}, err
	}
	if meta.Sequence.Consumer != count {
		return Message{}, errors.New("a delivery was lost")
	}
	return Message{msg.Subject(), msg.Data(), meta.Sequence.Stream, meta.Timestamp}, nil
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
