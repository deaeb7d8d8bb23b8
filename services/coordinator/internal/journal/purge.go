package journal

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/muster-fleet/muster/internal/blob"
	"github.com/muster-fleet/muster/internal/store"
	"github.com/muster-fleet/muster/pkg/api"
)

// Garbage is what nothing needs any longer.
type Garbage struct {
	Runs []string
	// Tasks and Commands are the sequences below which those messages go.
	Tasks, Commands uint64
	// Blobs is the time before which a blob that has not been stored again goes.
	Blobs time.Time
	// File tells whether an uploaded file goes.
	File func(name string, stored time.Time) bool
}

// Purge deletes garbage and all but the last cursor and marks, and measures the log again.
func (j *Journal) Purge(ctx context.Context, garbage Garbage) error {
	marks, err := j.js.Stream(ctx, api.StreamMarks)
	if err != nil {
		return fmt.Errorf("purge: %w", err)
	}
	errs := []error{j.PurgeCursors(ctx)}
	for _, id := range garbage.Runs {
		// The mark goes first, since a mark without its records means that they were lost.
		if err := marks.Purge(ctx, jetstream.WithPurgeSubject(markPrefix+id)); err != nil {
			return fmt.Errorf("purge: %w", err)
		}
		errs = append(errs, j.stream.Purge(ctx, jetstream.WithPurgeSubject(api.RunSubjects(id))))
	}
	errs = append(errs, purgeReplaced(ctx, marks))
	// To the server, a sequence of 0 or 1 means everything.
	if garbage.Tasks > 1 {
		tasks := jetstream.WithPurgeSubject("muster.task.>")
		errs = append(errs, j.stream.Purge(ctx, tasks, jetstream.WithPurgeSequence(garbage.Tasks)))
	}
	if garbage.Commands > 1 {
		commands, err := j.js.Stream(ctx, api.StreamCommands)
		if err == nil {
			err = commands.Purge(ctx, jetstream.WithPurgeSequence(garbage.Commands))
		}
		errs = append(errs, err)
	}
	errs = append(errs, j.purgeObjects(ctx, garbage))
	info, err := j.stream.Info(ctx)
	if err = errors.Join(append(errs, err)...); err != nil {
		return fmt.Errorf("purge: %w", err)
	}
	j.measure(info)
	return nil
}

// purgeReplaced deletes all but the last mark on each subject.
func purgeReplaced(ctx context.Context, marks jetstream.Stream) error {
	info, err := marks.Info(ctx, jetstream.WithSubjectFilter(store.Marks))
	if err != nil {
		return err
	}
	for subject, count := range info.State.Subjects {
		if count > 1 && err == nil {
			err = marks.Purge(ctx, jetstream.WithPurgeSubject(subject), jetstream.WithPurgeKeep(1))
		}
	}
	return err
}

// PurgeCursors deletes all but the last cursor.
func (j *Journal) PurgeCursors(ctx context.Context) error {
	return j.stream.Purge(ctx, jetstream.WithPurgeSubject(store.CursorSubject), jetstream.WithPurgeKeep(1))
}

func (j *Journal) purgeObjects(ctx context.Context, garbage Garbage) error {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	return errors.Join(
		blob.Large.Sweep(ctx, j.js, func(_ string, stored time.Time) bool { return stored.Before(garbage.Blobs) }),
		blob.Files.Sweep(ctx, j.js, garbage.File))
}
