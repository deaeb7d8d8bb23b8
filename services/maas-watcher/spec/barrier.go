package spec

import (
	"strings"

	"github.com/muster-fleet/muster/pkg/action"
)

// protectsAddresses makes a maas.configure stage a barrier if a later deployment could take one of its static addresses.
// When MAAS deploys a machine, it gives an auto link any address that is free at that moment.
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
	// Configure.Decode would be an initialization cycle. The parser has validated the parameters.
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

// mayBeSameSubnet compares two subnets. Each is a name, a CIDR, or empty when MAAS chooses.
func mayBeSameSubnet(a, b string) bool {
	return a == b || a == "" || b == "" || strings.Contains(a, "/") != strings.Contains(b, "/")
}
