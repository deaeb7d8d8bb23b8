package leader

import (
	"context"
	"errors"

	"github.com/muster-fleet/muster/pkg/api"
)

var errTermEnded = errors.New("this coordinator is no longer the leader; send the request again")

// call is a function for the loop to run. done is closed once everything that the function read or wrote is committed.
type call struct {
	run  func() error
	done chan struct{}
}

// serve commits what is pending, and then runs a call. So the call's own records fit into one commit. It also means that
// a sweep never deletes data because of a record that a crash could still undo.
func (l *leader) serve(ctx context.Context, c call) error {
	if err := l.flush(ctx); err != nil {
		return err
	}
	l.awaitingCommit = append(l.awaitingCommit, c)
	return c.run()
}

type preconditionKey struct{}

// withPrecondition returns a context with which ask first runs check in the loop. If check returns a refusal, ask returns
// that refusal and does not run its function.
func withPrecondition(ctx context.Context, check func() error) context.Context {
	return context.WithValue(ctx, preconditionKey{}, check)
}

// ask runs f in the loop, and returns its result after the next commit. If f returns an *api.Error, it must have changed
// nothing, and ask returns that error. Any other error from f ends the term.
func ask[T any](ctx context.Context, l *leader, f func() (T, error)) (T, error) {
	var value, none T
	var refusal error
	safely := func() (_ T, err error) {
		defer l.refuseOnPanic(&err)
		if check, ok := ctx.Value(preconditionKey{}).(func() error); ok {
			if err := check(); err != nil {
				return none, err
			}
		}
		return f()
	}
	c := call{done: make(chan struct{}), run: func() (err error) {
		value, err = safely()
		if isRefusal(err) {
			refusal, err = err, nil
		}
		return err
	}}
	select {
	case l.calls <- c:
	case <-ctx.Done():
		return none, errTermEnded
	}
	select {
	case <-c.done:
		return value, refusal
	case <-ctx.Done():
		return none, errTermEnded
	}
}

// tell runs f in the loop, as ask does, for a function that returns only an error.
func (l *leader) tell(ctx context.Context, f func() error) error {
	_, err := ask(ctx, l, func() (any, error) { return nil, f() })
	return err
}

// isRefusal tells an error that is meant for the client from a failure of the bus.
func isRefusal(err error) bool {
	_, ok := errors.AsType[*api.Error](err)
	return ok
}
