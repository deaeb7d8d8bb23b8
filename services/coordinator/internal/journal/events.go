package journal

import (
	"context"
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/muster-fleet/muster/internal/wire/store"
	"github.com/muster-fleet/muster/pkg/api"
)

// EventsBefore returns the sequence of the last event that was stored before a command. The argument stored is the time
// at which NATS stored the command; the zero time means now.
func EventsBefore(ctx context.Context, js jetstream.JetStream, stored time.Time) (uint64, error) {
	if stored.IsZero() {
		return lastBefore(ctx, js, api.StreamEvents, stored)
	}
	// Commands and events are in different streams, whose leaders may be servers with different clocks. So ask both servers
	// for the time, and convert stored to the clock of the events' server. The measured difference also includes the time
	// between the two requests, so use the smallest correction that fits both answers.
	asked := time.Now()
	commands, err := store.Info(ctx, js, api.StreamCommands, "")
	if err != nil {
		return 0, fmt.Errorf("read the NATS server's clock: %w", err)
	}
	events, err := store.Info(ctx, js, api.StreamEvents, "")
	if err != nil {
		return 0, fmt.Errorf("read the NATS server's clock: %w", err)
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
