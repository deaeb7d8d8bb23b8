// Package object does the Kubernetes actions: it finds the object that a target stands for, writes, and waits.
package object

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/muster-fleet/muster/internal/backend/manifest"
	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/kube-watcher/internal/cache"
	"github.com/muster-fleet/muster/services/kube-watcher/internal/cluster"
	"github.com/muster-fleet/muster/services/kube-watcher/internal/ready"
	"github.com/muster-fleet/muster/services/kube-watcher/spec"
)

// Actions are the actions on one cluster.
type Actions struct {
	Client *cluster.Client
	Cache  *cache.Cache

	openings openings
}

// reader is the cluster itself, or the cache.
type reader interface {
	Get(ctx context.Context, in cluster.Collection, name string) (*cluster.Object, error)
	List(ctx context.Context, in cluster.Collection, selector labels.Selector) ([]*cluster.Object, error)
}

// try is what a try knows. All of it can be learnt again, from the cluster or from the task's notes.
type try struct {
	*Actions
	task *worker.Task

	// What the target stands for. Only the kind is as the plan spells it.
	apiVersion, kind, namespace, name string
	manifest                          []byte
	runsOnce                          bool
	// in is set by locate.
	in cluster.Collection

	uid     types.UID // of the object that was seen
	written bool
	// applied is the object as k8s.apply left it, and lastSeen as the wait saw it last.
	applied, lastSeen *cluster.Object
	// unanswered is the error of the last write, if that was no verdict on the object.
	unanswered error
	// since is when the wait began: at the opening, or after the write. asked tells that the API server has answered it.
	since time.Time
	asked bool
}

// bound keeps an API server that has hung from holding up the look that decides.
func (a *Actions) bound(ctx context.Context, t *worker.Task) (context.Context, context.CancelFunc) {
	if t.Last() {
		return a.Client.UntilSilent(ctx)
	}
	return ctx, func() {}
}

// begin returns the try's memory, having worked out on the first look what the target stands for.
func (a *Actions) begin(t *worker.Task, p spec.WaitParams) (*try, error) {
	known := worker.Memory[try](t)
	if known.task != nil {
		return known, nil
	}
	fresh := try{Actions: a, task: t, kind: p.Kind, namespace: p.Namespace, name: p.Name, uid: types.UID(p.UID)}
	if err := fresh.identify(p); err != nil {
		return nil, err
	}
	for _, part := range []string{fresh.namespace, fresh.name} {
		if faults := rest.IsValidPathSegmentName(part); len(faults) > 0 {
			return nil, worker.Fail(api.ReasonInvalid, "%.80q cannot be a name: it %s", part, faults[0])
		}
	}
	fresh.since = a.openings.of(t)
	*known = fresh
	return known, nil
}

func (t *try) identify(p spec.WaitParams) error {
	parts := strings.Split(t.task.Target, "/")
	if len(parts) == 3 {
		t.namespace = cmp.Or(parts[1], t.namespace)
	}
	switch {
	case p.Manifest != nil:
		text, _ := p.Manifest.(string) // Validate allows nothing else once references have been looked up
		o, err := manifest.Parse(text)
		if err != nil {
			return worker.Fail(api.ReasonInvalid, "manifest: %v", err)
		}
		t.apiVersion, t.kind, t.namespace, t.name = o.APIVersion, o.Kind, cmp.Or(o.Namespace, t.namespace), o.Name
		t.runsOnce = runsOnce(o.APIVersion, o.Kind, o.Text)
		if t.manifest = o.Text; t.isSecret() {
			t.manifest = withoutStringData(o.Text)
			conceal(t.task, t.manifest)
		}
	case several(p), p.Kind != "" && p.Name != "":
	case len(parts) == 1 && p.Kind != "":
		if t.name = strings.ToLower(parts[0]); p.ShortName { // a kubelet registers its host name in lower case
			t.name, _, _ = strings.Cut(t.name, ".")
		}
	case (len(parts) == 2 || len(parts) == 3) && parts[len(parts)-1] != "":
		t.kind, t.name = cmp.Or(p.Kind, parts[0]), cmp.Or(p.Name, parts[len(parts)-1])
	default:
		return worker.Fail(api.ReasonInvalid,
			"this is no object: name the target kind/namespace/name or kind/name, or give the stage a kind")
	}
	return nil
}

func several(p spec.WaitParams) bool { return p.Selector != "" || p.MinReady > 0 }

// locate looks the kind up. It does so at each look, since a definition can come and go.
func (t *try) locate(ctx context.Context) (err error) {
	kind, err := t.Client.FindKind(ctx, t.apiVersion, t.kind)
	if err == nil {
		t.in = t.collection(kind, t.namespace)
	}
	return err
}

func (a *Actions) collection(kind cluster.Kind, namespace string) cluster.Collection {
	if !kind.Namespaced {
		return cluster.Collection{Kind: kind}
	}
	return cluster.Collection{Kind: kind, Namespace: cmp.Or(namespace, a.Client.Namespace)}
}

// withoutKind answers for an error of locate. An object that is to be absent is so if its kind has gone, but a name that
// never was a kind's may be mistyped, and an object may only have moved to another version.
func (t *try) withoutKind(ctx context.Context, err error, absent bool) error {
	if !errors.Is(err, cluster.ErrNoKind) {
		return err
	}
	moved, unread := t.elsewhere(ctx)
	wasKind := strings.Contains(t.apiVersion, "/") || t.uid != "" || t.in.Name != ""
	switch {
	case unread != nil:
		return unread
	case absent && wasKind && moved == "":
		return t.settle(gone(err.Error()))
	}
	return worker.Waiting("%v%s", err, moved)
}

// elsewhere says, as the end of a sentence, in which other version the cluster has a manifest's kind, if in any.
func (t *try) elsewhere(ctx context.Context) (string, error) {
	if t.apiVersion == "" {
		return "", nil
	}
	name := t.kind // a built-in one may have left its group, as Ingress left extensions
	if group, _, _ := strings.Cut(t.apiVersion, "/"); t.definable() {
		name += "." + group
	}
	kind, err := t.Client.FindKind(ctx, "", name)
	switch {
	case err == nil:
		return fmt.Sprintf(", but has %s in %s", kind.Name, kind.GroupVersion()), nil
	case errors.Is(err, cluster.ErrNoKind):
		return "", nil
	}
	return "", err
}

// definable tells whether a definition could add a manifest's kind. The group of a custom resource must have a dot.
func (t *try) definable() bool { return strings.Contains(t.apiVersion, ".") }

// await judges what the cache holds. The API server itself is asked when nothing else will do: for the look that
// decides, for a failure, and for a success that the cache may know only from before the wait began.
//
// With askFirst it is asked before the cache is, which spares a watch for what is settled at once.
func (t *try) await(every action.Duration, askFirst bool, judge func(reader) (ready.Verdict, error)) error {
	if once := t.task.Last() || t.task.Check; once || (askFirst && !t.asked) {
		verdict, err := judge(t.Client)
		if err != nil {
			return err
		}
		if t.asked = true; once || verdict.State != ready.Waiting {
			return t.settle(verdict)
		}
	}
	view := &cache.View{Cache: t.Cache, Target: t.task.Target, Every: time.Duration(every), Since: t.since}
	verdict, err := judge(view)
	if err == nil && (verdict.State == ready.Failed || (verdict.State == ready.Ready && view.Stale)) {
		verdict, err = judge(t.Client)
	}
	if err != nil {
		return err
	}
	return t.settle(verdict)
}

func (t *try) settle(verdict ready.Verdict) error {
	switch {
	case verdict.State == ready.Ready:
		t.task.Say("%s", verdict.Message)
		return nil
	case verdict.State == ready.Failed && !t.task.Check:
		return worker.Fail(verdict.Reason, "%s", verdict.Message)
	}
	return worker.Waiting("%s", verdict.Message)
}
