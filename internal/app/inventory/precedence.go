package inventory

import (
	"slices"

	"github.com/muster-fleet/muster/internal/text/yamldoc"
)

// layer is one source of a host's variables: a part of the inventory, or a file in group_vars or host_vars.
type layer struct {
	vars variables
	// encrypted is set to the path of the file if the whole file is encrypted. Such a file could set any variable.
	encrypted string
}

// layers lists the sources of the host's variables in Ansible's order of precedence, highest first.
func (h *host) layers() []layer {
	layers := append(slices.Clip(h.fromFiles), layer{vars: h.inline})
	for _, g := range slices.Backward(h.groups) {
		layers = append(layers, g.fromFiles...)
	}
	for _, g := range slices.Backward(h.groups) {
		layers = append(layers, layer{vars: g.inline})
	}
	return layers
}

// Var returns a host's variable as a JSON value, or nil if the host has no such variable. It fails if an encrypted file
// could override the variable.
func (inv *Inventory) Var(hostName, name string) (any, error) {
	for _, l := range inv.hosts[hostName].layers() {
		if l.encrypted != "" {
			return nil, place{l.encrypted, 1}.errorf("this file is encrypted, and could set %.80s for %s; %s",
				name, hostName, vaultAdvice(name))
		}
		if winner := l.vars[name]; winner != nil {
			value, err := inv.decode(winner.node, 0)
			if err != nil {
				return nil, winner.at.errorf("%s %w", name, err)
			}
			return value, nil
		}
	}
	return nil, nil
}

func vaultAdvice(name string) string {
	advice := "set it in a place that takes precedence over this file, or " + ansibleAdvice
	if name == "ansible_host" {
		return "if the hosts are reached by name, set address_var: inventory_hostname. Otherwise " + advice
	}
	return advice
}

// defaultAddressVar returns the name of the variable from which Ansible takes a host's address. Ansible prefers
// ansible_ssh_host whenever it is set, even if ansible_host is set with higher precedence.
func (inv *Inventory) defaultAddressVar(hostName string) string {
	const legacyVar = "ansible_ssh_host"
	for _, l := range inv.hosts[hostName].layers() {
		if v := l.vars[legacyVar]; v != nil && yamldoc.Unalias(v.node).ShortTag() == "!!null" {
			break
		} else if v != nil {
			return legacyVar
		}
		if l.encrypted != "" {
			inv.warn(l.encrypted + " is encrypted, and muster assumes that it does not set " + legacyVar +
				"; to confirm that, set address_var: ansible_host")
		}
	}
	return "ansible_host"
}

// sets tells whether the files that are not encrypted give a host's variable a value other than null.
func (inv *Inventory) sets(hostName, name string) bool {
	for _, l := range inv.hosts[hostName].layers() {
		if v := l.vars[name]; v != nil {
			return yamldoc.Unalias(v.node).ShortTag() != "!!null"
		}
	}
	return false
}

func (inv *Inventory) warn(warning string) {
	if !slices.Contains(inv.Warnings, warning) {
		inv.Warnings = append(inv.Warnings, warning)
	}
}
