package worker

import (
	"errors"

	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/api"
)

// Finish is like [Task.Change], but also writes if the run is stopping or the deadline has passed. Use it only for the
// remaining steps of a change that must not be left halfway, such as starting a VM that the action has shut down. Take the
// first step through Change or [Task.Begin], and return [Working] until the last is done.
func (t *Task) Finish(key string, value any, write func() error) error {
	if t.Check || t.try.handler.effect == action.Waits {
		return t.Change(key, value, write)
	}
	if !t.try.lease.Valid() {
		return errNotBegun
	}
	t.try.writeSent = true
	if err := write(); err != nil {
		t.try.writeFailed = true
		return err
	}
	t.Record(key, value)
	return nil
}

// IsFailure tells whether an error comes from [Fail], and so would end the try.
func IsFailure(err error) bool {
	state, ok := errors.AsType[*statusError](err)
	return ok && state.status == api.Failed
}
