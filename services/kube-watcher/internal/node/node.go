// Package node implements k8s.drain and k8s.uncordon, and decides whether a node's Ready condition is recent enough to
// be believed. It always reads from the API server, never from the cache.
package node

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/kube-watcher/internal/cluster"
	"github.com/muster-fleet/muster/services/kube-watcher/spec"
)

// Actions implements the actions for one cluster.
type Actions struct{ Client *cluster.Client }

// nameOf returns the name of the node that a target stands for. name and short are the stage's name and short_name.
func nameOf(target, name string, short bool) (string, error) {
	if name == "" {
		name = strings.ToLower(target) // a kubelet registers its host name in lower case
		if kind, rest, isObject := strings.Cut(name, "/"); isObject && slices.Contains([]string{"node", "nodes", "no"}, kind) {
			name = rest
		} else if short {
			name, _, _ = strings.Cut(name, ".")
		}
	}
	if len(validation.IsDNS1123Subdomain(name)) > 0 {
		return "", worker.Fail(api.ReasonInvalid,
			"%.80q cannot be a node's name: name the target as its host or as node/NAME, or give the stage a name", name)
	}
	return name, nil
}

// read returns a node, or nil if it does not exist.
func read(ctx context.Context, c *cluster.Client, name string) (*corev1.Node, error) {
	o, err := c.Get(ctx, cluster.Nodes, name)
	if o == nil || err != nil {
		return nil, err
	}
	return convert[corev1.Node](o)
}

func convert[T any](o *cluster.Object) (*T, error) {
	typed := new(T)
	return typed, runtime.DefaultUnstructuredConverter.FromUnstructured(o.Object, typed)
}

// readyCondition returns a node's Ready condition. Its status is Unknown if the node has none.
func readyCondition(node *corev1.Node) corev1.NodeCondition {
	for _, c := range node.Status.Conditions {
		if c.Type == corev1.NodeReady {
			return c
		}
	}
	return corev1.NodeCondition{Status: corev1.ConditionUnknown}
}

// notReady says why a node is not ready. It returns "" for a node that is.
func notReady(node *corev1.Node) string {
	c := readyCondition(node)
	if c.Status == corev1.ConditionTrue {
		return ""
	}
	return "the node is not Ready (" + cmp.Or(c.Message, c.Reason, "Ready is "+string(c.Status)) + ")"
}

// permanent returns the try's failure if the server has refused a write for good. Otherwise it returns nil.
func permanent(err error) error {
	switch cluster.Status(err).Code {
	case http.StatusForbidden:
		return worker.Fail(spec.ReasonForbidden, "%v", err)
	case http.StatusBadRequest, http.StatusUnprocessableEntity, http.StatusMethodNotAllowed:
		return worker.Fail(spec.ReasonRejected, "%v", err)
	}
	return nil
}
