package store

import (
	"context"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/synadia-io/orbit.go/jetstreamext"

	"github.com/muster-fleet/muster/internal/wire/servers"
)

// Callers of Append start a new batch once a batch reaches either size. The server's own limit is 1,000 messages.
const (
	BatchMessages = 500
	BatchBytes    = 4 << 20
)

// Append stores messages atomically, with one disk sync, and returns the sequence of the last message. After an error,
// either all of the messages or none may have been stored.
func Append(ctx context.Context, js jetstream.JetStream, messages []*nats.Msg) (uint64, error) {
	return AppendAfter(ctx, js, messages, func() error { return nil })
}

// AppendAfter is like Append, but stores nothing until ready has returned nil. Meanwhile NATS prepares the batch.
func AppendAfter(
	ctx context.Context, js jetstream.JetStream, messages []*nats.Msg, ready func() error,
) (_ uint64, err error) {
	defer func() { servers.Doubt(js.Conn(), err) }()
	batch, _ := jetstreamext.NewBatchPublisher(js) // only an option can make it fail
	last := len(messages) - 1
	for _, m := range messages[:last] {
		if err := batch.AddMsg(m); err != nil {
			return 0, err
		}
	}
	if err := ready(); err != nil {
		return 0, err
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	if last == 0 {
		ack, err := js.PublishMsg(ctx, messages[0])
		if err != nil {
			return 0, err
		}
		return ack.Sequence, nil
	}
	ack, err := batch.CommitMsg(ctx, messages[last])
	if err != nil {
		return 0, err
	}
	return ack.Sequence, nil
}
