package inventory

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/plan"
)

// unusedSSHVars are the variables that change how Ansible connects, and that muster does not use.
var unusedSSHVars = []string{
	"ansible_ssh_args", "ansible_ssh_common_args", "ansible_ssh_extra_args",
	"ansible_private_key_file", "ansible_ssh_private_key_file",
}

// leavesToInventory tells whether an ssh.* stage connects to its targets without setting a parameter. Only then is the
// inventory's value read, so that a template in it refuses no plan that would not use it.
func leavesToInventory(stages []plan.Stage, key string) bool {
	return slices.ContainsFunc(stages, func(s plan.Stage) bool {
		return strings.HasPrefix(s.Action, "ssh.") && s.With[key] == nil && s.With["host"] == nil
	})
}

// login returns the user and the port with which Ansible would connect to a host, as far as they are needed.
func (inv *Inventory) login(host string, needsUser, needsPort bool) (login api.Login, err error) {
	v := hostVars{inv: inv, host: host, seen: map[string]bool{}}
	// Ansible prefers the older name, such as ansible_ssh_user, whenever it is set.
	read := func(key string) string {
		if older := "ansible_ssh_" + key; inv.sets(host, older) {
			return v.text(older)
		}
		return v.text("ansible_" + key)
	}
	if needsUser {
		login.User = read("user")
	}
	if needsPort {
		if text := read("port"); text != "" {
			port, err := strconv.ParseUint(text, 10, 16)
			if err != nil || port == 0 {
				return login, fmt.Errorf("ansible_port of %s must be a number from 1 to 65535, not %.40q", host, text)
			}
			login.Port = int(port)
		}
	}
	for _, name := range unusedSSHVars {
		if (needsUser || needsPort) && inv.sets(host, name) {
			inv.warn("muster does not use " + name + "; put that setting into the SSH configuration (see docs/ssh.md)")
		}
	}
	if v.err != nil {
		return login, fmt.Errorf("%w. Or set `user` and `port` in each ssh.* stage", v.err)
	}
	return login, nil
}
