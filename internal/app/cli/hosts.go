package cli

import (
	"cmp"
	"maps"
	"slices"

	"github.com/muster-fleet/muster/pkg/api"
)

// mergeFleets combines the hosts of several stores. For each host and backend it takes the store that knows best.
func mergeFleets(fleets []*api.HostsPage) api.HostsPage {
	merged := api.HostsPage{Hosts: []api.Host{}}
	index, names := map[string]int{}, planNames(fleets)
	for _, fleet := range fleets {
		for _, host := range fleet.Hosts {
			if name := names[machineOf(host)]; name != "" && name != host.Name {
				host = renamed(host, name)
			}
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

// machine identifies a machine by its worker, and by its name in MAAS.
type machine struct{ worker, name string }

func machineOf(host api.Host) machine {
	if host.Machine == nil {
		return machine{}
	}
	return machine{host.Machine.Worker, cmp.Or(host.Machine.Name, host.Name)}
}

// planNames returns the names that plans have given to machines. Only the store of such a plan knows the name, but other
// stores list the machine too. A name that stands for several machines is left out.
func planNames(fleets []*api.HostsPage) map[machine]string {
	names, meant, ambiguous := map[machine]string{}, map[string]machine{}, map[string]bool{}
	for _, fleet := range fleets {
		for _, host := range fleet.Hosts {
			if m := machineOf(host); m.name != "" {
				ambiguous[host.Name] = ambiguous[host.Name] || cmp.Or(meant[host.Name], m) != m
				meant[host.Name] = m
				if m.name != host.Name {
					names[m] = cmp.Or(names[m], host.Name)
				}
			}
		}
	}
	maps.DeleteFunc(names, func(_ machine, name string) bool { return ambiguous[name] })
	return names
}

// renamed returns a copy of the host under another name.
func renamed(host api.Host, name string) api.Host {
	for _, field := range []**api.Sighting{&host.Machine, &host.VM, &host.Minion} {
		if *field != nil {
			seen := **field
			seen.Name = cmp.Or(seen.Name, host.Name)
			*field = &seen
		}
	}
	aliases := slices.DeleteFunc(slices.Concat(host.Aliases, []string{host.Name}), func(a string) bool { return a == name })
	host.Name, host.Aliases = name, aliases
	return host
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
