// Package modeledit edits a reclass model as the states of salt-formula-reclass do.
//
// An edit is drafted in memory first, so one that is refused changes nothing, and a check is a draft that is not saved.
// Editors take turns, also across processes. Each file is replaced in one step, and is on disk before the edit is
// acknowledged. An edit of several files that is cut short is completed by asking for it again.
package modeledit

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/gofrs/flock"

	"github.com/muster-fleet/muster/internal/model/reclass"
	"github.com/muster-fleet/muster/pkg/api"
)

// lockPatience is how long an edit waits for other processes. One that is killed lets go at once.
const lockPatience = 20 * time.Second

// Editor edits one model. It is safe for concurrent use.
type Editor struct {
	dir string
	// locked is the nodes directory, which is its own lock file: nothing is left behind in the model.
	locked string
	mu     sync.Mutex
}

// New returns an editor for the model in dir.
func New(dir string) (*Editor, error) {
	model, err := reclass.Open(dir)
	if err != nil {
		return nil, err
	}
	nodes, _ := model.Dirs()
	return &Editor{dir: dir, locked: nodes}, nil
}

// Edit is something to be made true of a model.
type Edit func(*draft) (*api.Edit, error)

// Options say how an edit is applied.
type Options struct {
	// Check writes nothing.
	Check bool
	// Begin, if set, is handed the saving of a draft that changes something, and may decline to run it.
	Begin func(save func() error) error
	// Announce, if set, is told of each change once it is on disk, in the order of the edits.
	Announce func(what, name string, data any)
}

// Apply carries an edit out. An error is Begin's, or else an *api.Error: api.CodeBadRequest if the edit is at fault,
// api.CodeConflict if the model's files are, and api.CodeUnavailable if it may help to ask again.
func (e *Editor) Apply(ctx context.Context, edit Edit, options Options) (*api.Edit, error) {
	unlock, err := e.lock(ctx)
	if err != nil {
		return nil, unavailable(err)
	}
	defer unlock()
	model, err := reclass.Open(e.dir)
	if err != nil {
		return nil, unavailable(err) // someone may be halfway through an edit by hand
	}
	if err := checkSyntax(e.dir); err != nil {
		return nil, api.Errorf(api.CodeConflict, "%v", err)
	}
	d := newDraft(e.dir, model, options.Check)
	outcome, err := edit(d)
	if _, coded := errors.AsType[*api.Error](err); err != nil && !coded {
		err = api.Errorf(api.CodeConflict, "%v", err)
	}
	if err != nil {
		return nil, err
	}
	save := func() error { return unavailable(d.save(ctx, options.Announce)) }
	outcome.Result, outcome.Changed = new(true), d.changed()
	switch {
	case !outcome.Changed:
	case options.Check:
		outcome.Result = nil
	case options.Begin != nil:
		err = options.Begin(save)
	default:
		err = save()
	}
	if err != nil {
		return nil, err
	}
	if outcome.Warnings = d.warnings; outcome.Changes == nil {
		outcome.Changes = map[string]any{}
	}
	return outcome, nil
}

func (e *Editor) lock(ctx context.Context) (unlock func(), err error) {
	waiting, cancel := context.WithTimeout(ctx, lockPatience)
	defer cancel()
	e.mu.Lock()
	lock := flock.New(e.locked, flock.SetFlag(os.O_RDONLY))
	if err = ctx.Err(); err == nil {
		var held bool // the queue in this process may have used the time up, which is no reason not to try
		if held, err = lock.TryLock(); err == nil && !held {
			_, err = lock.TryLockContext(waiting, 5*time.Millisecond)
		}
	}
	if errors.Is(err, context.DeadlineExceeded) {
		err = errors.New("another process is editing it, and has not finished")
	}
	if err != nil {
		e.mu.Unlock()
		return nil, fmt.Errorf("lock %s: %w", e.locked, err)
	}
	return func() {
		_ = lock.Close() // closing lets go of the lock, whatever it returns
		e.mu.Unlock()
	}, nil
}

func unavailable(err error) error {
	if err == nil {
		return nil
	}
	return api.Errorf(api.CodeUnavailable, "%v", err)
}

// checked validates an edit's parameters, which by now must have a name.
func checked(name string, params interface{ Validate() error }) error {
	if name == "" {
		return api.Errorf(api.CodeBadRequest, "name: is missing")
	}
	if err := params.Validate(); err != nil {
		return api.Errorf(api.CodeBadRequest, "%v", err)
	}
	return nil
}
