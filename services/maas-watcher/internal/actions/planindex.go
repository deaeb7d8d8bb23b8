package actions

import (
	"context"
	"net/netip"
	"slices"
	"strings"

	"github.com/muster-fleet/muster/pkg/plan"
	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/maas-watcher/internal/machines"
	"github.com/muster-fleet/muster/services/maas-watcher/spec"
)

// planIndex summarises what the whole plan asks of this MAAS, so that an action on one target can avoid conflicts with
// other targets. It also covers the targets that a stage ignores or that --limit leaves out, because their machines and
// addresses must be left alone.
type planIndex struct {
	// byHostname lists the targets of all MAAS stages, by lower-case short name.
	byHostname map[string][]string
	// byMAC lists the targets that the plan enlists, by MAC address.
	byMAC map[string][]string
	// linkAddresses holds the addresses of the plan's static links. targetAddresses holds the addresses of its targets.
	linkAddresses, targetAddresses map[netip.Addr]bool
	// skipsBMC holds the targets that are enlisted with skip_bmc_config.
	skipsBMC map[string]bool
	// releasedEarlier holds the targets that are released by a stage before the current stage.
	releasedEarlier map[string]bool
}

func indexPlan(ctx context.Context, t *worker.Task) (*planIndex, error) {
	return worker.FromPlan(ctx, t, func(p *plan.Plan) *planIndex {
		idx := &planIndex{
			byHostname: map[string][]string{}, byMAC: map[string][]string{}, linkAddresses: map[netip.Addr]bool{},
			targetAddresses: map[netip.Addr]bool{}, skipsBMC: map[string]bool{}, releasedEarlier: map[string]bool{},
		}
		own := slices.IndexFunc(p.Stages, func(s plan.Stage) bool { return s.Name == t.Stage })
		earlier := p.Earlier(own)
		for i, stage := range p.Stages {
			if strings.HasPrefix(stage.Action, "maas.") && stage.Via == p.Stages[own].Via {
				idx.addStage(p, i, earlier[i])
			}
		}
		for _, target := range p.Targets {
			addAddress(idx.targetAddresses, target.Address)
		}
		return idx
	})
}

// addStage adds a stage's targets to the index. It ignores errors in decoding a target's parameters, because the
// target's own try reports them.
func (idx *planIndex) addStage(p *plan.Plan, stage int, isEarlier bool) {
	ignored := map[int]bool{}
	for _, target := range p.Stages[stage].Ignored {
		ignored[target] = true
	}
	for _, target := range p.Stages[stage].Targets {
		name := p.Targets[target].Name
		addOnce(idx.byHostname, hostnameKey(name), name)
		switch p.Stages[stage].Action {
		case spec.Enlist.Name:
			params, _ := spec.Enlist.Decode(p.Params(stage, target))
			for _, mac := range params.PXEInterfaceMAC {
				addOnce(idx.byMAC, mac, name)
			}
			idx.skipsBMC[name] = idx.skipsBMC[name] || params.SkipBMCConfig
		case spec.Configure.Name:
			params, _ := spec.Configure.Decode(p.Params(stage, target))
			for _, nic := range params.Interfaces {
				addAddress(idx.linkAddresses, nic.IP)
			}
		case spec.Release.Name:
			if isEarlier && !ignored[target] {
				idx.releasedEarlier[name] = true
			}
		}
	}
}

func hostnameKey(target string) string { return strings.ToLower(machines.Hostname(target)) }

func addOnce(lists map[string][]string, key, name string) {
	if !slices.Contains(lists[key], name) {
		lists[key] = append(lists[key], name)
	}
}

func addAddress(set map[netip.Addr]bool, text string) {
	if address, err := netip.ParseAddr(text); err == nil {
		set[address] = true
	}
}
