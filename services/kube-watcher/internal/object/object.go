// Package object implements k8s.apply, k8s.wait and k8s.delete. Each finds the object that a target stands for, writes
// to it if necessary, and waits for the result.
//
// The worker calls an action repeatedly until the try succeeds, fails or times out. Each call is a "look". When the
// timeout has passed there is one last look, whose answer is final.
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
	"github.com/muster-fleet/muster/services/kube-watcher/internal/node"
	"github.com/muster-fleet/muster/services/kube-watcher/internal/ready"
	"github.com/muster-fleet/muster/services/kube-watcher/spec"
)

// Actions implements the actions for one cluster.
type Actions struct {
	Client *cluster.Client
	Cache  *cache.Cache

	openTimes openTimes
}

// reader reads objects, either from the API server or from the cache.
type reader interface {
	Get(ctx context.Context, in cluster.Collection, name string) (*cluster.Object, error)
	List(ctx context.Context, in cluster.Collection, selector labels.Selector) ([]*cluster.Object, error)
}

// try is the state that one try keeps between calls of its action. A worker that takes over the try starts without this
// state. It rebuilds the state from the cluster, and from the values that Task.Remember stored in the run's log.
type try struct {
	*Actions
	task *worker.Task

	// The object that the target stands for. kind is spelt as in the plan, so it may be a plural or a short name.
	apiVersion, kind, namespace, name string
	manifest                          []byte
	runsOnce                          bool
	// in is the collection that holds the object. resolveKind sets it.
	in cluster.Collection

	uid     types.UID // the UID of the object, once it is known
	written bool      // the apply or the delete is done, and only the wait remains
	// applied is the object as k8s.apply left it. lastSeen is the latest state of the object that the wait has read.
	applied, lastSeen *cluster.Object
	// retryableErr is the error of the last failed write, if that error was temporary, such as a timeout or a 500.
	retryableErr error
	// waitStart is when the wait began: when the try opened, or after its write.
	waitStart time.Time
	// askedServer is set once the wait has read from the API server directly.
	askedServer bool
	// witnesses has an entry for each Node that the wait has seen. It is nil unless a Node may have been rebooted.
	witnesses map[string]*node.Witness
}

// loadTry returns the try's state. On the first call for a try it creates that state, and works out which object the
// target stands for.
func (a *Actions) loadTry(t *worker.Task, p spec.WaitParams) (*try, error) {
	state := worker.Memory[try](t)
	if state.task != nil {
		return state, nil
	}
	fresh := try{Actions: a, task: t, kind: p.Kind, namespace: p.Namespace, name: p.Name, uid: types.UID(p.UID)}
	if err := fresh.identify(p); err != nil {
		return nil, err
	}
	for _, part := range []string{fresh.namespace, fresh.name} {
		if problems := rest.IsValidPathSegmentName(part); len(problems) > 0 {
			return nil, worker.Fail(api.ReasonInvalid, "%.80q is not a valid name or namespace: it %s", part, problems[0])
		}
	}
	fresh.waitStart = a.openTimes.of(t)
	*state = fresh
	return state, nil
}

// identify sets the object's kind, namespace and name from the manifest, the other parameters or the target's name.
func (t *try) identify(p spec.WaitParams) error {
	parts := strings.Split(t.task.Target, "/")
	if len(parts) == 3 {
		t.namespace = cmp.Or(parts[1], t.namespace)
	}
	switch {
	case p.Manifest != nil:
		text, _ := p.Manifest.(string) // references are resolved by now, so Validate has ensured a string
		o, err := manifest.Parse(text)
		if err != nil {
			return worker.Fail(api.ReasonInvalid, "manifest: %v", err)
		}
		t.apiVersion, t.kind, t.namespace, t.name = o.APIVersion, o.Kind, cmp.Or(o.Namespace, t.namespace), o.Name
		t.runsOnce = runsOnce(o.APIVersion, o.Kind, o.Text)
		t.manifest = o.Text
		if t.isSecret() {
			t.manifest = withoutStringData(o.Text)
			conceal(t.task, t.manifest)
		}
	case isMultiObject(p), p.Kind != "" && p.Name != "":
		// The parameters say everything, so the target's name is not needed.
	case len(parts) == 1 && p.Kind != "":
		t.name = strings.ToLower(parts[0]) // a kubelet registers its host name in lower case
		if p.ShortName {
			t.name, _, _ = strings.Cut(t.name, ".")
		}
	case (len(parts) == 2 || len(parts) == 3) && parts[len(parts)-1] != "":
		t.kind, t.name = cmp.Or(p.Kind, parts[0]), cmp.Or(p.Name, parts[len(parts)-1])
	default:
		return worker.Fail(api.ReasonInvalid,
			"cannot tell which object is meant: name the target kind/namespace/name or kind/name, or give the stage a kind")
	}
	return nil
}

// isMultiObject reports whether the target stands for all matching objects instead of for one object.
func isMultiObject(p spec.WaitParams) bool { return p.Selector != "" || p.MinReady > 0 }

// resolveKind looks up the object's kind, and sets t.in. It runs on every call of an action, because a
// CustomResourceDefinition can be created or deleted at any time.
func (t *try) resolveKind(ctx context.Context) (err error) {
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

// handleKindError turns an error of resolveKind into the action's result. If the kind does not exist, the try normally
// waits for the kind to appear.
//
// If the try wants the object to be absent, a missing kind counts as success, with two exceptions:
//   - Nothing shows that the kind ever existed, so its name may be a typo.
//   - The kind exists in another API version, so the object may still be there.
func (t *try) handleKindError(ctx context.Context, err error, absent bool) error {
	if !errors.Is(err, cluster.ErrNoKind) {
		return err
	}
	moved, lookupErr := t.otherVersion(ctx)
	wasKind := strings.Contains(t.apiVersion, "/") || t.uid != "" || t.in.Name != ""
	switch {
	case lookupErr != nil:
		return lookupErr
	case absent && wasKind && moved == "":
		return t.answer(gone(err.Error()))
	}
	return worker.Waiting("%v%s", err, moved)
}

// otherVersion checks whether the cluster has the manifest's kind in a different API version. If so, it returns text to
// append to an error, such as ", but has Ingress in networking.k8s.io/v1". Otherwise it returns "".
func (t *try) otherVersion(ctx context.Context) (string, error) {
	if t.apiVersion == "" {
		return "", nil
	}
	// Search all groups for a built-in kind, because it may have moved, as Ingress moved out of extensions.
	name := t.kind
	if group, _, _ := strings.Cut(t.apiVersion, "/"); t.mayBeCustom() {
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

// mayBeCustom reports whether the manifest's kind could be a custom resource. The API group of a custom resource always
// contains a dot.
func (t *try) mayBeCustom() bool { return strings.Contains(t.apiVersion, ".") }

// await calls judge, and turns its verdict into the action's result. judge normally reads from the cache. It reads from
// the API server instead:
//   - on the final call after the try's timeout, and under --check;
//   - to confirm a failure that the cache shows;
//   - to confirm a success, if the cached data may be stale.
//
// If askFirst is set, the wait starts by asking the API server. That avoids starting a watch for an object whose
// outcome is already decided.
func (t *try) await(pollInterval action.Duration, askFirst bool, judge func(reader) (ready.Verdict, error)) error {
	final := t.task.Last() || t.task.Check
	if final || (askFirst && !t.askedServer) {
		verdict, err := judge(t.Client)
		if err != nil {
			return err
		}
		t.askedServer = true
		if final || verdict.State != ready.Waiting {
			return t.answer(verdict)
		}
	}
	view := &cache.View{Cache: t.Cache, Target: t.task.Target, PollInterval: time.Duration(pollInterval), Since: t.waitStart}
	verdict, err := judge(view)
	if err == nil && (verdict.State == ready.Failed || (verdict.State == ready.Ready && view.Stale)) {
		verdict, err = judge(t.Client)
	}
	if err != nil {
		return err
	}
	return t.answer(verdict)
}

// answer converts a verdict to the result of a worker.Func. Under --check, a failed object is reported as still
// waiting.
func (t *try) answer(verdict ready.Verdict) error {
	switch {
	case verdict.State == ready.Ready:
		t.task.Say("%s", verdict.Message)
		return nil
	case verdict.State == ready.Failed && !t.task.Check:
		return worker.Fail(verdict.Reason, "%s", verdict.Message)
	}
	return worker.Waiting("%s", verdict.Message)
}
