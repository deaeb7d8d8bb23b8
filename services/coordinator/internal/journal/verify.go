package journal

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/nats-io/nats.go"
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
	var cleared []*nats.Msg
	for _, damage := range j.damage {
		cleared = append(cleared, markMessage(store.DamageMark+"."+damage.Stream, store.Damage{}))
	}
	if err := j.appendMarks(ctx, cleared); err != nil {
		return err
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
	var torn bool
	if cursor.Sequence < marked.Sequence {
		j.found(store.ShortLog(cursor.Sequence, marked.Sequence))
		cursor.Data = marked.Cursor // so that no command is carried out again
	} else {
		torn, err = j.isTorn(ctx, cursor.Sequence)
	}
	if err == nil {
		err = json.Unmarshal(cursor.Data, &j.Cursor)
		j.Cursor.Torn = j.Cursor.Torn || torn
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
		if damage.Cause != "" {
			j.found(damage)
		}
	}
	return nil
}

// isTorn checks what was committed after the log's mark: that no message is missing, and that the last commit has its end.
// If the leader before is still writing that commit, the next commit of this journal fails.
func (j *Journal) isTorn(ctx context.Context, lastCursor uint64) (bool, error) {
	first := j.marked + 1
	if j.marked == 0 { // without a mark, a missing message may have been purged
		first = max(j.last, 1)
	}
	for sequence := first; sequence <= j.last; sequence++ {
		m, err := j.stream.GetMsg(ctx, sequence)
		switch {
		case errors.Is(err, jetstream.ErrMsgNotFound):
			return j.marked > 0, j.checkMarkUnchanged(ctx)
		case err != nil:
			return false, err
		case sequence == j.last && lastCursor < j.last:
			return m.Header.Get("Nats-Batch-Id") != "" && m.Header.Get("Nats-Batch-Commit") == "", nil
		}
	}
	return false, nil
}

// checkMarkUnchanged fails if the leader before has gone on meanwhile, and so may have purged what it has marked.
func (j *Journal) checkMarkUnchanged(ctx context.Context) error {
	var marked store.Position
	_, err := store.ReadLast(ctx, j.js, api.StreamMarks, store.LogMark, &marked)
	if err == nil && marked.Sequence != j.marked {
		return errors.New("another coordinator is still writing")
	}
	return err
}

// checkRead finds a stream that ends before the cursor. It may have lost messages that were not read yet, such as a
// cancel. The cursor moves back, to the last message from before the commit.
func (j *Journal) checkRead(ctx context.Context, name string, read *uint64, committed time.Time) error {
	last, err := lastBefore(ctx, j.js, name, time.Time{})
	if err != nil || last >= *read {
		return err
	}
	j.found(store.Damage{Stream: name, Cause: fmt.Sprintf("%s ends at message %d, but %d were read", name, last, *read)})
	*read, err = lastBefore(ctx, j.js, name, committed)
	return err
}
