package worker

import (
	"context"

	"github.com/muster-fleet/muster/internal/wire/task"
	"github.com/muster-fleet/muster/pkg/api"
)

// Remember stores a note in the run's log, and returns once it is there. If it returns an error, the Func returns
// that error. Call it before a step that is not safe to repeat, where the backend cannot tell afterwards what was done.
//
// A note belongs to this stage and target. It lasts through a takeover, later tries and `muster retry`, until the work
// succeeds. Put Task.ID in the value to tell this try's note from an earlier one. An empty value clears a note.
// All of a work's notes may take 1 KiB together, and must hold no secret. Under --check, Remember does nothing.
func (t *Task) Remember(ctx context.Context, key, value string) error {
	if t.Check || t.Remembered(key) == value {
		return nil
	}
	return t.try.remember(ctx, key, value)
}

// Remembered returns the note that Remember stored under key, or "" if there is none.
func (t *Task) Remembered(key string) string { return t.try.storedNotes()[key] }

// remember sends a note to the coordinator, and waits until it comes back in the task.
func (t *try) remember(ctx context.Context, key, value string) error {
	note := task.Notes{key: value}
	if _, err := t.storedNotes().With(note); err != nil {
		return Fail(api.ReasonInvalid, "%v", err)
	}
	outcome := t.outcome(api.Result{Status: api.Running})
	outcome.Notes = note
	t.report(api.WhatRemember, outcome)
	for t.storedNotes()[key] != value {
		select {
		case <-t.noted:
		case <-ctx.Done():
			t.unheard = true
			return errTooLate
		}
	}
	return nil
}

func (t *try) storedNotes() task.Notes { return *t.notes.Load() }

// setNotes takes the notes from a task message.
func (t *try) setNotes(notes task.Notes) {
	t.notes.Store(&notes)
	select {
	case t.noted <- struct{}{}:
	default:
	}
}
