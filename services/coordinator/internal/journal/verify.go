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

	"github.com/muster-fleet/muster/internal/wire/store"
	"github.com/muster-fleet/muster/pkg/api"
)

// Damage returns the data losses that Open and Survey have found. It includes losses that were reported earlier and have
// not been repaired.
func (j *Journal) Damage() []store.Damage { return j.damage }

// Reported tells whether any of the damage had been reported before this journal was opened.
func (j *Journal) Reported() bool { return j.reported }

var tornCommit = store.Damage{
	Stream: api.StreamLog, Cause: api.StreamLog + " has lost a part of its last commits", AnyRun: true,
}

// addDamage records damage. For each stream, only the first cause is kept.
func (j *Journal) addDamage(damage store.Damage) {
	if i := slices.IndexFunc(j.damage, func(d store.Damage) bool { return d.Stream == damage.Stream }); i >= 0 {
		j.damage[i].AnyRun = j.damage[i].AnyRun || damage.AnyRun
	} else {
		j.damage = append(j.damage, damage)
	}
}

// ClearDamage lets the services use the store again. Call it once each affected run has been ended ("set aside").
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

// findEnd reads the log's last commit, and checks for lost messages. The log must reach the sequence that MUSTER_MARKS
// records. The event and command streams must reach the positions in the commit's cursor.
//
// MUSTER_MARKS is read before the log, because the previous leader may still be committing. In the other order, a commit
// between the two reads would make the log look too short.
func (j *Journal) findEnd(ctx context.Context) (err error) {
	if err := j.readReports(ctx); err != nil {
		return err
	}
	var marked store.Position
	if _, err := store.ReadLast(ctx, j.js, api.StreamMarks, store.LogMark, &marked); err != nil {
		return err
	}
	j.stream, err = j.js.Stream(ctx, api.StreamLog)
	if err != nil {
		return fmt.Errorf("open the log: %w", err)
	}
	info, err := store.Info(ctx, j.js, api.StreamLog, "")
	if err != nil {
		return err
	}
	j.last, j.marked = info.State.LastSeq, marked.Sequence
	j.updateSpace(info)
	cursor, torn, err := j.readLastCursor(ctx)
	switch {
	case err != nil:
	case cursor.Sequence < marked.Sequence:
		j.addDamage(store.ShortLog(cursor.Sequence, marked.Sequence))
		err = json.Unmarshal(marked.Cursor, &j.Cursor) // this copy is newer than the log's, so no command runs twice
	default:
		err = json.Unmarshal(cursor.Data, &j.Cursor)
		if err == nil {
			j.Cursor.Torn = j.Cursor.Torn || torn
			j.cursorStoredAt = cursor.Time
			err = j.checkUnmarked(ctx)
		}
	}
	if err != nil {
		return fmt.Errorf("read the log's last commit: %w", err)
	}
	return errors.Join(
		j.checkCursor(ctx, api.StreamEvents, &j.Cursor.Events, cursor.Time),
		j.checkCursor(ctx, api.StreamCommands, &j.Cursor.Commands, cursor.Time))
}

// readReports loads the damage that was reported earlier and is not repaired.
func (j *Journal) readReports(ctx context.Context) error {
	info, err := store.Info(ctx, j.js, api.StreamMarks, store.DamageMark+".*")
	if err != nil {
		return fmt.Errorf("look for reports of damage: %w", err)
	}
	for _, subject := range slices.Sorted(maps.Keys(info.State.Subjects)) {
		var damage store.Damage
		if _, err := store.ReadLast(ctx, j.js, api.StreamMarks, subject, &damage); err != nil {
			return err
		}
		if damage.Cause != "" {
			j.addDamage(damage)
			j.reported = true
		}
	}
	return nil
}

// readLastCursor returns the last cursor. torn is true if an incomplete commit follows that cursor. If the previous
// leader is in fact still writing that commit, this journal's next commit fails.
func (j *Journal) readLastCursor(ctx context.Context) (_ *jetstream.RawStreamMsg, torn bool, _ error) {
	if j.last > 0 {
		last, err := j.stream.GetMsg(ctx, j.last)
		switch {
		case errors.Is(err, jetstream.ErrMsgNotFound):
		case err != nil || last.Subject == store.CursorSubject:
			return last, false, err
		default:
			torn = last.Header.Get("Nats-Batch-Id") != "" && last.Header.Get("Nats-Batch-Commit") == ""
		}
	}
	cursor, err := j.stream.GetLastMsgForSubject(ctx, store.CursorSubject)
	if errors.Is(err, jetstream.ErrMsgNotFound) {
		return &jetstream.RawStreamMsg{Data: []byte("{}")}, torn, nil
	}
	return cursor, torn && err == nil && cursor.Sequence < j.last, err
}

// checkUnmarked checks that the log holds every message after j.marked, the last sequence that MUSTER_MARKS records.
// Those messages are never purged, so a gap is damage.
func (j *Journal) checkUnmarked(ctx context.Context) error {
	for sequence := j.marked + 1; j.marked > 0 && sequence <= j.last; sequence++ {
		_, err := j.stream.GetMsg(ctx, sequence)
		if errors.Is(err, jetstream.ErrMsgNotFound) {
			j.addDamage(tornCommit)
			return j.checkMarkUnchanged(ctx)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// checkMarkUnchanged returns an error if the previous leader has recorded a newer commit in MUSTER_MARKS since findEnd
// read it. That leader may then have purged messages too, so a gap in the log does not prove damage.
func (j *Journal) checkMarkUnchanged(ctx context.Context) error {
	var marked store.Position
	_, err := store.ReadLast(ctx, j.js, api.StreamMarks, store.LogMark, &marked)
	if err == nil && marked.Sequence != j.marked {
		return errors.New("another coordinator is still writing")
	}
	return err
}

// checkCursor records damage if a stream ends before *read, the sequence up to which the coordinator has already read it.
// Such a stream may also have lost unread messages, such as a cancel command. checkCursor then moves *read back to the
// last message that was stored before the time committed.
func (j *Journal) checkCursor(ctx context.Context, name string, read *uint64, committed time.Time) error {
	last, err := lastBefore(ctx, j.js, name, time.Time{})
	if err != nil || last >= *read {
		return err
	}
	j.addDamage(store.Damage{Stream: name, Cause: fmt.Sprintf("%s ends at message %d, but %d were read", name, last, *read)})
	*read, err = lastBefore(ctx, j.js, name, committed)
	return err
}
