package leader

import (
	"context"
	"errors"

	"github.com/muster-fleet/muster/pkg/api"
)

// call is a function for the loop to run. done is closed once what it did, and what it saw, has been committed.
type call struct {
	run  func() error
	done chan struct{}
}

// serve runs a call with nothing left to commit. So what it adds fits into one commit, and a sweep deletes nothing on
// the strength of what a crash could still undo.
func (l *leader) serve(ctx context.Context, c call) error {
	if err := l.flush(ctx); err != nil {
		return err
	}
	l.answering = append(l.answering, c)
	return c.run()
}

// ask runs f in the loop. An *api.Error from f is a refusal, and must leave everything as it was.
// Any other error ends the term.
func ask[T any](ctx context.Context, l *leader, f func() (T, error)) (T, error) {
	var value, none T
	var refusal error
	safely := func() (_ T, err error) {
		defer l.refuseOnPanic(&err)
		return f()
	}
	c := call{done: make(chan struct{}), run: func() (err error) {
		if value, err = safely(); isRefusal(err) {
			refusal, err = err, nil
		}
		return err
	}}
	for send := l.calls; ; send = nil {
		select {
		case send <- c:
		case <-c.done:
			return value, refusal
		case <-ctx.Done():
			return none, errors.New("this coordinator has stopped leading; ask again")
		}
	}
}

// tell is ask for a function without a result.
func (l *leader) tell(ctx context.Context, f func() error) error {
	_, err := ask(ctx, l, func() (any, error) { return nil, f() })
	return err
}

func isRefusal(err error) bool {
	_, ok := errors.AsType[*api.Error](err)
	return ok
}
