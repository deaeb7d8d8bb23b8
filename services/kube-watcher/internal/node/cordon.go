package node

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/kube-watcher/internal/cluster"
)

// otherCordoner names whoever other than muster has cordoned a node. It returns "" if the node is schedulable, or if the
// cordon is muster's alone.
//
// The answer comes from the node's managedFields, where the API server records who set spec.unschedulable. The server
// drops that record when anyone uncordons the node. An annotation would stay, and would claim the next person's cordon.
func otherCordoner(node *corev1.Node) string {
	var managers []string
	for _, entry := range node.ManagedFields {
		var owned struct {
			Spec map[string]any `json:"f:spec"`
		}
		if entry.FieldsV1 == nil || json.Unmarshal(entry.FieldsV1.GetRawBytes(), &owned) != nil {
			continue
		}
		if _, ok := owned.Spec["f:unschedulable"]; ok {
			managers = append(managers, entry.Manager)
		}
	}
	switch {
	case !node.Spec.Unschedulable:
		return ""
	case len(managers) == 0:
		return "someone else"
	}
	return strings.Join(slices.DeleteFunc(managers, func(m string) bool { return m == cluster.CordonManager }), " and ")
}

// changeNode cordons or uncordons a node by calling write, and reports that as the change key. Under --check it makes a
// dry run.
func changeNode(t *worker.Task, key string, write func(dry bool) error) error {
	send := func() error {
		err := write(t.Check)
		switch {
		case apierrors.IsConflict(err) && t.Check:
			return nil // the server checks rights first, and a real run would read the node again
		case apierrors.IsConflict(err), apierrors.IsNotFound(err):
			return worker.Waiting("the node changed while muster was writing to it")
		}
		return cmp.Or(permanent(err), err)
	}
	if t.Check {
		if err := send(); err != nil {
			return err
		}
	}
	return t.Change(key, true, send)
}
