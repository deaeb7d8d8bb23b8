package object

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/muster-fleet/muster/internal/backend/manifest"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/kube-watcher/internal/cluster"
	"github.com/muster-fleet/muster/services/kube-watcher/internal/ready"
	"github.com/muster-fleet/muster/services/kube-watcher/spec"
)

// Find implements the k8s source: it returns a target for each object that matches the query. Each target carries its
// object's UID, so that no stage deletes a later object of the same name.
func (a *Actions) Find(ctx context.Context, q spec.Query) ([]api.Found, error) {
	selector, err := parseSelector(q.Selector)
	if err != nil {
		return nil, err
	}
	kind, err := a.Client.FindKind(ctx, "", q.Kind)
	if errors.Is(err, cluster.ErrNoKind) {
		return nil, worker.Fail(api.ReasonInvalid, "%v", err)
	}
	if err != nil {
		return nil, err
	}
	in := a.collection(kind, q.Namespace)
	if q.AllNamespaces {
		in.Namespace = ""
	}
	objects, err := a.Client.List(ctx, in, selector)
	found := make([]api.Found, len(objects))
	for i, o := range objects {
		identity := map[string]any{
			"kind": strings.TrimSuffix(kind.Name+"."+kind.Group, "."), "name": o.GetName(), "uid": o.GetUID(),
		}
		if kind.Namespaced {
			identity["namespace"] = o.GetNamespace()
		}
		waitParams := maps.Clone(identity)
		if owner := ready.Owner(o); owner != "" {
			waitParams["owner"] = owner
		}
		found[i] = api.Found{
			Name:   manifest.TargetName(kind.Name, o.GetNamespace(), o.GetName()),
			Labels: manifest.TargetLabels(kind.Name, o.GetNamespace(), o.GetLabels()),
			With:   map[string]map[string]any{spec.Wait.Name: waitParams, spec.Delete.Name: identity},
		}
		if node, _, _ := unstructured.NestedString(o.Object, "spec", "nodeName"); node != "" {
			found[i].Labels["node"] = node
		}
	}
	slices.SortFunc(found, func(a, b api.Found) int { return cmp.Compare(a.Name, b.Name) })
	return found, err
}

// Publisher returns a callback for the cache's OnChange. The callback publishes muster.event.object.status.<name>
// whenever an object moves between ready, waiting, failed and absent.
func Publisher(w *worker.Worker) func(in cluster.Collection, before, after *cluster.Object) {
	return func(in cluster.Collection, before, after *cluster.Object) {
		judge := func(o *cluster.Object) ready.Verdict {
			if o == nil {
				return ready.Verdict{State: spec.StateAbsent}
			}
			return ready.Judge(o, in.HasStatus)
		}
		if was, is := judge(before), judge(after); was.State != is.State {
			name := manifest.TargetName(in.Name, in.Namespace, cmp.Or(after, before).GetName())
			w.Publish(api.WhatStatus, name, api.Fact{State: string(is.State), Previous: string(was.State), Message: is.Message})
		}
	}
}
