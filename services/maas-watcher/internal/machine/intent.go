package machine

import (
	"context"
	"net/netip"
	"slices"
	"strings"

	"github.com/muster-fleet/muster/pkg/plan"
	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/maas-watcher/internal/fleet"
	"github.com/muster-fleet/muster/services/maas-watcher/spec"
)

// intent is what the whole plan asks of this MAAS, as far as one target's work depends on it. It includes the targets
// that a stage ignores or that --limit leaves out: their machines and addresses are the very ones to be spared.
type intent struct {
	// byHostname holds the targets of MAAS stages by their short names, in lower case.
	byHostname map[string][]string
	// byMAC holds the targets that are enlisted with each MAC address.
	byMAC map[string][]string
	// linked holds the addresses that static links name, and addressed those that targets have.
	linked, addressed map[netip.Addr]bool
	// skipsBMC holds the targets that are enlisted with skip_bmc_config.
	skipsBMC map[string]bool
	// released holds the targets that an earlier stage than this one releases.
	released map[string]bool
}

func intentOf(ctx context.Context, t *worker.Task) (*intent, error) {
	return worker.FromPlan(ctx, t, func(p *plan.Plan) *intent {
		in := &intent{
			byHostname: map[string][]string{}, byMAC: map[string][]string{}, linked: map[netip.Addr]bool{},
			addressed: map[netip.Addr]bool{}, skipsBMC: map[string]bool{}, released: map[string]bool{},
		}
		own := slices.IndexFunc(p.Stages, func(s plan.Stage) bool { return s.Name == t.Stage })
		earlier := map[int]bool{}
		markEarlier(p, own, earlier)
		for i, stage := range p.Stages {
			if strings.HasPrefix(stage.Action, "maas.") && stage.Via == p.Stages[own].Via {
				in.addStage(p, i, earlier[i])
			}
		}
		for _, target := range p.Targets {
			addAddress(in.addressed, target.Address)
		}
		return in
	})
}

// markEarlier marks the stages that one follows, directly or not.
func markEarlier(p *plan.Plan, stage int, earlier map[int]bool) {
	for _, before := range p.Stages[stage].After {
		if !earlier[before] {
			earlier[before] = true
			markEarlier(p, before, earlier)
		}
	}
}

// addStage passes over parameters that do not decode, since their target fails by itself.
func (in *intent) addStage(p *plan.Plan, stage int, isEarlier bool) {
	ignored := map[int]bool{}
	for _, target := range p.Stages[stage].Ignored {
		ignored[target] = true
	}
	for _, target := range p.Stages[stage].Targets {
		name := p.Targets[target].Name
		addOnce(in.byHostname, hostnameKey(name), name)
		switch p.Stages[stage].Action {
		case spec.Enlist.Name:
			params, _ := spec.Enlist.Decode(p.Params(stage, target))
			for _, mac := range params.PXEInterfaceMAC {
				addOnce(in.byMAC, mac, name)
			}
			in.skipsBMC[name] = in.skipsBMC[name] || params.SkipBMCConfig
		case spec.Configure.Name:
			params, _ := spec.Configure.Decode(p.Params(stage, target))
			for _, nic := range params.Interfaces {
				addAddress(in.linked, nic.IP)
			}
		case spec.Release.Name:
			in.released[name] = in.released[name] || isEarlier && !ignored[target]
		}
	}
}

func hostnameKey(target string) string { return strings.ToLower(fleet.Hostname(target)) }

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
