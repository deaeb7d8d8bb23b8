package leader

import (
	"cmp"
	"context"

	"github.com/muster-fleet/muster/internal/wire/blob"
	"github.com/muster-fleet/muster/internal/wire/sender"
	"github.com/muster-fleet/muster/pkg/api"
)

// A run belongs to the user who started it. A retry that starts a new run belongs to the user who sent the retry. A user
// with the role ci may steer or join only its own runs.

// notOwner is the refusal of a command for another user's run.
type notOwner struct{ refusal *api.Error }

func (n notOwner) Error() string { return n.refusal.Message }

func (n notOwner) Unwrap() error { return n.refusal }

// isConfined tells whether the sender may use only its own runs and uploads.
func (o origin) isConfined() bool { return o.by.Role == sender.CI }

// uploader returns whose uploads the command refers to.
func (o origin) uploader() string {
	if o.isConfined() {
		return o.by.Name
	}
	return blob.Shared
}

// confine returns the context in which to carry out a command. For a confined sender, each call into the loop first checks
// who owns the runs that the command names. One check would not do, because an id can change hands between two calls.
func (l *leader) confine(ctx context.Context, named envelope, from origin) (context.Context, error) {
	if !from.isConfined() {
		return ctx, nil
	}
	ctx = withPrecondition(ctx, func() error {
		if owner, _ := l.ownerOf(named.ID); owner == "" { // anyone may join a run that has no owner, as joining changes nothing
			return l.checkOwner(named.Run, from)
		}
		return cmp.Or(l.checkOwner(named.Run, from), l.checkOwner(named.ID, from))
	})
	return ctx, l.tell(ctx, func() error { return nil })
}

// ownerOf returns the user who started a run, or who sent the start that is still queued. The name is empty if that user
// was not recorded.
func (l *leader) ownerOf(id string) (name string, exists bool) {
	if run := l.runs[id]; run != nil {
		return run.Start().By, true
	}
	if rec, finished := l.finished[id]; finished {
		return rec.Summary.StartedBy, true
	}
	start := l.queuedStart(id)
	return l.slowCommands[start].by, start != 0
}

// checkOwner returns a refusal if the sender is confined, and the run exists but is not the sender's own.
func (l *leader) checkOwner(id string, from origin) error {
	owner, exists := l.ownerOf(id)
	if !from.isConfined() || !exists || owner == from.by.Name {
		return nil
	}
	whose := "was started by " + owner
	if owner == "" {
		whose = "has no recorded starter"
	}
	return notOwner{api.Errorf(api.CodeNotAllowed,
		"run %.80s %s, and the user %s may steer or join only its own runs; ask an operator", id, whose, from.by.Name)}
}
