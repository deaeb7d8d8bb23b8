// Package modeledit edits a reclass model in the same ways as the states of salt-formula-reclass ("the formula"). The
// comments and changes that an edit reports use the formula's wording.
//
// An edit is first made in memory, as a draft. So an edit that is refused changes nothing, and check mode simply does
// not save the draft. A lock allows one edit at a time, also across processes. Each file is replaced atomically, and is
// synced to disk before Apply returns. If an edit of several files is interrupted, repeating the edit completes it.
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

// lockTimeout is how long an edit waits for another process to release the lock. If that process is killed, the kernel
// releases its lock at once.
const lockTimeout = 20 * time.Second

// Editor edits one model. It is safe for concurrent use.
type Editor struct {
	dir string
	// lockPath is the nodes directory. Locking the directory itself leaves no lock file behind in the model.
	lockPath string
	mu       sync.Mutex
}

// New returns an editor for the model in dir.
func New(dir string) (*Editor, error) {
	model, err := reclass.Open(dir)
	if err != nil {
		return nil, err
	}
	nodes, _ := model.Dirs()
	return &Editor{dir: dir, lockPath: nodes}, nil
}

// Edit describes a desired state of a model, such as "this node exists". Editor.Apply carries it out.
type Edit func(*draft) (*api.Edit, error)

// Options say how an edit is applied.
type Options struct {
	// Check reports what would change, and writes nothing.
	Check bool
	// Begin, if set, wraps the saving of the files. It either calls save, or returns an error to prevent the edit. It is
	// not called if the edit changes nothing.
	Begin func(save func() error) error
	// Announce, if set, is called for each change once that change is on disk. The calls come in the order of the edits.
	Announce func(what, name string, data any)
}

// Apply carries out an edit. An error either comes from Options.Begin, or is an *api.Error with one of these codes:
//   - api.CodeBadRequest: the edit's parameters are invalid.
//   - api.CodeConflict: the model's files do not allow the edit.
//   - api.CodeUnavailable: the problem may be temporary, so a retry may succeed.
func (e *Editor) Apply(ctx context.Context, edit Edit, options Options) (*api.Edit, error) {
	unlock, err := e.lock(ctx)
	if err != nil {
		return nil, unavailable(err)
	}
	defer unlock()
	model, err := reclass.Open(e.dir)
	if err != nil {
		return nil, unavailable(err) // someone may be in the middle of editing the model by hand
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
	outcome.Warnings = d.warnings
	if outcome.Changes == nil {
		outcome.Changes = map[string]any{}
	}
	return outcome, nil
}

func (e *Editor) lock(ctx context.Context) (unlock func(), err error) {
	lockCtx, cancel := context.WithTimeout(ctx, lockTimeout)
	defer cancel()
	e.mu.Lock()
	lock := flock.New(e.lockPath, flock.SetFlag(os.O_RDONLY))
	if err = ctx.Err(); err == nil {
		// The time spent waiting for e.mu may have used up lockTimeout. So try the file lock once, even if lockCtx has
		// expired.
		var held bool
		if held, err = lock.TryLock(); err == nil && !held {
			_, err = lock.TryLockContext(lockCtx, 5*time.Millisecond)
		}
	}
	if errors.Is(err, context.DeadlineExceeded) {
		err = errors.New("timed out waiting for another process that is editing the model; try again later")
	}
	if err != nil {
		e.mu.Unlock()
		return nil, fmt.Errorf("cannot lock %s to edit the model: %w", e.lockPath, err)
	}
	return func() {
		_ = lock.Close() // Close releases the lock even if it returns an error
		e.mu.Unlock()
	}, nil
}

// unavailable marks an error as one that a retry may fix. It returns nil for nil.
func unavailable(err error) error {
	if err == nil {
		return nil
	}
	return api.Errorf(api.CodeUnavailable, "%v", err)
}

// validate checks an edit's parameters. The name is optional in a plan, but the caller must have filled it in by now.
func validate(name string, params interface{ Validate() error }) error {
	if name == "" {
		return api.Errorf(api.CodeBadRequest, "name: is missing")
	}
	if err := params.Validate(); err != nil {
		return api.Errorf(api.CodeBadRequest, "%v", err)
	}
	return nil
}
