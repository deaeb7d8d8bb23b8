package cli

import (
	"cmp"
	"slices"

	"github.com/muster-fleet/muster/pkg/api"
)

// mergeFleets combines the hosts of several stores. For each host and backend it takes the store that knows best.
func mergeFleets(fleets []*api.HostsPage) api.HostsPage {
	merged := api.HostsPage{Hosts: []api.Host{}}
	index := map[string]int{}
	for _, fleet := range fleets {
		for _, host := range fleet.Hosts {
			if i, known := index[host.Name]; known {
				merged.Hosts[i] = mergeHost(merged.Hosts[i], host)
				continue
			}
			index[host.Name] = len(merged.Hosts)
			merged.Hosts = append(merged.Hosts, host)
		}
		for _, b := range fleet.Backends {
			i := slices.IndexFunc(merged.Backends, func(o api.Backend) bool {
				return o.Worker == b.Worker && o.Hypervisor == b.Hypervisor
			})
			if i < 0 {
				merged.Backends = append(merged.Backends, b)
			} else if other := merged.Backends[i]; other.Problem != "" && (b.Problem == "" || b.Since.After(other.Since)) {
				merged.Backends[i] = b
			}
		}
	}
	slices.SortFunc(merged.Hosts, func(a, b api.Host) int { return cmp.Compare(a.Name, b.Name) })
	return merged
}

// mergeHost keeps an address with the machine's state, and a parent with the VM's, so that neither outlives that state.
func mergeHost(host, other api.Host) api.Host {
	if isBetter(other.Machine, host.Machine) {
		host.Machine, host.Address = other.Machine, other.Address
	}
	if isBetter(other.VM, host.VM) {
		host.VM, host.Parent = other.VM, other.Parent
	}
	if isBetter(other.Minion, host.Minion) {
		host.Minion = other.Minion
	}
	host.Run = cmp.Or(host.Run, other.Run)
	host.Aliases = slices.Compact(slices.Sorted(slices.Values(slices.Concat(host.Aliases, other.Aliases))))
	return host
}

// isBetter prefers a current sighting, and then a newer one. Either may be nil.
func isBetter(a, than *api.Sighting) bool {
	if a == nil || than == nil {
		return a != nil
	}
	if a.LastKnown != than.LastKnown {
		return than.LastKnown
	}
	return a.Time.After(than.Time)
}
