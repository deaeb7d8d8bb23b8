package worker

import (
	"context"
	"time"

	"github.com/muster-fleet/muster/internal/wire/task"
	"github.com/muster-fleet/muster/pkg/api"
)

// format1NoteInterval is how often a note is sent for a try that was opened before an upgrade, until the note is stored.
const format1NoteInterval = 5 * time.Second

// Remember stores a note (a key and a value) in the run's log, and returns once the note is safely stored. If Remember
// returns an error, the Func must return that error.
//
// Call Remember before a step that is not safe to repeat, if the backend cannot tell afterwards whether the step was
// taken. After a crash, [Task.Remembered] then shows that the step may have happened.
//
// A note belongs to this stage and target. It is kept until the target succeeds in the stage, even across a failover to
// another worker, later tries and `muster retry`. Put [Task.ID] in the value to tell this try's note from an earlier
// try's. An empty value clears the note.
//
// The notes of one stage and target may take 1 KiB in total. They are not masked, so they must hold no secret. Under
// --check, Remember does nothing.
func (t *Task) Remember(ctx context.Context, key, value string) error {
	if t.Check || t.Remembered(key) == value {
		return nil
	}
	return t.try.remember(ctx, key, value)
}

// Remembered returns the note that Remember stored under key, or "" if there is none.
func (t *Task) Remembered(key string) string { return t.try.storedNotes()[key] }

// remember sends a note to the coordinator, and waits until the note comes back in a task message, which confirms that it
// is stored.
func (t *try) remember(ctx context.Context, key, value string) error {
	note := task.Notes{key: value}
	if _, err := t.storedNotes().With(note); err != nil {
		return Fail(api.ReasonInvalid, "%v", err)
	}
	outcome := t.outcome(api.Result{Status: api.Running})
	outcome.Notes = note
	t.report(api.WhatRemember, outcome)
	for t.storedNotes()[key] != value {
		// A coordinator of format 1 drops the note, and its successor does not read the event again.
		var repeat <-chan time.Time
		if t.msg.Format1 {
			repeat = time.After(format1NoteInterval)
		}
		select {
		case <-repeat:
			t.report(api.WhatRemember, outcome)
		case <-t.notesUpdated:
		case <-ctx.Done():
			t.noteTimedOut = true
			return errNotBegun
		}
	}
	return nil
}

func (t *try) storedNotes() task.Notes { return *t.notes.Load() }

// setNotes stores the notes from a task message, and wakes any call of remember that is waiting for them.
func (t *try) setNotes(notes task.Notes) {
	t.notes.Store(&notes)
	select {
	case t.notesUpdated <- struct{}{}:
	default:
	}
}
