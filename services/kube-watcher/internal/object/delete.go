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
	// uidNote holds the UID of the object that is to go. Any other object of that name is a successor.
	uidNote = "uid"
	// noObject takes the place of the UID if there was no such object.
	noObject types.UID = "none"
	// askedNote holds the opening time of the first try that set out to find the object.
	askedNote = "asked"
)

// Delete is k8s.delete.
func (a *Actions) Delete(ctx context.Context, task *worker.Task, p spec.DeleteParams) error {
	ctx, cancel := a.bound(ctx, task)
	defer cancel()
	t, err := a.begin(task, spec.WaitParams{
		Manifest: p.Manifest, Kind: p.Kind, Namespace: p.Namespace, Name: p.Name, ShortName: p.ShortName, UID: p.UID,
	})
	if err != nil {
		return err
	}
	if err := t.noteAsking(ctx); err != nil {
		return err
	}
	if err := t.locate(ctx); err != nil {
		if err := t.withoutKind(ctx, err, true); err != nil {
			return err
		}
		return t.pin(ctx, nil)
	}
	if !t.written {
		o, err := t.Client.Get(ctx, t.in, t.name)
		if t.mayBeSuccessor(o) {
			return worker.Fail(api.ReasonMismatch,
				"it may be a successor, since an earlier try could not see which object had this name; to delete it, start a new run")
		}
		if err == nil {
			err = t.pin(ctx, o)
		}
		switch {
		case err != nil:
			return err
		case o == nil:
			return t.settle(gone("gone"))
		case o.GetUID() != t.uid:
			return t.settle(gone(replaced))
		}
		if err := t.delete(ctx, o); err != nil {
			return err
		}
		t.written, t.since = true, time.Now()
	}
	if !p.Wait {
		task.Say("its deletion has begun")
		return nil
	}
	return t.await(p.WaitSleep, true, func(r reader) (ready.Verdict, error) { return t.absent(ctx, r) })
}

func (t *try) delete(ctx context.Context, o *cluster.Object) error {
	if o.GetDeletionTimestamp() != nil {
		return nil
	}
	write := func() error { return t.refused(t.Client.Delete(ctx, t.in, o, t.task.Check)) }
	if t.task.Check {
		if err := write(); err != nil {
			return err
		}
	}
	return t.change("deleted", true, write)
}

// isPinned tells whether it is known which object is meant.
func (t *try) isPinned() bool { return t.uid != "" || t.task.Remembered(uidNote) != "" }

// noteAsking stores the time before the cluster is asked, since a cluster that hangs leaves no time to do so afterwards.
func (t *try) noteAsking(ctx context.Context) error {
	if t.isPinned() || t.task.Remembered(askedNote) != "" {
		return nil
	}
	asked := t.task.Opened
	if t.task.Retry && t.task.Started.Equal(asked) {
		asked = time.Time{} // the run that is retried left no note, so no object is known to be older
	}
	return t.task.Remember(ctx, askedNote, asked.Format(time.RFC3339Nano))
}

// mayBeSuccessor tells whether an object may have been made since an earlier try failed to read the cluster. To delete
// it could destroy the wrong object, and to call it gone could leave the right one. A terminating one is only awaited.
func (t *try) mayBeSuccessor(o *cluster.Object) bool {
	asked, err := time.Parse(time.RFC3339Nano, t.task.Remembered(askedNote))
	if o == nil || o.GetDeletionTimestamp() != nil || t.isPinned() || err != nil {
		return false
	}
	return asked.Before(t.task.Opened) && !t.Client.Older(o, t.task.Since(asked))
}

// pin settles which object is meant, unless that is known. It is the first one found, which may be nil. The choice is
// in the run's log before anything is deleted, so no later try or worker can make another.
//
// If the first look comes late, after an outage, an object that is younger than the work is a successor already.
func (t *try) pin(ctx context.Context, found *cluster.Object) error {
	if t.uid == "" {
		t.uid = types.UID(t.task.Remembered(uidNote))
	}
	if t.uid != "" {
		return nil
	}
	uid, late := noObject, t.task.Inherited || t.task.Started.Before(t.task.Opened)
	if found != nil && (!late || !t.Client.Younger(found, t.task.Since(t.task.Started))) {
		uid = found.GetUID()
	}
	if err := t.task.Remember(ctx, uidNote, string(uid)); err != nil {
		return err
	}
	t.uid = uid
	return nil
}
