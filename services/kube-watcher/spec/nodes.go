package spec

import (
	"time"

	"github.com/muster-fleet/muster/pkg/action"
)

// The actions that take a node out of service and bring it back. A target is a host, or is named node/NAME.
var (
	// Drain cordons a node, evicts its pods within their disruption budgets, and waits until they are gone.
	//
	// A target is a host, or `node/NAME`. Before it cordons the node, muster checks that it has the consent and the right
	// to evict each pod. Static pods stay, and a pod that has finished or is terminating needs no consent. `muster logs`
	// lists the evicted pods. The dry runs of `--check` take nothing from a budget.
	//
	// `muster why` names a budget that holds the drain up. On a dead node, pods never finish terminating, so the drain
	// times out.
	//
	// A pod that tolerates the cordon may arrive during the drain. Such pods stay, and the result names them. A reboot
	// would stop them, so the drain waits until their budgets can spare them all. muster does not see a pod that arrives
	// later.
	Drain = action.Spec[DrainParams]{
		Name: "k8s.drain", Service: service, Effect: action.Changes, Timeout: 15 * time.Minute,
		Outputs:     []string{CordonedNode, DrainedBootID},
		PlanReasons: []string{ReasonNeedsConsent, ReasonNoNode},
		Defaults:    DrainParams{WaitSleep: k8sWaitSleep},
	}
	// Uncordon waits until a node's kubelet reports Ready, and then makes the node schedulable. It leaves cordoned a node
	// that k8s.drain did not cordon.
	Uncordon = action.Spec[UncordonParams]{
		Name: "k8s.uncordon", Service: service, Effect: action.Changes, Timeout: 10 * time.Minute,
		Inputs:   []string{BootID, CordonedNode, DrainedBootID},
		Defaults: UncordonParams{WaitSleep: k8sWaitSleep},
	}
)

// The outputs of earlier stages that k8s.uncordon and k8s.wait take as inputs.
const (
	// BootID is the id of the new boot, from an action that reboots a host.
	BootID = "boot_id"
	// CordonedNode is the node's name if k8s.drain has cordoned it. It is empty if the cordon is someone else's.
	CordonedNode = "cordoned_node"
	// DrainedBootID is the boot id that the node had when k8s.drain last read it.
	DrainedBootID = "drained_boot_id"
)

// DrainParams are the parameters of k8s.drain.
type DrainParams struct {
	// Name is the node's name. It defaults to the target's name, in lower case.
	Name string `json:"name"`
	// ShortName cuts the target's name at its first dot, so the host cmp01.dc1.example means the node cmp01.
	ShortName bool `json:"short_name"`
	// IgnoreDaemonSets lets the drain go on although the pods of DaemonSets stay on the node.
	IgnoreDaemonSets bool `json:"ignore_daemonsets"`
	// DeleteEmptyDirData allows evicting pods that have an emptyDir volume. The data in those volumes is lost.
	DeleteEmptyDirData bool `json:"delete_emptydir_data"`
	// Force allows evicting pods that no controller will replace. It does not override a disruption budget.
	Force bool `json:"force"`
	// WaitSleep is the pause between polls, and between attempts to evict a pod.
	WaitSleep action.Duration `json:"wait_sleep"`
}

// Validate checks the parameters.
func (p *DrainParams) Validate() error { return checkWaitSleep(p.WaitSleep) }

// UncordonParams are the parameters of k8s.uncordon.
type UncordonParams struct {
	// Name is the node's name. It defaults to the target's name, in lower case.
	Name string `json:"name"`
	// ShortName cuts the target's name at its first dot, so the host cmp01.dc1.example means the node cmp01.
	ShortName bool `json:"short_name"`
	// IgnoreBootID accepts a node whose boot id differs from the boot_id that an earlier stage gave.
	IgnoreBootID bool `json:"ignore_boot_id"`
	// WaitSleep is the pause between polls.
	WaitSleep action.Duration `json:"wait_sleep"`
}

// Validate checks the parameters.
func (p *UncordonParams) Validate() error { return checkWaitSleep(p.WaitSleep) }
