package object

import (
	"context"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/muster-fleet/muster/services/kube-watcher/internal/cluster"
	"github.com/muster-fleet/muster/services/kube-watcher/internal/ready"
	"github.com/muster-fleet/muster/services/kube-watcher/spec"
)

// judge returns the verdict on one object. It reads any other objects that the verdict depends on, such as a workload's
// pods.
func (t *try) judge(ctx context.Context, r reader, o *cluster.Object, p spec.WaitParams) (ready.Verdict, error) {
	if t.existenceSuffices(o, p) {
		return ready.Verdict{State: ready.Ready, Message: "exists"}, nil
	}
	verdict := ready.JudgeWith(o, t.in.HasStatus, ready.Condition(p.Condition))
	usualTest := p.Condition.Type == ""
	isWorkload := ready.PodSelector(o) != nil
	switch {
	case t.witnesses != nil:
		return t.judgeRebootedNode(ctx, o.GetName(), verdict, p)
	case isWorkload && verdict.State != ready.Ready:
		w, _ := t.workload(ctx, r, o) // the pods only add a cause to the message, so an error is ignored
		return w.WithPodCause(verdict), nil
	case isWorkload && usualTest && o.GetKind() != "Job":
		w, err := t.workload(ctx, r, o)
		if err != nil {
			return ready.Verdict{}, fmt.Errorf("%s, but its old pods may still run: %w", verdict.Message, err)
		}
		return w.AwaitOldPods(verdict), nil
	case usualTest && ready.AwaitedClass(o) != "":
		return t.judgeClaim(ctx, r, o, verdict), nil
	case verdict.Message == ready.NoStatus:
		verdict.Message += fmt.Sprintf(" (if no controller ever will, give the stage ready_if_exists: [%s])", t.in.Name)
	case p.Owner != "" && (verdict.State == ready.Failed || o.GetDeletionTimestamp() != nil):
		return t.judgeReplaceablePod(ctx, r, verdict, p)
	}
	return verdict, nil
}

// existenceSuffices reports whether the stage accepts an object regardless of its status. A terminating object is never
// accepted.
func (t *try) existenceSuffices(o *cluster.Object, p spec.WaitParams) bool {
	listed := slices.ContainsFunc(p.ReadyIfExists, func(entry string) bool {
		kind, name, _ := strings.Cut(entry, "/")
		return t.in.IsCalled(kind) && (name == "" || name == o.GetName() || name == o.GetNamespace()+"/"+o.GetName())
	})
	return (listed || p.State == spec.StateExists) && o.GetDeletionTimestamp() == nil
}

// workload reads the pods, and for a Deployment the ReplicaSets, that match a workload's selector. On an error it also
// returns whatever it has read so far.
func (t *try) workload(ctx context.Context, r reader, o *cluster.Object) (w ready.Workload, err error) {
	w.Object = o
	selector := ready.PodSelector(o)
	if o.GetKind() == "Deployment" {
		if w.ReplicaSets, err = r.List(ctx, t.collection(cluster.ReplicaSets, t.in.Namespace), selector); err != nil {
			return w, err
		}
	}
	w.Pods, err = r.List(ctx, t.collection(cluster.Pods, t.in.Namespace), selector)
	return w, err
}

// judgeClaim refines the verdict on an unbound PersistentVolumeClaim. Some storage classes only bind a claim once a pod
// uses it, and such a claim can count as ready. If the class or the pods cannot be read, the verdict stays Waiting,
// because the claim may yet be bound.
func (t *try) judgeClaim(ctx context.Context, r reader, claim *cluster.Object, unbound ready.Verdict) ready.Verdict {
	name := ready.AwaitedClass(claim)
	class, err := r.Get(ctx, t.collection(cluster.StorageClasses, ""), name)
	switch {
	case err != nil:
		return notYet("%s (%v)", unbound.Message, err)
	case class == nil:
		return notYet("%s (there is no storage class %s)", unbound.Message, name)
	case !ready.BindsLate(class):
		return unbound
	}
	pods, err := r.List(ctx, t.collection(cluster.Pods, t.in.Namespace), labels.Everything())
	if err != nil {
		return notYet("%s (%v)", unbound.Message, err)
	}
	return ready.JudgeLateClaim(claim, pods)
}

// judgeReplaceablePod judges a pod that has failed, is terminating or is gone, but whose owner may replace it. own is
// the verdict on the pod itself.
func (t *try) judgeReplaceablePod(
	ctx context.Context, r reader, own ready.Verdict, p spec.WaitParams,
) (ready.Verdict, error) {
	others, err := t.replacements(ctx, r, p)
	switch {
	case own.State == ready.Failed && (others.State == ready.Failed || apierrors.IsForbidden(err)):
		return own, nil
	case others.State == ready.Waiting:
		return notYet("%s; %s", own.Message, others.Message), nil
	}
	return others, err
}

// replacements judges the current pods of the workload p.Owner, instead of the pod that the target names.
func (t *try) replacements(ctx context.Context, r reader, p spec.WaitParams) (ready.Verdict, error) {
	kindName, name, _ := strings.Cut(p.Owner, "/")
	kind, err := t.Client.FindKind(ctx, "", kindName)
	if err != nil {
		return ready.Verdict{}, err
	}
	owner, err := r.Get(ctx, t.collection(kind, t.in.Namespace), name)
	if err != nil {
		return ready.Verdict{}, err
	}
	if owner == nil || ready.PodSelector(owner) == nil {
		return notYet("there is no workload %s to replace the pod", p.Owner), nil
	}
	w, err := t.workload(ctx, r, owner)
	if err != nil {
		return ready.Verdict{}, err
	}
	verdict := w.Replacements(func(pod *cluster.Object) ready.Verdict {
		if t.existenceSuffices(pod, p) {
			return ready.Verdict{State: ready.Ready}
		}
		return ready.JudgeWith(pod, true, ready.Condition(p.Condition))
	})
	if verdict.State != ready.Waiting {
		verdict.Message = "replaced; " + verdict.Message
	}
	return verdict, nil
}
