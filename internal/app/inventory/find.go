package inventory

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/plan"
)

// unusedSSHVars are the variables that change how Ansible connects, and that muster does not use.
var unusedSSHVars = []string{
	"ansible_ssh_args", "ansible_ssh_common_args", "ansible_ssh_extra_args",
	"ansible_private_key_file", "ansible_ssh_private_key_file",
}

// Find returns the targets that a plan's inventory source selects.
func (inv *Inventory) Find(query plan.InventoryQuery, stages []plan.Stage) ([]api.Found, error) {
	names, err := inv.selectHosts(query.Group)
	if err != nil {
		return nil, err
	}
	found, seen := make([]api.Found, len(names)), map[string]bool{"ansible_host": true}
	connects := plan.UsesHostLogin(stages)
	for i, name := range names {
		if found[i], err = query.Target(name, hostVars{inv, name, seen}, stages); err != nil {
			return nil, err
		}
		for _, unused := range unusedSSHVars {
			if connects && inv.sets(name, unused) {
				inv.warn("muster does not use " + unused + "; put that setting into the SSH configuration (see docs/reference/ssh.md)")
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(seen)) {
		if !seen[name] {
			inv.Warnings = append(inv.Warnings, fmt.Sprintf("no host of %.80s has the variable %.80s", query.Group, name))
		}
	}
	return found, nil
}

// selectHosts returns the hosts of a group, or the hosts that match a pattern. A term of the pattern that matches
// nothing is an error, because it is probably a typo.
func (inv *Inventory) selectHosts(pattern string) ([]string, error) {
	groups := inv.Groups()
	if hosts, isGroup := groups[pattern]; isGroup {
		return hosts, nil
	}
	whole, index := plan.Plan{Groups: map[string][]int{}}, map[string]int{}
	for i, name := range groups[all] {
		whole.Targets, index[name] = append(whole.Targets, plan.Target{Name: name}), i
	}
	for group, hosts := range groups {
		whole.Groups[group] = []int{}
		for _, name := range hosts {
			whole.Groups[group] = append(whole.Groups[group], index[name])
		}
	}
	picked, unmatched, err := whole.Select(pattern)
	if len(unmatched) > 0 {
		return nil, fmt.Errorf("in the inventory, %s", unmatched[0])
	}
	if errors.Is(err, plan.ErrNoTargets) {
		return nil, nil
	}
	names := make([]string, len(picked))
	for i, target := range picked {
		names[i] = groups[all][target]
	}
	return names, err
}

// hostVars implements plan.HostVars.
type hostVars struct {
	inv  *Inventory
	host string
	seen map[string]bool // for each variable looked up so far, whether any host has it
}

func (v hostVars) Get(name string) (any, error) {
	value, err := v.inv.Var(v.host, name)
	v.seen[name] = v.seen[name] || value != nil
	return value, err
}

func (v hostVars) Connection(key string) (name string, value any, err error) {
	name = "ansible_" + key
	if older := "ansible_ssh_" + key; key == "host" {
		name = v.inv.defaultAddressVar(v.host)
	} else if v.inv.sets(v.host, older) {
		name = older
	}
	value, err = v.inv.Var(v.host, name)
	return name, value, err
}
