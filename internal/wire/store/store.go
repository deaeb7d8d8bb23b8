// Package store declares the streams and buckets that muster keeps in JetStream, and reads and writes them in bulk.
//
// The constants in package api say what each stream and bucket holds. Entries are deleted at these times:
//
//   - MUSTER_LOG, MUSTER_TEXT: when the coordinator purges the run. Text also goes when its stream is full.
//   - MUSTER_MARKS: when a later mark replaces them. A purged run's mark stays for five minutes.
//   - MUSTER_EVENTS: after a week, or when the stream is full.
//   - MUSTER_HISTORY: after Layout.History, or when the stream is nearly full.
//   - MUSTER_NOTIFY: once they are delivered, or after a week.
//   - MUSTER_COMMANDS: once they have been carried out.
//   - MUSTER_BLOBS: once every run that could refer to the blob has been purged.
//   - MUSTER_FILES: when the run and its retries are purged. The bucket also has the key that encrypts the files' hashes
//     in the log.
//   - MUSTER_UPLOADS: after an hour. The coordinator copies what a run needs as the run starts.
//   - MUSTER_LEASES: when the holder stops renewing its lease.
package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/muster-fleet/muster/internal/wire/lease"
	"github.com/muster-fleet/muster/internal/wire/sender"
	"github.com/muster-fleet/muster/pkg/api"
)

// Defaults of Layout.
const (
	defaultLogSize = 2 << 30
	// defaultLease is longer than the election of a JetStream leader, which takes up to 8 s.
	defaultLease = 15 * time.Second
)

// The public subjects of the streams.
const (
	Events   = "muster.event.>"
	Runs     = "muster.run.>"
	Commands = "muster.cmd.>"
)

// Echo returns the subject on which a stream republishes each message that it has stored.
//
// When a user subscribes to an original subject, muster's NATS configuration gives the user these republished messages
// instead. Direct access to the original subject would have two problems. The user would also receive writes that the
// stream refused. And the user could write to the stream, by making a consumer deliver messages to that subject.
func Echo(subject string) string { return "stored." + subject }

func echoed(subject string) *jetstream.RePublish {
	return &jetstream.RePublish{Source: subject, Destination: Echo(subject)}
}

// Layout sizes the store. Zero values take the defaults.
type Layout struct {
	// LogSize limits the log, in bytes. Events, commands, blobs, files, uploads, output text and the history each have
	// their own limit, so that none can use up another's space. Those limits add up to 7/8 of LogSize.
	LogSize int64
	// Replicas defaults to 3 on a cluster, and otherwise to 1.
	Replicas int
	// Lease is the TTL of the leases.
	Lease time.Duration
	// History is how long the history keeps an entry. Zero keeps the stream's limit, which is a year for a new stream.
	History time.Duration
	// Memory keeps all streams in memory instead of on disk. Rehearsals (simulated runs) use it.
	Memory bool
	// Concurrent sets the streams up all at once, so that they share the waits for the disk. Use it only for a server
	// without storage limits. On any other server, the order decides which streams get room.
	Concurrent bool
}

// Ensure creates muster's streams and buckets, or updates their settings to match the layout.
func Ensure(ctx context.Context, js jetstream.JetStream, layout Layout) error {
	size, replicas, storage := cmp.Or(layout.LogSize, defaultLogSize), layout.Replicas, jetstream.FileStorage
	if replicas == 0 && js.Conn().ConnectedClusterName() != "" {
		replicas = 3
	}
	if layout.Memory {
		storage = jetstream.MemoryStorage
	}
	var steps []func() error // the most important first, since a server may lack the room for all
	for _, cfg := range []jetstream.StreamConfig{{
		// An age limit would delete the start of an unfinished run, so the coordinator purges finished runs itself.
		Name: api.StreamLog, Subjects: []string{Runs, "muster.task.>", "muster.log.>"}, RePublish: echoed(Runs),
		MaxBytes: size, Discard: jetstream.DiscardNew, AllowAtomicPublish: true,
	}, {
		Name: api.StreamEvents, Subjects: []string{Events}, RePublish: echoed(Events),
		MaxBytes: size / 4, MaxAge: 7 * 24 * time.Hour, AllowAtomicPublish: true,
	}, {
		Name: api.StreamCommands, Subjects: []string{Commands, sender.Anyone.Stamp(Commands)},
		MaxBytes: size / 16, Discard: jetstream.DiscardNew,
	}, {
		// The notifier limits its own queues. A limit here would let one dead webhook take the room of the others.
		Name: api.StreamNotify, Subjects: []string{Notify}, MaxMsgsPerSubject: 1, AllowAtomicPublish: true,
	}, {
		// Only the last message on each subject is needed, and the coordinator purges the older ones. MaxMsgsPerSubject cannot
		// do that job, because NATS does not persist the removals that a limit makes. After a crash, the old messages of a
		// purged subject would come back.
		Name: api.StreamMarks, Subjects: []string{Marks}, AllowAtomicPublish: true,
	}} {
		cfg.Replicas, cfg.Storage = replicas, storage
		steps = append(steps, func() error { return ensureStream(ctx, js, cfg) })
	}
	for _, cfg := range []jetstream.ObjectStoreConfig{
		{Bucket: api.BucketBlobs, MaxBytes: size / 8}, {Bucket: api.BucketFiles, MaxBytes: size / 16},
	} {
		cfg.Replicas, cfg.Storage = replicas, storage
		steps = append(steps, func() error { return ensureObjects(ctx, js, cfg) })
	}
	// Output text is not needed to carry out a run. So a server that refuses this stream, as for lack of room, is still used.
	text := jetstream.StreamConfig{
		Name: api.StreamText, Subjects: []string{"muster.text.>"}, MaxBytes: size / 4, MaxMsgsPerSubject: 1,
		Replicas: replicas, Storage: storage,
	}
	history := jetstream.StreamConfig{MaxBytes: size / 16, MaxAge: layout.History, Replicas: replicas, Storage: storage}
	uploads := jetstream.ObjectStoreConfig{
		Bucket: api.BucketUploads, MaxBytes: size / 16, Replicas: replicas, Storage: storage,
	}
	steps = append(steps,
		func() error {
			return unlessRefused(text.Name, ensure(ctx, js.CreateStream, js.CreateOrUpdateStream, text))
		},
		func() error { return ensureHistory(ctx, js, history) },
		func() error { return ensureUploads(ctx, js, uploads) },
	)
	if err := runSteps(steps, layout.Concurrent); err != nil {
		return err
	}
	// Create the leases last. The other services take that bucket as the sign that the store is ready.
	if err := ensure(ctx, js.CreateKeyValue, js.CreateOrUpdateKeyValue, jetstream.KeyValueConfig{
		Bucket: lease.Bucket, TTL: cmp.Or(layout.Lease, defaultLease), MaxBytes: 1 << 20, Replicas: replicas, Storage: storage,
	}); err != nil {
		return fmt.Errorf("set up %s: %w", lease.Bucket, err)
	}
	return nil
}

// runSteps runs the steps, either in order or all at once, and returns the first error.
func runSteps(steps []func() error, concurrent bool) error {
	var running errgroup.Group
	for _, step := range steps {
		if concurrent {
			running.Go(step)
		} else if err := step(); err != nil {
			return err
		}
	}
	return running.Wait()
}

func ensureStream(ctx context.Context, js jetstream.JetStream, cfg jetstream.StreamConfig) (err error) {
	if cfg.Discard == jetstream.DiscardNew {
		if cfg.MaxBytes, err = safeLimit(ctx, js, cfg.Name, cfg.MaxBytes); err != nil {
			return err
		}
	}
	if err := ensure(ctx, js.CreateStream, js.CreateOrUpdateStream, cfg); err != nil {
		return fmt.Errorf("set up %s, which reserves %d MiB: %w", cfg.Name, cfg.MaxBytes>>20, err)
	}
	return nil
}

func ensureObjects(ctx context.Context, js jetstream.JetStream, cfg jetstream.ObjectStoreConfig) (err error) {
	if cfg.MaxBytes, err = safeLimit(ctx, js, "OBJ_"+cfg.Bucket, cfg.MaxBytes); err != nil {
		return err
	}
	if err := ensure(ctx, js.CreateObjectStore, js.CreateOrUpdateObjectStore, cfg); err != nil {
		return fmt.Errorf("set up %s: %w", cfg.Bucket, err)
	}
	return nil
}

// ensureUploads creates or updates the bucket for the uploads of ci users. A server that refuses it is still used.
func ensureUploads(ctx context.Context, js jetstream.JetStream, cfg jetstream.ObjectStoreConfig) error {
	err := ensure(ctx, js.CreateObjectStore, js.CreateOrUpdateObjectStore, cfg)
	if isRefused(err) {
		cfg.MaxBytes = -1 // as in ensureHistory
		_, err = js.CreateObjectStore(ctx, cfg)
	}
	return unlessRefused(cfg.Bucket, err)
}

// isRefused tells the server's refusal of a stream from a failure to reach the server.
func isRefused(err error) bool {
	_, refused := errors.AsType[*jetstream.APIError](err)
	return refused
}

// unlessRefused returns the error from setting up a stream that runs can do without, or nil if the server has refused it.
func unlessRefused(name string, err error) error {
	if err == nil || isRefused(err) {
		return nil
	}
	return fmt.Errorf("set up %s: %w", name, err)
}

// safeLimit returns the size limit to give a stream. It lowers the limit only if the stream would be at most half full
// afterwards. There are two reasons. NATS would delete the oldest messages to meet a limit that is too low. And
// unfinished runs still need the space that they reserved under the old limit.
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

// ensure creates a stream or a bucket, and updates it only if that fails. create succeeds without writing if the
// settings already match, whereas update always writes and syncs the disk.
func ensure[C, T any](ctx context.Context, create, update func(context.Context, C) (T, error), cfg C) error {
	_, err := create(ctx, cfg)
	if err != nil {
		_, err = update(ctx, cfg)
	}
	return err
}
