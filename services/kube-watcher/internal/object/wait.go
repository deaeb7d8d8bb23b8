package object

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/kube-watcher/internal/cluster"
	"github.com/muster-fleet/muster/services/kube-watcher/internal/ready"
	"github.com/muster-fleet/muster/services/kube-watcher/spec"
)

// Wait implements k8s.wait. Each call checks once, and the worker repeats the call until the try ends.
func (a *Actions) Wait(ctx context.Context, task *worker.Task, p spec.WaitParams) error {
	ctx, cancel := a.Client.LimitLastLook(ctx, task.Last())
	defer cancel()
	// Objects depend on each other, as a pod does on its Deployment. So a change to any object could alter this one.
	task.DependsOn(func(u worker.Unapplied) bool { return u.ChangesTarget() || !u.Waits && u.Uses("k8s.") })
	t, err := a.loadTry(task, p)
	if err != nil {
		return err
	}
	selector, err := parseSelector(p.Selector)
	if err != nil {
		return err
	}
	absent := p.State == spec.StateAbsent
	if err := t.resolveKind(ctx); err != nil {
		return t.handleKindError(ctx, err, absent)
	}
	if err := t.expectReboots(ctx, p); err != nil {
		return err
	}
	// A wait for an object to disappear must first learn the object's UID. Ask the API server for it, because the cache
	// could still hold an older object of the same name. That older object is already gone, so the wait would succeed
	// while the current object still exists.
	askFirst := absent && !isMultiObject(p) && t.uid == ""
	return t.await(p.WaitSleep, askFirst, func(r reader) (ready.Verdict, error) {
		switch {
		case isMultiObject(p):
			return t.judgeMatches(ctx, r, selector, p)
		case absent:
			return t.judgeAbsent(ctx, r)
		}
		return t.judgePresent(ctx, r, p)
	})
}

func parseSelector(text string) (labels.Selector, error) {
	selector, err := labels.Parse(text)
	if err != nil {
		return nil, worker.Fail(api.ReasonInvalid, "selector %.80q: %v", text, err)
	}
	return selector, nil
}

const replaced = "gone; another has taken its name"

func gone(why string) ready.Verdict { return ready.Verdict{State: ready.Ready, Message: why} }

func notYet(format string, args ...any) ready.Verdict {
	return ready.Verdict{State: ready.Waiting, Message: fmt.Sprintf(format, args...)}
}

func (t *try) judgePresent(ctx context.Context, r reader, p spec.WaitParams) (ready.Verdict, error) {
	o, err := r.Get(ctx, t.in, t.name)
	if err != nil {
		return ready.Verdict{}, err
	}
	if o != nil {
		t.uid = o.GetUID()
		return t.judge(ctx, r, o, p)
	}
	if p.Owner != "" {
		return t.judgeReplaceablePod(ctx, r, notYet("gone"), p)
	}
	if verdict, ok := t.finalVerdict(ctx, r, p); ok {
		return verdict, nil
	}
	return t.missing(), nil
}

func (t *try) missing() ready.Verdict { return notYet("no %q among the %s", t.name, t.in) }

func (t *try) judgeAbsent(ctx context.Context, r reader) (ready.Verdict, error) {
	o, err := r.Get(ctx, t.in, t.name)
	if o == nil {
		return gone("gone"), err
	}
	switch err := t.pin(ctx, o); {
	case err != nil:
		return ready.Verdict{}, err
	case o.GetUID() != t.uid:
		return gone(replaced), nil
	case o.GetDeletionTimestamp() != nil:
		return notYet("%s", ready.Terminating(o)), nil
	}
	return notYet("still there"), nil
}

// judgeMatches judges all objects that match a selector. With min_ready, a failed object does not fail the wait,
// because other objects may still appear.
func (t *try) judgeMatches(ctx context.Context, r reader, match labels.Selector, p spec.WaitParams) (ready.Verdict, error) {
	objects, err := r.List(ctx, t.in, match)
	slices.SortFunc(objects, func(a, b *cluster.Object) int { return cmp.Compare(a.GetName(), b.GetName()) })
	switch absent := p.State == spec.StateAbsent; {
	case err != nil:
		return ready.Verdict{}, err
	case absent && len(objects) == 0:
		return gone("none is left"), nil
	case absent:
		return notYet("%d left, such as %s", len(objects), objects[0].GetName()), nil
	case len(objects) == 0:
		return notYet("no match among the %s", t.in), nil
	}
	good, example := 0, ""
	for _, o := range objects {
		if p.MinReady == 0 {
			// A failed pod stays in the list after its owner has replaced it, so judge it by its replacements.
			p.Owner = ready.Owner(o)
		}
		verdict, err := t.judge(ctx, r, o, p)
		if err != nil {
			return verdict, err
		}
		verdict.Message = o.GetName() + ": " + verdict.Message
		switch {
		case verdict.State == ready.Ready:
			good++
		case verdict.State == ready.Failed && p.MinReady == 0:
			return verdict, nil
		default:
			example = cmp.Or(example, " ("+verdict.Message+")")
		}
	}
	needed := cmp.Or(p.MinReady, len(objects))
	if good < needed {
		return notYet("%d of the %d needed are ready%s", good, needed, example), nil
	}
	return ready.Verdict{State: ready.Ready, Message: fmt.Sprintf("%d of %d are ready", good, len(objects))}, nil
}
