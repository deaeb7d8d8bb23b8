package object

import (
	"context"
	"slices"
	"strings"

	"github.com/muster-fleet/muster/pkg/plan"
	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/kube-watcher/internal/cluster"
	"github.com/muster-fleet/muster/services/kube-watcher/internal/node"
	"github.com/muster-fleet/muster/services/kube-watcher/internal/ready"
	"github.com/muster-fleet/muster/services/kube-watcher/spec"
)

// expectReboots prepares a wait for Ready nodes to distrust a Ready from before a reboot. It does nothing for any other
// wait, or if no earlier stage could have rebooted a machine.
func (t *try) expectReboots(ctx context.Context, p spec.WaitParams) error {
	wantsReady := p.Condition.Type == "" || (strings.EqualFold(p.Condition.Type, "Ready") && p.Condition.Status == "True")
	isNode := t.in.GroupVersionResource == cluster.Nodes.GroupVersionResource
	if !isNode || p.State != spec.StatePresent || !wantsReady || t.task.Check || t.witnesses != nil {
		return nil
	}
	possible, err := worker.FromPlan(ctx, t.task, func(p *plan.Plan) bool { return mayFollowReboot(p, t.task.Stage) })
	if err != nil || (!possible && node.ExpectedBoot(t.task, false) == node.Boot{}) {
		return err
	}
	t.witnesses = map[string]*node.Witness{}
	return node.BeginWatching(t.task)
}

// mayFollowReboot reports whether any action other than Kubernetes' own runs before a stage. An action on other targets
// counts too: it may reboot the node's hypervisor, or know the node by another name.
func mayFollowReboot(p *plan.Plan, stage string) bool {
	index := func(name string) int {
		return slices.IndexFunc(p.Stages, func(s plan.Stage) bool { return s.Name == name })
	}
	own := index(stage)
	earlier := slices.Clone(p.Stages[own].After)
	if name := p.Stages[own].Block; name != "" {
		block := p.Stages[index(name)]
		earlier = slices.Concat(block.After, block.Inner[:slices.Index(block.Inner, own)])
	}
	for next := 0; next < len(earlier); next++ {
		s := p.Stages[earlier[next]]
		if !s.IsBlock() && !strings.HasPrefix(s.Action, "k8s.") {
			return true
		}
		for _, i := range slices.Concat(s.After, s.Inner) {
			if !slices.Contains(earlier, i) {
				earlier = append(earlier, i)
			}
		}
	}
	return false
}

// judgeRebootedNode turns a Ready verdict on a node into Waiting, unless the node's kubelet has confirmed it.
func (t *try) judgeRebootedNode(
	ctx context.Context, name string, verdict ready.Verdict, p spec.WaitParams,
) (ready.Verdict, error) {
	if t.witnesses[name] == nil {
		t.witnesses[name] = &node.Witness{} // its first reading is taken even if the node is not ready
	} else if verdict.State != ready.Ready || t.witnesses[name].Satisfied {
		return verdict, nil
	}
	boot := node.ExpectedBoot(t.task, p.IgnoreBootID || isMultiObject(p))
	_, doubt, err := t.witnesses[name].Observe(ctx, t.Client, name, boot)
	if doubt != "" && verdict.State == ready.Ready {
		return notYet("%s", doubt), nil
	}
	return verdict, err
}
