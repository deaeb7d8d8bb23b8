package journal

import (
	"context"
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/muster-fleet/muster/internal/wire/store"
	"github.com/muster-fleet/muster/pkg/api"
)

// EventsBefore returns the sequence of the last event that was stored before a command. stored is the time of that
// command; the zero time means now.
func EventsBefore(ctx context.Context, js jetstream.JetStream, stored time.Time) (uint64, error) {
	if stored.IsZero() {
		return lastBefore(ctx, js, api.StreamEvents, stored)
	}
	// The two streams may be led by servers whose clocks differ. Ask both servers for the time. The difference is uncertain
	// by the duration of the two requests, so apply the smallest correction that both answers allow.
	asked := time.Now()
	commands, err := store.Info(ctx, js, api.StreamCommands, "")
	if err != nil {
		return 0, fmt.Errorf("ask NATS for the time: %w", err)
	}
	events, err := store.Info(ctx, js, api.StreamEvents, "")
	if err != nil {
		return 0, fmt.Errorf("ask NATS for the time: %w", err)
	}
	maxAhead := events.TimeStamp.Sub(commands.TimeStamp)
	ahead := min(maxAhead, max(maxAhead-time.Since(asked), 0))
	stored = stored.Add(ahead)
	return lastBefore(ctx, js, api.StreamEvents, stored)
}

// lastBefore returns the sequence of the last message that a stream stored before a time. The zero time means now.
func lastBefore(ctx context.Context, js jetstream.JetStream, name string, before time.Time) (uint64, error) {
	info, err := store.Info(ctx, js, name, "")
	if err != nil {
		return 0, fmt.Errorf("find the end of %s: %w", name, err)
	}
	last := info.State.LastSeq
	if before.IsZero() {
		return last, nil
	}
	err = store.Read(ctx, js, store.Query{Stream: name, From: before}, func(m store.Message) error {
		last = m.Sequence - 1
		return store.ErrEnough
	})
	return last, err
}
