package inventory

import (
	"slices"

	"github.com/muster-fleet/muster/internal/text/yamldoc"
)

// layer is one place that can set a host's variables: a part of the inventory, or a file beside it.
type layer struct {
	vars variables
	// encrypted is the path of a file that is encrypted as a whole. It could set any variable.
	encrypted string
}

// layers lists the places that can set the host's variables, in Ansible's order of precedence, strongest first.
func (h *host) layers() []layer {
	layers := append(slices.Clip(h.filed), layer{vars: h.own})
	for _, g := range slices.Backward(h.groups) {
		layers = append(layers, g.filed...)
	}
	for _, g := range slices.Backward(h.groups) {
		layers = append(layers, layer{vars: g.own})
	}
	return layers
}

// Var returns a host's variable as a JSON value, or nil if it has none of that name.
// It fails if an encrypted file could give the variable another value.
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
	advice := "set it in a place that outranks this file, or name the output of `ansible-inventory --list`, " +
		"saved in a private directory of its own, since it holds the decrypted secrets"
	if name == "ansible_host" {
		return "if the hosts are reached by name, set address_var: inventory_hostname. Otherwise " + advice
	}
	return advice
}

// defaultAddressVar returns the variable that holds the address to which Ansible connects. That is ansible_ssh_host
// wherever it is set, even if ansible_host is set in a stronger place.
func (inv *Inventory) defaultAddressVar(hostName string) string {
	const older = "ansible_ssh_host"
	for _, l := range inv.hosts[hostName].layers() {
		if v := l.vars[older]; v != nil && yamldoc.Unalias(v.node).ShortTag() == "!!null" {
			break
		} else if v != nil {
			return older
		}
		if l.encrypted != "" {
			inv.warn(l.encrypted + " is encrypted, and muster assumes that it does not set " + older +
				"; to confirm that, set address_var: ansible_host")
		}
	}
	return "ansible_host"
}

func (inv *Inventory) warn(warning string) {
	if !slices.Contains(inv.Warnings, warning) {
		inv.Warnings = append(inv.Warnings, warning)
	}
}
