package journal

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/muster-fleet/muster/internal/wire/store"
	"github.com/muster-fleet/muster/pkg/api"
)

// NATS writes down no deletion for the messages of a file that a purge has emptied, and may keep that file for two more
// minutes. A kill meanwhile brings the messages back. So a purged run keeps a mark, which says so, for longer than that.
const keepPurgedMark = 5 * time.Minute

// Garbage is what nothing needs any longer.
type Garbage struct {
	Runs []string
	// Tasks and Commands are the sequences below which those messages go.
	Tasks, Commands uint64
}

// Purge deletes garbage and all but the last cursor and marks, and measures the log again.
func (j *Journal) Purge(ctx context.Context, garbage Garbage) error {
	marks, err := j.js.Stream(ctx, api.StreamMarks)
	if err != nil {
		return fmt.Errorf("purge: %w", err)
	}
	if err := j.purgeRuns(ctx, garbage.Runs); err != nil {
		return fmt.Errorf("purge: %w", err)
	}
	errs := []error{j.PurgeCursors(ctx), purgeReplaced(ctx, marks)}
	for id, since := range j.purged {
		if time.Since(since) > keepPurgedMark {
			errs = append(errs, marks.Purge(ctx, jetstream.WithPurgeSubject(store.RunMarks+id)))
			delete(j.purged, id)
		}
	}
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
	info, err := j.stream.Info(ctx)
	if err = errors.Join(append(errs, err)...); err != nil {
		return fmt.Errorf("purge: %w", err)
	}
	j.measure(info)
	return nil
}

func (j *Journal) purgeRuns(ctx context.Context, ids []string) error {
	var marks []*nats.Msg
	for _, id := range ids {
		marks = append(marks, markMessage(store.RunMarks+id, store.RunMark{Sequence: j.last, Purged: true}))
	}
	err := j.appendMarks(ctx, marks)
	for i := 0; i < len(ids) && err == nil; i++ {
		err = j.purgeRun(ctx, ids[i], j.last)
	}
	return err
}

// purgeRun deletes a run's messages up to a sequence. Later ones belong to a new run with the same id.
func (j *Journal) purgeRun(ctx context.Context, id string, through uint64) error {
	j.purged[id] = time.Now()
	for _, subjects := range []string{runTasks(id), api.RunSubjects(id)} {
		if err := j.stream.Purge(ctx, jetstream.WithPurgeSubject(subjects), jetstream.WithPurgeSequence(through+1)); err != nil {
			return err
		}
	}
	return nil
}

// finishPurges deletes what is left of purged runs, and takes those runs out of the marks.
func (j *Journal) finishPurges(ctx context.Context, marks map[string]store.RunMark) error {
	for id, m := range marks {
		if !m.Purged {
			continue
		}
		if err := j.purgeRun(ctx, id, m.Sequence); err != nil {
			return fmt.Errorf("purge run %s: %w", id, err)
		}
		delete(marks, id)
	}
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

// PurgeCursors deletes the cursors before the log's mark or, if it has none, all but the last.
func (j *Journal) PurgeCursors(ctx context.Context) error {
	spare := jetstream.WithPurgeKeep(1)
	if j.marked > 0 {
		spare = jetstream.WithPurgeSequence(j.marked)
	}
	return j.stream.Purge(ctx, jetstream.WithPurgeSubject(store.CursorSubject), spare)
}
