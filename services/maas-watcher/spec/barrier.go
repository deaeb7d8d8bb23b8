package spec

import (
	"strings"

	"github.com/muster-fleet/muster/pkg/action"
)

// protectsAddresses reports whether a maas.configure stage must be a barrier, which means that every machine must be
// configured before any is deployed.
//
// When MAAS deploys a machine, each link in mode auto gets any address that is free at that moment. MAAS could pick an
// address that the plan reserves for a machine that is not configured yet. So the stage is a barrier if it sets a
// static address on a subnet where a later deployment may have an auto link.
func protectsAddresses(stage action.Stage, later []action.Stage) bool {
	links := linksOf(stage)
	static, auto := map[string]bool{}, map[string]bool{} // by subnet
	for _, nics := range links {
		for _, nic := range nics {
			if nic.IP != "" {
				static[nic.Subnet] = true
			}
		}
	}
	for _, deploy := range later {
		if deploy.Action != Deploy.Name || deploy.Via != stage.Via {
			continue
		}
		for target := range deploy.Targets {
			if len(links[target]) == 0 { // the machine keeps the auto link that commissioning gave it
				auto[""] = true
			}
			for _, nic := range links[target] {
				if nic.Mode == ModeAuto {
					auto[nic.Subnet] = true
				}
			}
		}
	}
	for a := range auto {
		for b := range static {
			if mayBeSameSubnet(a, b) {
				return true
			}
		}
	}
	return false
}

// linksOf returns the interfaces that a maas.configure stage lists for each target.
func linksOf(stage action.Stage) map[int]map[string]Interface {
	// Calling Configure.Decode here would be an initialization cycle. Errors can be ignored, because the plan's parser
	// has validated the parameters.
	decode := action.Spec[ConfigureParams]{}.Decode
	shared, _ := decode(stage.With)
	links := map[int]map[string]Interface{}
	for target, own := range stage.Targets {
		params := shared
		if len(own) > 0 {
			params, _ = decode(action.Merge(stage.With, own))
		}
		links[target] = params.Interfaces
	}
	return links
}

// mayBeSameSubnet reports whether a and b could be the same subnet. Each is a name, a CIDR, or "" if MAAS chooses the
// subnet. A name cannot be compared with a CIDR, so that pair counts as a possible match.
func mayBeSameSubnet(a, b string) bool {
	return a == b || a == "" || b == "" || strings.Contains(a, "/") != strings.Contains(b, "/")
}
