package plan

import (
	"slices"
	"strings"

	"github.com/muster-fleet/muster/internal/backend/maas"
	"github.com/muster-fleet/muster/pkg/action"
)

// protectAddresses makes a maas.configure stage a barrier, unless it says otherwise, if a deployment could take one of
// its static addresses first. MAAS gives an auto link any address that is free when it deploys the machine.
func (p *parser) protectAddresses() {
	for i, source := range p.stages {
		if s := &p.plan.Stages[i]; s.Action == action.MAASConfigure.Name && source.fields["barrier"] == nil && !p.failed() {
			s.Barrier = p.plan.mixesLinks(i)
		}
	}
}

// mixesLinks tells whether a later stage deploys a machine that may have an auto link on a subnet in which a
// maas.configure stage gives out addresses.
func (p *Plan) mixesLinks(stage int) bool {
	links := p.links(stage)
	static, auto := map[string]bool{}, map[string]bool{}
	for _, nics := range links {
		for _, nic := range nics {
			if nic.IP != "" {
				static[nic.Subnet] = true
			}
		}
	}
	for _, later := range p.Stages[stage+1:] {
		if later.Action != action.MAASDeploy.Name || later.Via != p.Stages[stage].Via {
			continue
		}
		for _, target := range later.acting() {
			if len(links[target]) == 0 { // it keeps the auto link that commissioning makes
				auto[""] = true
			}
			for _, nic := range links[target] {
				if nic.Mode == maas.ModeAuto {
					auto[nic.Subnet] = true
				}
			}
		}
	}
	for a := range auto {
		for b := range static {
			if maySameSubnet(a, b) {
				return true
			}
		}
	}
	return false
}

// links returns the interfaces that a maas.configure stage lists for each target.
func (p *Plan) links(stage int) map[int]map[string]action.MAASInterface {
	s, links := p.Stages[stage], map[int]map[string]action.MAASInterface{}
	shared, _ := action.MAASConfigure.Decode(s.With) // it was checked if any target uses it as it is
	for _, target := range s.acting() {
		params := shared
		if len(p.Targets[target].With[s.Name]) > 0 {
			params, _ = action.MAASConfigure.Decode(p.Params(stage, target))
		}
		links[target] = params.Interfaces
	}
	return links
}

// acting returns the targets that the stage does not ignore.
func (s Stage) acting() []int {
	ignored := map[int]bool{}
	mark(ignored, s.Ignored)
	return slices.DeleteFunc(slices.Clone(s.Targets), func(i int) bool { return ignored[i] })
}

// maySameSubnet compares two subnets, each of which is a name, a CIDR, or left to MAAS.
func maySameSubnet(a, b string) bool {
	return a == b || a == "" || b == "" || strings.Contains(a, "/") != strings.Contains(b, "/")
}
