package object

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/kube-watcher/internal/cluster"
	"github.com/muster-fleet/muster/services/kube-watcher/internal/ready"
)

const (
	// uidNote holds the UID of the object that is to go. Any other object of that name is a successor.
	uidNote = "uid"
	// noObject takes the place of the UID if there was no such object.
	noObject types.UID = "none"
)

// Delete is k8s.delete.
func (a *Actions) Delete(ctx context.Context, task *worker.Task, p action.K8sDeleteParams) error {
	ctx, cancel := a.bound(ctx, task)
	defer cancel()
	t, err := a.begin(task, action.K8sWaitParams{
		Manifest: p.Manifest, Kind: p.Kind, Namespace: p.Namespace, Name: p.Name, ShortName: p.ShortName, UID: p.UID,
	})
	if err != nil {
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
	if found != nil && (!late || !t.Client.Younger(found, t.Cache.Clock.Since(t.task.Started))) {
		uid = found.GetUID()
	}
	if err := t.task.Remember(ctx, uidNote, string(uid)); err != nil {
		return err
	}
	t.uid = uid
	return nil
}
