package object

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/kube-watcher/internal/cluster"
	"github.com/muster-fleet/muster/services/kube-watcher/internal/ready"
)

// Reasons for which a write fails.
const (
	reasonRejected  = "rejected"
	reasonConflict  = "conflict"
	reasonForbidden = "forbidden"
)

// unreadable matches the answers to a misspelt field and to a value of the wrong form, which come as a 500.
var unreadable = regexp.MustCompile(`failed to (create typed patch|convert new) object`)

// passing matches the refusals that end by themselves, or when another object of the stage has been applied.
var passing = regexp.MustCompile(`error looking up service account|no PriorityClass with name|` +
	`RuntimeClass "[^"]*" not found|status unknown for quota|while custom resource definition is terminating`)

// previews is how often one look compares a dry run with an object that others keep writing to.
const previews = 5

// Apply is k8s.apply.
func (a *Actions) Apply(ctx context.Context, task *worker.Task, p action.K8sApplyParams) error {
	ctx, cancel := a.bound(ctx, task)
	defer cancel()
	wanted := action.K8sWaitParams{Manifest: p.Manifest, Namespace: p.Namespace, Condition: p.Condition}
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
	return t.await(p.WaitSleep, true, func(r reader) (ready.Verdict, error) { return t.present(ctx, r, wanted) })
}

// apply writes the manifest, unless a dry run shows that it would make no difference.
func (t *try) apply(ctx context.Context, force bool) error {
	before, after, err := t.preview(ctx, force)
	if err != nil {
		return err
	}
	write := func() error {
		applied, err := t.Client.Apply(ctx, t.in, t.name, t.manifest, cluster.ApplyOptions{Force: force})
		if err == nil {
			t.uid = applied.GetUID()
		}
		return t.refused(err)
	}
	if before == nil {
		return t.change("created", true, write)
	}
	if fields := changedFields(before, after); len(fields) > 0 {
		return t.change("updated", fields, write)
	}
	// An object that someone else made just like this must become muster's, or a field that a later manifest leaves out
	// would stay. That is no change to the object.
	if ownedFields(before) != ownedFields(after) && !t.task.Check {
		return t.task.Begin(write)
	}
	return nil
}

// preview returns the object as it is, and as a dry run makes it. A dry run keeps the resource version, so equal versions
// show that the difference is the manifest's alone and no controller's.
func (t *try) preview(ctx context.Context, force bool) (before, after *cluster.Object, err error) {
	for range previews {
		if before, err = t.Client.Get(ctx, t.in, t.name); err != nil || (before == nil && !t.task.Check) {
			return nil, nil, err
		}
		if before != nil && before.GetDeletionTimestamp() != nil {
			return nil, nil, t.lacks(errors.New("its predecessor is " + ready.Terminating(before)))
		}
		after, err = t.Client.Apply(ctx, t.in, t.name, t.manifest, cluster.ApplyOptions{Force: force, DryRun: true})
		if err != nil {
			return nil, nil, t.refused(err)
		}
		if before == nil || before.GetResourceVersion() == after.GetResourceVersion() {
			break
		}
	}
	return before, after, nil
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
		return t.withoutKind(ctx, err, true)
	}
	if !t.written {
		o, err := t.Client.Get(ctx, t.in, t.name)
		switch {
		case err != nil:
			return err
		case o == nil:
			return t.settle(gone("gone"))
		case t.isSuccessor(o):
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

// change is Task.Change, but when the time is up it says why the write before came to nothing.
func (t *try) change(key string, value any, write func() error) error {
	if t.task.Last() && t.unanswered != nil {
		return t.unanswered
	}
	return t.task.Change(key, value, write)
}

// refused sorts the error of a write: the object's fault, something that it must wait for, or no answer.
func (t *try) refused(err error) error {
	if err == nil {
		return nil
	}
	t.unanswered = nil
	status, told := cluster.Status(err), t.discreet(err)
	switch code, message := status.Code, status.Message; {
	case code == http.StatusNotFound, // the namespace
		passing.MatchString(message), apierrors.HasStatusCause(err, "NamespaceTerminating"):
		return t.lacks(told)
	case apierrors.HasStatusCause(err, metav1.CauseTypeFieldManagerConflict):
		return worker.Fail(reasonConflict, "%v; force_conflicts: true takes them over", told)
	case code == http.StatusForbidden:
		return worker.Fail(reasonForbidden, "%v", told)
	case code == http.StatusBadRequest, code == http.StatusUnprocessableEntity, code == http.StatusMethodNotAllowed,
		code == http.StatusRequestEntityTooLarge,
		code == http.StatusInternalServerError && unreadable.MatchString(message):
		return worker.Fail(reasonRejected, "%v", told)
	case code == http.StatusInternalServerError:
		told = fmt.Errorf("the API server failed: %w", told)
	}
	t.unanswered = told
	return told
}
