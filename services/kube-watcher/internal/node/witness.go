package node

import (
	"context"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/kube-watcher/internal/cluster"
	"github.com/muster-fleet/muster/services/kube-watcher/spec"
)

// renewalsNeeded is how often a kubelet must renew its Lease to vouch for a status that has not changed. One renewal is
// too few: a kubelet that has just started may renew its Lease before it has replaced the status of the last boot.
const renewalsNeeded = 2

// Witness decides whether a node's Ready condition describes the present. A node keeps that condition for most of a minute
// after its machine has gone down. So Witness waits for the kubelet to post another status, or to renew its Lease.
//
// It compares each value only with an earlier reading of that value, so no two clocks need to agree. The zero Witness is
// ready for use. Losing one only makes the wait longer.
type Witness struct {
	// Satisfied is set once a call of Observe has had no doubt.
	Satisfied bool

	firstStatus string // describes the Ready condition at the first reading; empty before that
	leaseRead   bool
	renewTime   string // from the latest reading of the Lease
	renewals    int
}

// BeginWatching must be called once in a try, before the first Observe. A Witness needs several looks. So a worker that
// has taken the try over asks for the full timeout again, instead of blaming a node that nobody has watched.
func BeginWatching(t *worker.Task) error {
	if t.Inherited && t.Last() {
		return worker.Fail(api.ReasonInterrupted, "timed out because no kube-watcher was running to hear from the kubelet")
	}
	t.StartOver()
	return nil
}

// Boot says which boot a node must be running. The zero Boot matches any boot.
type Boot struct {
	id      string // from the stage that rebooted the machine
	drained string // from the drain, or empty
}

// ExpectedBoot returns the boot that earlier stages have given for the target. It returns the zero Boot if no stage has
// rebooted the target, or if ignore is set.
func ExpectedBoot(t *worker.Task, ignore bool) Boot {
	id, _ := t.Inputs[spec.BootID].(string)
	drained, _ := t.Inputs[spec.DrainedBootID].(string)
	if id = strings.TrimSpace(id); id == "" || ignore {
		return Boot{}
	}
	return Boot{id, drained}
}

// matches also accepts any other boot that began after the drain. Rebooting a machine once more is a common repair, and
// must not hold up the retry.
func (b Boot) matches(id string) bool {
	return b.id == "" || strings.EqualFold(id, b.id) || (b.drained != "" && id != "" && id != b.drained)
}

// Observe reads a node, which is nil if it does not exist. doubt is empty if the node is Ready, its kubelet has been
// heard from since the first call, and it runs the expected boot.
func (w *Witness) Observe(
	ctx context.Context, c *cluster.Client, name string, boot Boot,
) (node *corev1.Node, doubt string, _ error) {
	// The Lease is read first, so that the status is at least as recent as the renewals that vouch for it.
	leaseErr := w.countRenewals(ctx, c, name)
	if leaseErr != nil && !apierrors.IsForbidden(leaseErr) {
		return nil, "", leaseErr
	}
	node, err := read(ctx, c, name)
	switch {
	case err != nil:
		return nil, "", err
	case node == nil:
		w.firstStatus = "absent"
		return nil, "the cluster has no node " + name, nil
	}
	condition := readyCondition(node)
	status := fmt.Sprint(condition.Status, condition.LastHeartbeatTime.Unix(), node.Status.NodeInfo.BootID)
	if w.firstStatus == "" {
		w.firstStatus = status
	}
	heard := status != w.firstStatus || w.renewals >= renewalsNeeded
	otherBoot := !boot.matches(node.Status.NodeInfo.BootID)
	switch {
	case notReady(node) != "":
		doubt = notReady(node)
	case otherBoot && heard:
		doubt = fmt.Sprintf("the kubelet reports the boot id %.40q, not %.40q "+
			"(if the machine has rebooted again, set ignore_boot_id: true)", node.Status.NodeInfo.BootID, boot.id)
	case otherBoot:
		doubt = "the node's Ready is from before the reboot"
	case !heard && leaseErr != nil:
		doubt = fmt.Sprintf("the node's Ready may be from before a reboot, and its Lease cannot be read (%v)", leaseErr)
	case !heard:
		doubt = "the node's Ready may be from before a reboot: waiting to hear from its kubelet"
	}
	w.Satisfied = w.Satisfied || doubt == ""
	return node, doubt, nil
}

func (w *Witness) countRenewals(ctx context.Context, c *cluster.Client, name string) error {
	if w.renewals >= renewalsNeeded {
		return nil
	}
	lease, err := c.Get(ctx, cluster.NodeLeases, name)
	if lease == nil || err != nil {
		return err
	}
	renewTime, _, _ := unstructured.NestedString(lease.Object, "spec", "renewTime")
	if w.leaseRead && renewTime != w.renewTime {
		w.renewals++
	}
	w.leaseRead, w.renewTime = true, renewTime
	return nil
}
