package inventory

import (
	"slices"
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
			return nil, place{l.encrypted, 1}.errorf("this file is encrypted, and could set %.80s for %s; "+
				"save what `ansible-inventory --list` prints, and name that file", name, hostName)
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

// addressVar returns the variable that holds a host's address. Ansible connects to ansible_ssh_host wherever that is
// set, even if ansible_host is set in a stronger place.
func (inv *Inventory) addressVar(hostName, asked string) string {
	const older = "ansible_ssh_host"
	hasOlder := func(l layer) bool { return l.vars[older] != nil }
	if asked == "ansible_host" && slices.ContainsFunc(inv.hosts[hostName].layers(), hasOlder) {
		return older
	}
	return asked
}
