package journal

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/muster-fleet/muster/internal/wire/store"
	"github.com/muster-fleet/muster/internal/wire/task"
	"github.com/muster-fleet/muster/pkg/api"
)

// keepPurgedMark is how long MUSTER_MARKS remembers that a run was purged. Purged messages can come back: when a purge
// empties one of NATS's files, NATS does not record the deletions, and may keep the file for two more minutes. If NATS is
// killed in that time, it restores the messages. The entry in MUSTER_MARKS tells the next leader to purge them again.
const keepPurgedMark = 5 * time.Minute

// Purge leaves the cursors for later if busyMessages have been committed since its last call. To delete them, NATS would
// load every file that it has written meanwhile, just when a large run needs the memory.
const busyMessages = 100_000

// Garbage lists what Purge should delete.
type Garbage struct {
	Runs []string
	// Tasks and commands with a sequence below these values are deleted.
	Tasks, Commands uint64
	// History is the sequence up to which the entries of the history have been copied, and are deleted.
	History uint64
}

// Purge deletes the messages that garbage lists. It also deletes outdated cursors from the log, and outdated entries from
// MUSTER_MARKS. Then it reads how much space the log now uses.
func (j *Journal) Purge(ctx context.Context, garbage Garbage) error {
	marks, err := j.js.Stream(ctx, api.StreamMarks)
	if err != nil {
		return fmt.Errorf("open %s to purge it: %w", api.StreamMarks, err)
	}
	if err := j.purgeRuns(ctx, garbage.Runs); err != nil {
		return fmt.Errorf("delete finished runs from the log: %w", err)
	}
	errs := []error{j.PurgeHistory(ctx, garbage.History), purgeReplaced(ctx, marks)}
	if j.sincePurge < busyMessages {
		errs = append(errs, j.PurgeCursors(ctx))
	}
	j.sincePurge = 0
	for id, since := range j.purged {
		if time.Since(since) > keepPurgedMark {
			errs = append(errs, marks.Purge(ctx, jetstream.WithPurgeSubject(store.RunMarks+id)))
			delete(j.purged, id)
		}
	}
	// NATS takes a sequence of 0 or 1 to mean that everything is to be purged.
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
	errs = append(errs, err)
	if err := errors.Join(errs...); err != nil {
		return fmt.Errorf("delete old messages from the store: %w", err)
	}
	j.updateSpace(info)
	return nil
}

// purgeRuns deletes the runs' messages from the log. It first records the purge in MUSTER_MARKS, so that after a crash
// the missing messages do not look like damage.
func (j *Journal) purgeRuns(ctx context.Context, ids []string) error {
	var marks []*nats.Msg
	for _, id := range ids {
		marks = append(marks, markMessage(store.RunMarks+id, store.RunMark{Sequence: j.last, Purged: true}))
	}
	if err := j.appendMarks(ctx, marks); err != nil {
		return err
	}
	for _, id := range ids {
		if err := j.purgeRun(ctx, id, j.last); err != nil {
			return err
		}
	}
	return nil
}

// purgeRun deletes a run's messages up to a sequence. Any later messages belong to a new run with the same id.
func (j *Journal) purgeRun(ctx context.Context, id string, through uint64) error {
	j.purged[id] = time.Now()
	for _, subjects := range []string{task.Address{Run: id}.Filter(), api.RunSubjects(id)} {
		if err := j.stream.Purge(ctx, jetstream.WithPurgeSubject(subjects), jetstream.WithPurgeSequence(through+1)); err != nil {
			return err
		}
	}
	return nil
}

// finishPurges repeats the purge of each run that is recorded as purged, in case some of its messages remain. It removes
// those runs from marks.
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

// purgeReplaced deletes all but the last message on each subject of MUSTER_MARKS.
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

// PurgeCursors deletes old cursor messages; each commit leaves one in the log. It keeps the cursors from the last commit
// that MUSTER_MARKS records onwards. If no commit is recorded there, it keeps only the last cursor.
func (j *Journal) PurgeCursors(ctx context.Context) error {
	keep := jetstream.WithPurgeKeep(1)
	if j.marked > 0 {
		keep = jetstream.WithPurgeSequence(j.marked)
	}
	return j.stream.Purge(ctx, jetstream.WithPurgeSubject(store.CursorSubject), keep)
}
