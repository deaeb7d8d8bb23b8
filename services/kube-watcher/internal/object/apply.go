package object

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/kube-watcher/internal/cluster"
	"github.com/muster-fleet/muster/services/kube-watcher/internal/ownership"
	"github.com/muster-fleet/muster/services/kube-watcher/internal/ready"
	"github.com/muster-fleet/muster/services/kube-watcher/spec"
)

// previews is how often one look compares a dry run with an object that others keep writing to.
const previews = 8

// Apply is k8s.apply.
func (a *Actions) Apply(ctx context.Context, task *worker.Task, p spec.ApplyParams) error {
	ctx, cancel := a.bound(ctx, task)
	defer cancel()
	wanted := spec.WaitParams{
		Manifest: p.Manifest, Namespace: p.Namespace, Condition: p.Condition, ReadyIfExists: p.ReadyIfExists,
	}
	t, err := a.begin(task, wanted)
	if err != nil {
		return err
	}
	switch err := t.locate(ctx); {
	case errors.Is(err, cluster.ErrNoKind):
		moved, _ := t.elsewhere(ctx) // without it there is only less to say
		if !t.definable() {
			return worker.Fail(reasonRejected, "%v%s", err, moved)
		}
		return t.lacks(fmt.Errorf("%w%s", err, moved))
	case err != nil:
		return err
	}
	if !t.written {
		if err := t.apply(ctx, p.ForceConflicts); err != nil {
			return err
		}
		t.written, t.since = true, time.Now()
	}
	if !p.Wait {
		task.Say("applied")
		return nil
	}
	var verdict ready.Verdict
	outcome := t.await(p.WaitSleep, true, func(r reader) (_ ready.Verdict, err error) {
		verdict, err = t.judgeApplied(ctx, r, wanted)
		return verdict, err
	})
	if err := t.noteFailure(ctx, verdict); err != nil {
		return err
	}
	return outcome
}

// judgeApplied judges the very object that the try has applied.
func (t *try) judgeApplied(ctx context.Context, r reader, p spec.WaitParams) (ready.Verdict, error) {
	switch o, err := r.Get(ctx, t.in, t.name); {
	case err != nil:
		return ready.Verdict{}, err
	case o != nil && o.GetUID() == t.uid:
		t.lastSeen = o
		if field, err := t.overwritten(ctx, o); field != "" || err != nil {
			return mismatch("another writer changed " + field + " after muster applied it"), err
		}
		return t.judge(ctx, r, o, p)
	case t.runsOnce:
		if verdict, ok := t.finalVerdict(ctx, r, p); ok {
			return verdict, nil
		}
		return vanished, nil
	case o != nil:
		return mismatch("it was deleted after muster applied it, and another has taken its name"), nil
	}
	return t.missing(), nil
}

func mismatch(message string) ready.Verdict {
	return ready.Verdict{State: ready.Failed, Reason: api.ReasonMismatch, Message: message}
}

// overwritten returns a field that has been changed under a rollout, as by `kubectl rollout undo`, or "".
func (t *try) overwritten(ctx context.Context, o *cluster.Object) (string, error) {
	if ready.PodSelector(o) == nil || o.GetGeneration() <= t.applied.GetGeneration() {
		return "", nil
	}
	now, err := t.Client.Get(ctx, t.in, t.name) // the cache keeps no owners
	if now == nil || now.GetUID() != t.uid {
		return "", err
	}
	field := ownership.LostFromTemplate(t.applied, now)
	if field == "" {
		t.applied = now
	}
	return field, nil
}

// apply writes the manifest, unless a dry run shows that it would make no difference.
func (t *try) apply(ctx context.Context, force bool) error {
	for left := previews; left > 0; left-- {
		before, err := t.Client.Get(ctx, t.in, t.name)
		switch {
		case err != nil:
			return err
		case before == nil:
			return t.create(ctx, force)
		case before.GetDeletionTimestamp() != nil && t.mayHaveRun():
			t.applied, t.uid = before, before.GetUID()
			return nil
		case before.GetDeletionTimestamp() != nil:
			return t.lacks(errors.New("its predecessor is " + ready.Terminating(before)))
		}
		after, err := t.preview(ctx, before, force)
		switch {
		case errors.Is(err, errTransferred):
		case err != nil:
			return err
		// A dry run keeps the resource version, so equal versions show that the difference is the manifest's alone and no
		// controller's. For an object that never rests, the last comparison has to do.
		case before.GetResourceVersion() == after.GetResourceVersion() || left == 1:
			return t.update(ctx, before, after, force)
		}
	}
	return errors.New("the API server does not hand the object's fields over to muster")
}

func (t *try) create(ctx context.Context, force bool) error {
	if t.mayHaveRun() {
		return t.settle(vanished)
	}
	if t.task.Check || t.runsOnce { // which spares a Job that has to wait for its namespace a note at every look
		if _, err := t.Client.Apply(ctx, t.in, t.name, t.manifest, cluster.ApplyOptions{DryRun: true}); err != nil {
			return t.refused(err)
		}
	}
	return t.change("created", true, func() error { return t.send(ctx, cluster.ApplyOptions{Force: force}) })
}

func (t *try) update(ctx context.Context, before, after *cluster.Object, force bool) error {
	t.applied, t.uid = before, before.GetUID()
	write := func() error { return t.send(ctx, cluster.ApplyOptions{Force: force, UID: before.GetUID()}) }
	if fields := changedFields(before, after); len(fields) > 0 {
		return t.change("updated", fields, write)
	}
	// An object that someone else made just like this must become muster's, or a field that a later manifest leaves out
	// would stay. That is no change to the object.
	if !t.task.Check && (!ownership.Owned(before).Equals(ownership.Owned(after)) || ownership.HasStaleCopy(before)) {
		return t.task.Begin(write)
	}
	return t.noteApplied(ctx)
}

// send applies the manifest. It then removes kubectl's copy of an earlier one, which may hold a Secret's old values.
func (t *try) send(ctx context.Context, how cluster.ApplyOptions) error {
	hadRun := t.mayHaveRun()
	if err := t.noteApplied(ctx); err != nil {
		return err
	}
	applied, err := t.Client.Apply(ctx, t.in, t.name, t.manifest, how)
	if err != nil {
		if code := cluster.Status(err).Code; code/100 == 4 && !hadRun {
			return cmp.Or(t.noteRefusal(ctx), t.refused(err))
		}
		return t.refused(err)
	}
	t.applied, t.uid = applied, applied.GetUID()
	if ownership.HasStaleCopy(applied) {
		return t.refused(t.Client.RemoveAnnotation(ctx, t.in, t.name, cluster.LastApplied))
	}
	return nil
}

// errTransferred says that the object's owners have been changed, so it must be read again.
var errTransferred = errors.New("its fields have been taken over")

// preview returns an object as the manifest would make it. If the outcome depends on fields that other managers own,
// it takes those over first. A manifest that conflicts or cannot be read changes no owner.
func (t *try) preview(ctx context.Context, before *cluster.Object, force bool) (*cluster.Object, error) {
	after, refusal := t.Client.Apply(ctx, t.in, t.name, t.manifest, cluster.ApplyOptions{Force: force, DryRun: true})
	if ownership.ConflictsOnlyWithKubectl(before, cluster.Status(refusal)) {
		after, refusal = t.Client.Apply(ctx, t.in, t.name, t.manifest, cluster.ApplyOptions{Force: true, DryRun: true})
	}
	// What is invalid beside kubectl's old fields may be valid without them, as when a probe changes its type.
	if refusal != nil && !apierrors.IsInvalid(refusal) {
		return nil, t.refused(refusal)
	}
	transfer, err := ownership.Plan(before, after)
	switch {
	case err != nil:
		return nil, err
	case transfer.Managers == nil:
		return after, t.refused(refusal)
	case transfer.Contested != "" && !force:
		return nil, worker.Fail(reasonConflict, "%s; force_conflicts: true removes it", transfer.Contested)
	case !t.task.Check:
		return nil, cmp.Or(t.task.Begin(func() error {
			return t.refused(t.Client.SetManagers(ctx, t.in, before, transfer.Managers))
		}), errTransferred)
	case refusal != nil:
		return nil, worker.Fail(reasonRejected, "%v; a run first removes the fields that only kubectl applied, and may succeed",
			t.discreet(refusal))
	}
	after, err = t.Client.PreviewReplace(ctx, t.in, transfer.Prune(after))
	return after, t.refused(err)
}

// lacks answers that the object cannot be made before something else has happened, which another target may see to.
// Under --check that never happens, and the server cannot say more.
func (t *try) lacks(what error) error {
	if t.task.Check {
		t.task.Record("unchecked", what.Error())
		return t.task.Change("created", true, nil)
	}
	return worker.Waiting("%v", what)
}
