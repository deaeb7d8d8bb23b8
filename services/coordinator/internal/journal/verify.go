package journal

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/muster-fleet/muster/internal/store"
	"github.com/muster-fleet/muster/pkg/api"
)

// Damage returns the losses that have been reported earlier, and those that Open and Survey have found.
func (j *Journal) Damage() []store.Damage { return j.damage }

// found notes damage. The first cause in a stream is the one that is told.
func (j *Journal) found(damage store.Damage) {
	if i := slices.IndexFunc(j.damage, func(d store.Damage) bool { return d.Stream == damage.Stream }); i >= 0 {
		j.damage[i].AnyRun = j.damage[i].AnyRun || damage.AnyRun
	} else {
		j.damage = append(j.damage, damage)
	}
}

// ClearDamage lets the services use the store again. Call it once the affected runs have been set aside.
func (j *Journal) ClearDamage(ctx context.Context) error {
	marks, err := j.js.Stream(ctx, api.StreamMarks)
	if err == nil {
		err = marks.Purge(ctx, jetstream.WithPurgeSubject(store.DamageMark+".*"))
	}
	if err != nil {
		return fmt.Errorf("clear the report of damage: %w", err)
	}
	j.damage = nil
	return nil
}

// findEnd reads the last commit, and compares it with the log's mark and with the streams that the cursor points into.
// The mark is read first, because the leader before may still be adding to the log.
func (j *Journal) findEnd(ctx context.Context) (err error) {
	if err := j.readReports(ctx); err != nil {
		return err
	}
	var marked store.Position
	if _, err := store.ReadLast(ctx, j.js, api.StreamMarks, store.LogMark, &marked); err != nil {
		return err
	}
	if j.stream, err = j.js.Stream(ctx, api.StreamLog); err != nil {
		return fmt.Errorf("open the log: %w", err)
	}
	j.last, j.marked = j.stream.CachedInfo().State.LastSeq, marked.Sequence
	j.measure(j.stream.CachedInfo())
	cursor, err := j.stream.GetLastMsgForSubject(ctx, store.CursorSubject)
	if errors.Is(err, jetstream.ErrMsgNotFound) {
		cursor, err = &jetstream.RawStreamMsg{Data: []byte("{}")}, nil
	} else if err != nil {
		return fmt.Errorf("read the log's cursor: %w", err)
	}
	if cursor.Sequence < marked.Sequence {
		j.found(store.ShortLog(cursor.Sequence, marked.Sequence))
		cursor.Data = marked.Cursor // so that no command is carried out again
	} else if cursor.Sequence < j.last {
		j.endsInsideCommit, err = j.isInsideCommit(ctx, j.last)
	}
	if err == nil {
		err = json.Unmarshal(cursor.Data, &j.Cursor)
	}
	if err != nil {
		return fmt.Errorf("read the log's last commit: %w", err)
	}
	return errors.Join(
		j.checkRead(ctx, api.StreamEvents, &j.Cursor.Events, cursor.Time),
		j.checkRead(ctx, api.StreamCommands, &j.Cursor.Commands, cursor.Time))
}

func (j *Journal) readReports(ctx context.Context) error {
	marks, err := j.js.Stream(ctx, api.StreamMarks)
	if err != nil {
		return fmt.Errorf("open %s: %w", api.StreamMarks, err)
	}
	info, err := marks.Info(ctx, jetstream.WithSubjectFilter(store.DamageMark+".*"))
	if err != nil {
		return fmt.Errorf("look for reports of damage: %w", err)
	}
	for _, subject := range slices.Sorted(maps.Keys(info.State.Subjects)) {
		var damage store.Damage
		if _, err := store.ReadLast(ctx, j.js, api.StreamMarks, subject, &damage); err != nil {
			return err
		}
		j.found(damage)
	}
	return nil
}

func (j *Journal) isInsideCommit(ctx context.Context, sequence uint64) (bool, error) {
	m, err := j.stream.GetMsg(ctx, sequence)
	if errors.Is(err, jetstream.ErrMsgNotFound) {
		return false, nil
	}
	return err == nil && m.Header.Get("Nats-Batch-Id") != "" && m.Header.Get("Nats-Batch-Commit") == "", err
}

// checkRead finds a stream that ends before the cursor. It may have lost messages that were not read yet, such as a
// cancel. The cursor moves back, to the last message from before the commit.
func (j *Journal) checkRead(ctx context.Context, name string, read *uint64, committed time.Time) error {
	last, err := LastBefore(ctx, j.js, name, time.Time{})
	if err != nil || last >= *read {
		return err
	}
	j.found(store.Damage{Stream: name, Cause: fmt.Sprintf("%s ends at message %d, but %d were read", name, last, *read)})
	*read, err = LastBefore(ctx, j.js, name, committed)
	return err
}

// LastBefore returns the sequence of the last message that a stream stored before a time or, given none, before now.
func LastBefore(ctx context.Context, js jetstream.JetStream, name string, before time.Time) (uint64, error) {
	stream, err := js.Stream(ctx, name)
	if err != nil {
		return 0, fmt.Errorf("find the end of %s: %w", name, err)
	}
	last := stream.CachedInfo().State.LastSeq
	if before.IsZero() {
		return last, nil
	}
	err = store.Read(ctx, js, store.Query{Stream: name, From: before}, func(m store.Message) error {
		last = m.Sequence - 1
		return store.ErrEnough
	})
	return last, err
}
