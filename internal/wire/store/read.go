package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/muster-fleet/muster/internal/wire/servers"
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

// requestLimit bounds each request to NATS, which may be lost with a server. The library's own limit gives way to any
// deadline that the caller has, however distant.
const requestLimit = 5 * time.Second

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

func follow(ctx context.Context, js jetstream.JetStream, q Query, handle func(Message) error) error {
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
	failed := func(err error) error {
		if ctx.Err() == nil {
			servers.Doubt(js.Conn(), err)
		}
		return fmt.Errorf("read %s: %w", q.Stream, cmp.Or(context.Cause(ctx), err))
	}

	end, err := q.end(ctx, js)
	if err != nil {
		return failed(err)
	}
	feed, err := openFeed(ctx, js, q)
	if err != nil {
		return failed(err)
	}
	defer feed.close()
	for at := q.After; ; {
		if at >= end && q.CaughtUp != nil {
			if err := q.CaughtUp(); err != nil {
				return err
			}
			q.CaughtUp = nil
		}
		m, err := feed.next(ctx)
		if errors.Is(err, errIdle) { // what was left to catch up with may have been purged
			if end, err = q.end(ctx, js); err == nil {
				continue
			}
		}
		if err != nil || ctx.Err() != nil {
			return failed(err)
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
	ctx, cancel := context.WithTimeout(ctx, requestLimit)
	defer cancel()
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

// Info describes a stream as its leader sees it, with the counts of some subjects if any are given. While a stream has no
// leader, its replicas answer too, and one of them may be behind.
func Info(ctx context.Context, js jetstream.JetStream, name, subjects string) (*jetstream.StreamInfo, error) {
	ctx, cancel := context.WithTimeout(ctx, requestLimit)
	defer cancel()
	stream, err := js.Stream(ctx, name)
	if err != nil {
		return nil, fmt.Errorf("describe %s: %w", name, err)
	}
	info := stream.CachedInfo()
	if subjects != "" {
		if info, err = stream.Info(ctx, jetstream.WithSubjectFilter(subjects)); err != nil {
			return nil, fmt.Errorf("count %s in %s: %w", subjects, name, err)
		}
	}
	if c := info.Cluster; c != nil && len(c.Replicas) > 0 && c.Leader == "" {
		return nil, fmt.Errorf("%w, for %s", servers.ErrNoLeader, name)
	}
	return info, nil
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
