// Package store declares the streams and buckets that muster keeps in JetStream, and reads and writes them in bulk.
package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/muster-fleet/muster/internal/wire/lease"
	"github.com/muster-fleet/muster/pkg/api"
)

// Defaults of Layout.
const (
	defaultLogSize = 2 << 30
	// defaultLease outlasts the election of a JetStream leader, which takes up to 8 s.
	defaultLease = 15 * time.Second
)

// The public subjects of the streams.
const (
	Events = "muster.event.>"
	Runs   = "muster.run.>"
)

// Echo returns the subject on which a stream repeats what it has stored. Users subscribe to echoes, under the
// original names: a subscription to the original would also hear refused writes, and would let its owner have a
// consumer deliver into the stream.
func Echo(subject string) string { return "stored." + subject }

func echoed(subject string) *jetstream.RePublish {
	return &jetstream.RePublish{Source: subject, Destination: Echo(subject)}
}

// Layout sizes the store. Zero values take the defaults.
type Layout struct {
	// LogSize bounds the run log. Events, commands, blobs and files together reserve half as much again, so that
	// none of them can take the room that another needs.
	LogSize int64
	// Replicas defaults to 3 on a cluster, and otherwise to 1.
	Replicas int
	Lease    time.Duration
	// Memory keeps everything off the disk, for rehearsals.
	Memory bool
}

// Ensure creates what is missing, and brings the rest in line with the layout.
func Ensure(ctx context.Context, js jetstream.JetStream, layout Layout) (err error) {
	size, replicas, storage := cmp.Or(layout.LogSize, defaultLogSize), layout.Replicas, jetstream.FileStorage
	if replicas == 0 && js.Conn().ConnectedClusterName() != "" {
		replicas = 3
	}
	if layout.Memory {
		storage = jetstream.MemoryStorage
	}
	for _, cfg := range []jetstream.StreamConfig{{
		// An age limit would eat the start of a live run, so the coordinator purges finished runs itself.
		Name: api.StreamLog, Subjects: []string{Runs, "muster.task.>", "muster.log.>"}, RePublish: echoed(Runs),
		MaxBytes: size, Discard: jetstream.DiscardNew, AllowAtomicPublish: true,
	}, {
		Name: api.StreamEvents, Subjects: []string{Events}, RePublish: echoed(Events),
		MaxBytes: size / 4, MaxAge: 7 * 24 * time.Hour, AllowAtomicPublish: true,
	}, {
		Name: api.StreamCommands, Subjects: []string{"muster.cmd.>"},
		MaxBytes: size / 16, Discard: jetstream.DiscardNew,
	}, {
		// The coordinator purges all but the last mark on each subject. NATS does not write down what a limit has removed,
		// so with a limit for each subject, a kill would bring back the earlier marks of a subject that was purged.
		Name: api.StreamMarks, Subjects: []string{Marks}, AllowAtomicPublish: true,
	}} {
		cfg.Replicas, cfg.Storage = replicas, storage
		if cfg.Discard == jetstream.DiscardNew {
			if cfg.MaxBytes, err = safeLimit(ctx, js, cfg.Name, cfg.MaxBytes); err != nil {
				return err
			}
		}
		if err := ensure(ctx, js.CreateStream, js.CreateOrUpdateStream, cfg); err != nil {
			return fmt.Errorf("set up %s, which reserves %d MiB: %w", cfg.Name, cfg.MaxBytes>>20, err)
		}
	}
	for _, cfg := range []jetstream.ObjectStoreConfig{
		{Bucket: api.BucketBlobs, MaxBytes: size / 8}, {Bucket: api.BucketFiles, MaxBytes: size / 16},
	} {
		cfg.Replicas, cfg.Storage = replicas, storage
		if cfg.MaxBytes, err = safeLimit(ctx, js, "OBJ_"+cfg.Bucket, cfg.MaxBytes); err != nil {
			return err
		}
		if err := ensure(ctx, js.CreateObjectStore, js.CreateOrUpdateObjectStore, cfg); err != nil {
			return fmt.Errorf("set up %s: %w", cfg.Bucket, err)
		}
	}
	// Last, because the other services take it as the sign that the rest is there.
	if err := ensure(ctx, js.CreateKeyValue, js.CreateOrUpdateKeyValue, jetstream.KeyValueConfig{
		Bucket: lease.Bucket, TTL: cmp.Or(layout.Lease, defaultLease), MaxBytes: 1 << 20, Replicas: replicas, Storage: storage,
	}); err != nil {
		return fmt.Errorf("set up %s: %w", lease.Bucket, err)
	}
	return nil
}

// safeLimit returns the size to give a stream. It lowers a limit only while the stream fills less than half of the new
// one, because NATS deletes the oldest messages to meet a limit, and the runs under way have counted on the old one.
func safeLimit(ctx context.Context, js jetstream.JetStream, name string, wanted int64) (int64, error) {
	stream, err := js.Stream(ctx, name)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		return wanted, nil
	}
	if err != nil {
		return 0, fmt.Errorf("open %s: %w", name, err)
	}
	if info := stream.CachedInfo(); int64(info.State.Bytes) > wanted/2 {
		return max(wanted, info.Config.MaxBytes), nil
	}
	return wanted, nil
}

// ensure tries create first, which leaves alone what is as wanted already. An update is always written and synced.
func ensure[C, T any](ctx context.Context, create, update func(context.Context, C) (T, error), cfg C) error {
	_, err := create(ctx, cfg)
	if err != nil {
		_, err = update(ctx, cfg)
	}
	return err
}
