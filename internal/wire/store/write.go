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
func Append(ctx context.Context, js jetstream.JetStream, messages []*nats.Msg) (_ uint64, err error) {
	defer func() { servers.Doubt(js.Conn(), err) }()
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	if len(messages) == 1 {
		ack, err := js.PublishMsg(ctx, messages[0])
		if err != nil {
			return 0, err
		}
		return ack.Sequence, nil
	}
	ack, err := jetstreamext.PublishMsgBatch(ctx, js, messages)
	if err != nil {
		return 0, err
	}
	return ack.Sequence, nil
}
