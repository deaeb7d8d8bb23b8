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

// maxPreviews limits the dry runs in one call of Apply. A dry run is repeated if the object changes while it is being
// compared.
const maxPreviews = 8

// Apply implements k8s.apply. The worker calls it repeatedly until the try ends. It applies the manifest only once, and
// from then on checks whether the object is ready.
func (a *Actions) Apply(ctx context.Context, task *worker.Task, p spec.ApplyParams) error {
	ctx, cancel := a.Client.LimitLastLook(ctx, task.Last())
	defer cancel()
	// Deleting another object, such as the namespace or the definition, can take this object with it.
	task.DependsOn(func(u worker.Unapplied) bool { return u.ChangesTarget() || u.Uses(spec.Delete.Name) })
	wanted := spec.WaitParams{
		Manifest: p.Manifest, Namespace: p.Namespace, Condition: p.Condition, ReadyIfExists: p.ReadyIfExists,
	}
	t, err := a.loadTry(task, wanted)
	if err != nil {
		return err
	}
	switch err := t.resolveKind(ctx); {
	case errors.Is(err, cluster.ErrNoKind):
		moved, _ := t.otherVersion(ctx) // only a hint for the message, so an error is ignored
		if !t.mayBeCustom() {
			return worker.Fail(spec.ReasonRejected, "%v%s", err, moved)
		}
		return t.waitForDependency(fmt.Errorf("%w%s", err, moved))
	case err != nil:
		return err
	}
	if !t.written {
		if err := t.apply(ctx, p.ForceConflicts); err != nil {
			return err
		}
		t.written = true
		t.waitStart = time.Now()
	}
	if !p.Wait {
		task.Say("applied")
		if task.Check {
			task.Say("already applied, and matches the manifest")
		}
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

// judgeApplied judges the object that this try applied. A different object with the same name does not count.
func (t *try) judgeApplied(ctx context.Context, r reader, p spec.WaitParams) (ready.Verdict, error) {
	switch o, err := r.Get(ctx, t.in, t.name); {
	case err != nil:
		return ready.Verdict{}, err
	case o != nil && o.GetUID() == t.uid:
		t.lastSeen = o
		if field, err := t.overwrittenField(ctx, o); field != "" || err != nil {
			return mismatch("another writer changed " + field + " after muster applied it"), err
		}
		return t.judge(ctx, r, o, p)
	case t.runsOnce:
		if verdict, ok := t.finalVerdict(ctx, r, p); ok {
			return verdict, nil
		}
		return outcomeUnknown, nil
	case o != nil:
		return mismatch("the object was deleted after muster applied it, and a new object has taken its name"), nil
	}
	return t.missing(), nil
}

func mismatch(message string) ready.Verdict {
	return ready.Verdict{State: ready.Failed, Reason: api.ReasonMismatch, Message: message}
}

// overwrittenField returns a field of the pod template that another writer has changed since muster applied it, as
// `kubectl rollout undo` would. It returns "" if there is no such field.
func (t *try) overwrittenField(ctx context.Context, o *cluster.Object) (string, error) {
	if ready.PodSelector(o) == nil || o.GetGeneration() <= t.applied.GetGeneration() {
		return "", nil
	}
	now, err := t.Client.Get(ctx, t.in, t.name) // cached objects have no managedFields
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
	for left := maxPreviews; left > 0; left-- {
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
			return t.waitForDependency(errors.New("the previous object of this name is " + ready.Terminating(before)))
		}
		after, err := t.preview(ctx, before, force)
		switch {
		case errors.Is(err, errTransferred):
			continue
		case err != nil:
			return err
		// A dry run does not change the resource version. So if the versions are equal, nobody else wrote in between, and
		// every difference comes from the manifest. If the object changes constantly, accept the last comparison.
		case before.GetResourceVersion() == after.GetResourceVersion() || left == 1:
			return t.update(ctx, before, after, force)
		}
	}
	return errors.New("cannot take over the object's fields: they still have other owners after several attempts")
}

func (t *try) create(ctx context.Context, force bool) error {
	if t.mayHaveRun() {
		return t.answer(outcomeUnknown)
	}
	if t.mayHaveRunInFormat1() {
		return worker.Fail(api.ReasonOutcomeUnknown,
			"the Job or Pod may have run and been removed before muster was upgraded; to run it, use `muster retry`")
	}
	// A Job gets a dry run even without --check. Before sending a Job, muster records in the run's log that the Job may
	// have run, and clears that record if the server refuses. Without the dry run, a Job whose namespace is missing would
	// write to the log twice on every poll.
	if t.task.Check || t.runsOnce {
		if _, err := t.Client.Apply(ctx, t.in, t.name, t.manifest, cluster.ApplyOptions{DryRun: true}); err != nil {
			return t.writeError(err)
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
	// The object already matches the manifest, but muster may not own its fields. Apply anyway to become their owner,
	// because the server only removes a field that a later manifest omits if muster owns it. Only the ownership changes,
	// so this is not reported as a change.
	if !t.task.Check && (!ownership.Owned(before).Equals(ownership.Owned(after)) || ownership.HasStaleCopy(before)) {
		return t.task.Begin(write)
	}
	return t.noteApplied(ctx)
}

// send applies the manifest. It then removes kubectl's last-applied annotation, which may hold a Secret's old values.
func (t *try) send(ctx context.Context, options cluster.ApplyOptions) error {
	hadRun := t.mayHaveRun()
	if err := t.noteApplied(ctx); err != nil {
		return err
	}
	applied, err := t.Client.Apply(ctx, t.in, t.name, t.manifest, options)
	if err != nil {
		if code := cluster.Status(err).Code; code/100 == 4 && !hadRun {
			return cmp.Or(t.noteRefusal(ctx), t.writeError(err))
		}
		return t.writeError(err)
	}
	t.applied, t.uid = applied, applied.GetUID()
	if ownership.HasStaleCopy(applied) {
		return t.writeError(t.Client.RemoveAnnotation(ctx, t.in, t.name, cluster.LastApplied))
	}
	return nil
}

// errTransferred means that preview changed the object's field owners, so the caller must read the object again.
var errTransferred = errors.New("the object's fields have been taken over")

// preview returns the object as it would be after applying the manifest. If muster must first take over fields from
// other managers, preview does that and returns errTransferred. Under --check it predicts the result instead. No owner
// is changed if the manifest has a conflict or cannot be parsed.
func (t *try) preview(ctx context.Context, before *cluster.Object, force bool) (*cluster.Object, error) {
	after, refusal := t.Client.Apply(ctx, t.in, t.name, t.manifest, cluster.ApplyOptions{Force: force, DryRun: true})
	if ownership.ConflictsOnlyWithKubectl(before, cluster.Status(refusal)) {
		after, refusal = t.Client.Apply(ctx, t.in, t.name, t.manifest, cluster.ApplyOptions{Force: true, DryRun: true})
	}
	// Carry on after an Invalid error. The manifest may become valid once kubectl's old fields are removed, for example
	// when a probe changes its type.
	if refusal != nil && !apierrors.IsInvalid(refusal) {
		return nil, t.writeError(refusal)
	}
	transfer, err := ownership.Plan(before, after)
	switch {
	case err != nil:
		return nil, err
	case transfer.Managers == nil:
		return after, t.writeError(refusal)
	case transfer.Contested != "" && !force:
		return nil, worker.Fail(spec.ReasonConflict,
			"%s; set force_conflicts: true to remove the field anyway", transfer.Contested)
	case !t.task.Check:
		return nil, cmp.Or(t.task.Begin(func() error {
			return t.writeError(t.Client.SetManagers(ctx, t.in, before, transfer.Managers))
		}), errTransferred)
	case refusal != nil:
		return nil, worker.Fail(spec.ReasonRejected,
			"%v; a real run may still succeed, because it first removes the fields that only kubectl applied",
			t.redact(refusal))
	}
	after, err = t.Client.PreviewReplace(ctx, t.in, transfer.Prune(after))
	return after, t.writeError(err)
}

// waitForDependency handles an object that cannot be created yet, for example because its namespace is missing. Another
// target may create what is missing, so the try waits. Under --check the dependency never gets created, so the server
// cannot validate the manifest. The object is then reported as created but unchecked.
func (t *try) waitForDependency(cause error) error {
	if t.task.Check {
		t.task.Record("unchecked", cause.Error())
		t.task.Record("created", true)
		return worker.Unchecked("the server cannot judge the manifest yet: %v", cause)
	}
	return worker.Waiting("%v", cause)
}
