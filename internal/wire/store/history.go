package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/muster-fleet/muster/pkg/api"
)

const (
	// History matches the subjects of the history stream.
	History = "muster.history.>"
	// HistoryOutbox is the subject in the log on which an entry waits until it has been copied to the history stream.
	HistoryOutbox = "muster.log.history"
)

const (
	defaultHistoryAge = 365 * 24 * time.Hour
	// All of a user's refusals share one subject, on which the stream keeps only the last messages: one for each
	// historyBytesPerRefusal of the stream's size, and at most maxRefusals. So a flood of refusals displaces only itself.
	maxRefusals            = 1000
	historyBytesPerRefusal = 32 << 10
)

// ensureHistory creates or updates the history stream. cfg gives its size, age limit, replicas and storage. Runs do not
// need the stream, so a server that refuses it is still used. The entries then wait in the log.
func ensureHistory(ctx context.Context, js jetstream.JetStream, cfg jetstream.StreamConfig) error {
	existing := jetstream.StreamConfig{MaxAge: defaultHistoryAge, MaxBytes: -1}
	stream, err := js.Stream(ctx, api.StreamHistory)
	if err == nil {
		existing = stream.CachedInfo().Config
		cfg.MaxBytes = max(cfg.MaxBytes, existing.MaxBytes)
	} else if !errors.Is(err, jetstream.ErrStreamNotFound) {
		return unlessRefused(err)
	}
	// A command that only reads a store may lack the settings of `muster up`. Its defaults must not delete any history.
	cfg.MaxAge = cmp.Or(cfg.MaxAge, existing.MaxAge)
	cfg.Name, cfg.Subjects = api.StreamHistory, []string{History}
	cfg.MaxMsgsPerSubject = min(max(cfg.MaxBytes/historyBytesPerRefusal, 1), maxRefusals)
	err = ensure(ctx, js.CreateStream, js.CreateOrUpdateStream, cfg)
	if err != nil && unlessRefused(err) == nil {
		cfg.MaxBytes = existing.MaxBytes // a server that has no room left to reserve still accepts a stream without a size
		err = ensure(ctx, js.CreateStream, js.CreateOrUpdateStream, cfg)
	}
	return unlessRefused(err)
}

// unlessRefused returns nil if err is the server's refusal of the history stream, and not a failure to reach the server.
func unlessRefused(err error) error {
	if _, refused := errors.AsType[*jetstream.APIError](err); err == nil || refused {
		return nil
	}
	return fmt.Errorf("set up %s: %w", api.StreamHistory, err)
}
