package object

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/kube-watcher/internal/cluster"
	"github.com/muster-fleet/muster/services/kube-watcher/internal/ready"
	"github.com/muster-fleet/muster/services/kube-watcher/spec"
)

const (
	// Between two tries, a deleted object can be replaced by a new object with the same name: its "successor". A successor
	// must never be deleted. These notes in the run's log record which object is meant.

	// uidNote holds the UID of the object to delete. Any other object of that name is a successor.
	uidNote = "uid"
	// noObject is stored instead of a UID if the object did not exist.
	noObject types.UID = "none"
	// askedNote holds the time at which the first try that searched for the object was opened.
	askedNote = "asked"
)

// Delete performs one look of k8s.delete. It deletes the object once, and then checks whether the object is gone.
func (a *Actions) Delete(ctx context.Context, task *worker.Task, p spec.DeleteParams) error {
	ctx, cancel := a.limitLastLook(ctx, task)
	defer cancel()
	t, err := a.loadTry(task, spec.WaitParams{
		Manifest: p.Manifest, Kind: p.Kind, Namespace: p.Namespace, Name: p.Name, ShortName: p.ShortName, UID: p.UID,
	})
	if err != nil {
		return err
	}
	if err := t.noteFirstAttempt(ctx); err != nil {
		return err
	}
	if err := t.resolveKind(ctx); err != nil {
		if err := t.handleKindError(ctx, err, true); err != nil {
			return err
		}
		return t.pin(ctx, nil)
	}
	if !t.written {
		o, err := t.Client.Get(ctx, t.in, t.name)
		if t.mayBeSuccessor(o) {
			return worker.Fail(api.ReasonMismatch,
				"this object may be a successor of the one to delete, because an earlier try could not read the cluster; "+
					"to delete it anyway, start a new run")
		}
		if err == nil {
			err = t.pin(ctx, o)
		}
		switch {
		case err != nil:
			return err
		case o == nil:
			return t.answer(gone("gone"))
		case o.GetUID() != t.uid:
			return t.answer(gone(replaced))
		}
		if err := t.delete(ctx, o); err != nil {
			return err
		}
		t.written = true
		t.waitStart = time.Now()
	}
	if !p.Wait {
		task.Say("the deletion has begun")
		return nil
	}
	return t.await(p.WaitSleep, true, func(r reader) (ready.Verdict, error) { return t.judgeAbsent(ctx, r) })
}

func (t *try) delete(ctx context.Context, o *cluster.Object) error {
	if o.GetDeletionTimestamp() != nil {
		return nil
	}
	write := func() error { return t.writeError(t.Client.Delete(ctx, t.in, o, t.task.Check)) }
	if t.task.Check {
		if err := write(); err != nil {
			return err
		}
	}
	return t.change("deleted", true, write)
}

// isPinned reports whether the UID of the object to delete is known.
func (t *try) isPinned() bool { return t.uid != "" || t.task.Remembered(uidNote) != "" }

// noteFirstAttempt stores askedNote, for mayBeSuccessor. It must run before the first request to the cluster: if the
// cluster hangs, the try has no time left to store a note afterwards.
func (t *try) noteFirstAttempt(ctx context.Context) error {
	if t.isPinned() || t.task.Remembered(askedNote) != "" {
		return nil
	}
	asked := t.task.Opened
	if t.task.Retry && t.task.Started.Equal(asked) {
		// This is `muster retry`, and the original run left no note. Store the zero time, because no object is known to
		// be older than that run.
		asked = time.Time{}
	}
	return t.task.Remember(ctx, askedNote, asked.Format(time.RFC3339Nano))
}

// mayBeSuccessor reports whether o may have been created after an earlier try failed to read the cluster. The try must
// then fail: deleting o could destroy the wrong object, and reporting it as gone could leave the right one in place. A
// terminating object is exempt, because the try only waits for it.
func (t *try) mayBeSuccessor(o *cluster.Object) bool {
	asked, err := time.Parse(time.RFC3339Nano, t.task.Remembered(askedNote))
	if o == nil || o.GetDeletionTimestamp() != nil || t.isPinned() || err != nil {
		return false
	}
	return asked.Before(t.task.Opened) && !t.Client.Older(o, t.task.Since(asked))
}

// pin decides which object is meant, unless that is already known. It chooses found, the first object seen under the
// name, which may be nil. The choice is stored in the run's log before anything is deleted, so a later try or another
// worker cannot choose differently.
//
// After an outage, the first successful read may come late. An object that was created after this target's first try
// began is then already a successor, and pin records that there is no object.
func (t *try) pin(ctx context.Context, found *cluster.Object) error {
	if t.uid == "" {
		t.uid = types.UID(t.task.Remembered(uidNote))
	}
	if t.uid != "" {
		return nil
	}
	uid := noObject
	late := t.task.Inherited || t.task.Started.Before(t.task.Opened)
	if found != nil && (!late || !t.Client.Younger(found, t.task.Since(t.task.Started))) {
		uid = found.GetUID()
	}
	if err := t.task.Remember(ctx, uidNote, string(uid)); err != nil {
		return err
	}
	t.uid = uid
	return nil
}
