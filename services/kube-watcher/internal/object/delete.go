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
	// must never be deleted. So Delete records which object is meant, in notes. A note is a value that Task.Remember
	// stores in the run's log for later tries.

	// uidNote holds the UID of the object to delete. Any other object of that name is a successor.
	uidNote = "uid"
	// noObject is stored instead of a UID if the object did not exist.
	noObject types.UID = "none"
	// askedNote holds the start time of the first try that searched for the object.
	askedNote = "asked"
)

// Delete implements k8s.delete. The worker calls it repeatedly until the try ends. It deletes the object only once, and
// from then on checks whether the object is gone.
func (a *Actions) Delete(ctx context.Context, task *worker.Task, p spec.DeleteParams) error {
	ctx, cancel := a.Client.LimitLastLook(ctx, task.Last())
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
				"this may be a newer object of the same name, created after an earlier try failed to read the cluster; "+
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

// noteFirstAttempt records in the run's log when the search for the object began. mayBeSuccessor compares the object's
// age with that time. Call noteFirstAttempt before the first request to the cluster: if the cluster hangs, the try has
// no time left to record anything afterwards.
func (t *try) noteFirstAttempt(ctx context.Context) error {
	if t.isPinned() || t.task.Remembered(askedNote) != "" {
		return nil
	}
	asked := t.task.Opened
	if t.task.Retry && t.task.Started.Equal(asked) {
		// This is `muster retry`, and the original run did not record when its search began. Store the zero time, so that any
		// object counts as possibly newer than the original run.
		asked = time.Time{}
	}
	return t.task.Remember(ctx, askedNote, asked.Format(time.RFC3339Nano))
}

// mayBeSuccessor reports whether o might be a newer object with the same name as the one to delete. That is possible if
// an earlier try could not read the cluster, and o may have been created since that try began. The try must then fail:
// deleting o could destroy the wrong object, and reporting success could leave the right one in place. The result is
// false for a terminating object, because the try only waits for such an object.
func (t *try) mayBeSuccessor(o *cluster.Object) bool {
	asked, err := time.Parse(time.RFC3339Nano, t.task.Remembered(askedNote))
	if o == nil || o.GetDeletionTimestamp() != nil || t.isPinned() || err != nil {
		return false
	}
	return asked.Before(t.task.Opened) && !t.Client.Older(o, t.task.Since(asked))
}

// pin decides which object to delete or wait for, unless its UID is already known. It chooses found, the first object
// seen under the name, which may be nil. The UID is stored in the run's log before anything is deleted, so a later try
// or another worker cannot choose differently.
//
// After an outage, the first successful read may come late. If found was created after this target's first try began,
// it has replaced the object that was meant. pin then records that there is no object.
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
