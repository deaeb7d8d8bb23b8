package cluster

import (
	"context"
	"encoding/json"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
)

// CordonManager is the field manager name under which muster cordons a node. It differs from Manager, so that applying a
// Node's manifest does not lift a cordon.
const CordonManager = "muster-drain"

// The collections that are read to drain a node, and to tell whether its kubelet is running.
var (
	Nodes = Collection{Kind: Kind{
		GroupVersionResource: schema.GroupVersionResource{Version: "v1", Resource: "nodes"}, Name: "Node", HasStatus: true,
	}}
	NodeLeases = Collection{Namespace: "kube-node-lease", Kind: Kind{
		GroupVersionResource: schema.GroupVersionResource{Group: "coordination.k8s.io", Version: "v1", Resource: "leases"},
		Name:                 "Lease", Namespaced: true,
	}}
)

// PodsOn returns the pods of all namespaces that are bound to a node.
func (c *Client) PodsOn(ctx context.Context, node string) ([]*Object, error) {
	onNode := fields.OneTermEqualSelector("spec.nodeName", node)
	pods, _, err := c.list(ctx, Collection{Kind: Pods}, metav1.ListOptions{FieldSelector: onNode.String()})
	return pods, err
}

// Cordon makes a node unschedulable. In the same write, the server records CordonManager as the owner of that field. It
// is a server-side apply, because no other kind of write is recorded on an object that has no managedFields yet.
//
// The server answers with a conflict if the node has changed since it was read.
func (c *Client) Cordon(ctx context.Context, node metav1.Object, dry bool) error {
	_, err := c.patch(ctx, Nodes, node.GetName(), types.ApplyPatchType, map[string]any{
		"apiVersion": "v1", "kind": "Node",
		"metadata": map[string]any{"name": node.GetName(), "uid": node.GetUID(), "resourceVersion": node.GetResourceVersion()},
		"spec":     map[string]any{"unschedulable": true},
	}, metav1.PatchOptions{FieldManager: CordonManager, Force: new(true), DryRun: dryRun(dry)})
	return err
}

// Uncordon makes a node schedulable. The server answers with a conflict if the node has changed since it was read.
func (c *Client) Uncordon(ctx context.Context, node metav1.Object, dry bool) error {
	_, err := c.patch(ctx, Nodes, node.GetName(), types.MergePatchType, map[string]any{
		"metadata": map[string]any{"resourceVersion": node.GetResourceVersion()},
		"spec":     map[string]any{"unschedulable": nil},
	}, metav1.PatchOptions{FieldManager: CordonManager, DryRun: dryRun(dry)})
	return err
}

// Evict asks the server to delete the pod that has this pod's UID, if its disruption budget allows that. Success means
// that the deletion has begun. A dry run takes nothing from the budget.
func (c *Client) Evict(ctx context.Context, pod metav1.Object, dry bool) error {
	body, err := json.Marshal(map[string]any{
		"apiVersion": "policy/v1", "kind": "Eviction",
		"metadata": map[string]any{"namespace": pod.GetNamespace(), "name": pod.GetName()},
		"deleteOptions": metav1.DeleteOptions{
			Preconditions: metav1.NewUIDPreconditions(string(pod.GetUID())), DryRun: dryRun(dry),
		},
	})
	if err != nil {
		return err
	}
	request := c.rest.Post().AbsPath("/api/v1/namespaces", pod.GetNamespace(), "pods", pod.GetName(), "eviction").
		SetHeader("Content-Type", "application/json").Body(body).
		MaxRetries(0) // client-go would otherwise sleep through a budget's Retry-After, and hide the budget's name
	if dry {
		request.Param("dryRun", metav1.DryRunAll)
	}
	_, err = send(ctx, c, func(ctx context.Context) (any, error) { return nil, request.Do(ctx).Error() })
	return err
}
