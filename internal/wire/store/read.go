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
	// More is set by Read and Follow if NATS already had the next message when it sent this one.
	More bool
}

// Query selects messages of a stream.
type Query struct {
	Stream   string
	Subjects string // a subject filter; empty matches every subject
	// After skips the messages up to this sequence.
	After uint64
	// From, if set, skips the messages that were stored before this time. It replaces After.
	From time.Time
	// Latest skips all but the last stored message of each subject. Messages that arrive later are all delivered.
	Latest bool
	// CaughtUp, if set, is called once, after the messages that were already stored at the start have been handled.
	CaughtUp func() error

	storedOnly bool // set by Read
}

// requestTimeout limits each request to NATS, because a request is never answered if its server dies. The NATS library
// has a default timeout, but does not apply it if the context has any deadline, however distant.
const requestTimeout = 5 * time.Second

// ErrEnough is returned by a handler to stop Read or Follow, which then returns nil.
var ErrEnough = errors.New("read enough")

// Read calls handle for each stored message that matches the query, in order, and then returns.
func Read(ctx context.Context, js jetstream.JetStream, q Query, handle func(Message) error) error {
	q.CaughtUp, q.storedOnly = func() error { return ErrEnough }, true
	return Follow(ctx, js, q, handle)
}

// Follow calls handle once for each message that matches the query, in order, and waits for new messages. It stops when
// ctx ends or handle returns an error.
//
// Follow also returns an error if the connection drops or the stream's leader changes. It does not resume by itself,
// because only the caller knows whether resuming is safe.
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
	disconnected := js.Conn().StatusChanged(nats.RECONNECTING, nats.DISCONNECTED, nats.CLOSED)
	defer js.Conn().RemoveStatusListener(disconnected)
	go func() {
		select {
		case <-disconnected:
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
	if q.storedOnly && end <= q.After { // there is nothing to read, so no consumer is needed
		return nil
	}
	feed, err := openFeed(ctx, js, q)
	if err != nil {
		return failed(err)
	}
	defer feed.close()
	at := q.After
	for {
		if at >= end && q.CaughtUp != nil {
			if err := q.CaughtUp(); err != nil {
				return err
			}
			q.CaughtUp = nil
		}
		m, err := feed.next(ctx)
		if errors.Is(err, errIdle) { // the remaining messages may have been purged, so find the end again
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

// end returns the sequence of the last stored message that matches the query. A reader that gets there has caught up. It
// asks the stream's leader, because the replica that serves the reader may be behind.
func (q Query) end(ctx context.Context, js jetstream.JetStream) (uint64, error) {
	if q.CaughtUp == nil {
		return 0, nil
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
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

// Info returns a stream's info from the stream's leader. If subjects is not empty, the info counts the messages on each
// subject that matches it. Info fails while the stream has no leader, because the replica that answers then may be
// behind.
func Info(ctx context.Context, js jetstream.JetStream, name, subjects string) (*jetstream.StreamInfo, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	stream, err := js.Stream(ctx, name)
	if err != nil {
		return nil, fmt.Errorf("get the info of the stream %s: %w", name, err)
	}
	info := stream.CachedInfo()
	if subjects != "" {
		if info, err = stream.Info(ctx, jetstream.WithSubjectFilter(subjects)); err != nil {
			return nil, fmt.Errorf("count the messages on %s in the stream %s: %w", subjects, name, err)
		}
	}
	if c := info.Cluster; c != nil && len(c.Replicas) > 0 && c.Leader == "" {
		return nil, fmt.Errorf("%w, for %s", servers.ErrNoLeader, name)
	}
	return info, nil
}

// Persist retries attempt until it returns nil or ctx ends. After each error it calls failed and waits 250 ms. It
// returns ctx.Err().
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
