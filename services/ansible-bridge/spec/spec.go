// Package spec declares ansible-bridge, the worker that runs a site's own Ansible.
//
// # Reasons
//
// `unreachable` means that Ansible could not connect to the host, or that it could not read its inventory for a minute and
// ran nothing.
package spec

import (
	"errors"
	"strconv"

	"github.com/muster-fleet/muster/pkg/action"
)

var service = action.Service{Name: "ansible-bridge", Noun: "ansible"}

// Worker declares ansible-bridge for the catalogue of workers.
var Worker = action.Worker{
	Service:  service,
	Summary:  "Ansible",
	Actions:  []action.Action{Playbook.Action()},
	Sources:  []action.Source{Hosts.Source()},
	Settings: action.SettingsOf[Settings](),
}

// Hosts gives the hosts that match an Ansible pattern. It asks Ansible itself, so templates, vaults and inventory plugins
// work. It also takes the inventory source's keys address_var, parent_var, label_vars and with_vars.
//
// It sees the inventories, `ansible.extra_vars`, and the `group_vars`, `host_vars` and plugins in `ansible.dir`. It
// connects to no host. `--limit` and `ignore` can name the hosts' groups.
//
// The run is refused if a part of the pattern matches nothing, or if a variable cannot be rendered. Only `muster validate`
// and `muster rehearse` show Ansible's error for that variable, because it may quote a vault.
var Hosts = action.SourceSpec[action.HostQuery]{Name: "ansible", Service: service}

// Settings say how to run Ansible.
type Settings struct {
	// Dir is the directory in which Ansible runs, with its playbooks and ansible.cfg. A plan can name no playbook outside it.
	Dir string `setting:"ansible.dir,required,path,site"`
	// Inventory lists the inventories, as paths from Dir. The default is as in ansible.cfg.
	Inventory []string `setting:"ansible.inventory,site"`
	// ExtraVars lists files of extra variables, as paths from Dir. A path may have the wildcard *. A later file wins.
	ExtraVars []string `setting:"ansible.extra_vars,site"`
	// Program is the name of ansible-playbook, or its path from Dir. The default is ansible-playbook.
	Program string `setting:"ansible.program"`
	// Processes is the most playbooks that run at once. The default is 4.
	Processes Count `setting:"ansible.processes"`
	// Records is the directory for the records of running and recent playbooks. The default is ~/.muster/ansible.
	Records string `setting:"ansible.records,path"`
}

// Count is a number of at least 1.
type Count int

// UnmarshalText implements encoding.TextUnmarshaler.
func (c *Count) UnmarshalText(text []byte) error {
	n, err := strconv.Atoi(string(text))
	if err != nil || n < 1 {
		return errors.New("must be a whole number, 1 or more")
	}
	*c = Count(n)
	return nil
}

// The reasons of ansible.playbook. A host that Ansible cannot connect to has api.ReasonUnreachable.
const (
	// ReasonTaskFailed means that a task failed on the host. The message names the task.
	ReasonTaskFailed = "task_failed"
	// ReasonUnmatched means that the host is not in the inventory, no play matched it, or the tags or `meta: end_host` left
	// no task for it.
	ReasonUnmatched = "unmatched"
	// ReasonPlaybookStopped means that Ansible did not finish this host because of another host in the process, as with
	// `any_errors_fatal` or `meta: end_play`.
	ReasonPlaybookStopped = "playbook_stopped"
	// ReasonPlaybookError means that Ansible gave up on the playbook, as for a syntax error or a missing role.
	ReasonPlaybookError = "playbook_error"
)

// FailedTaskOutput holds the name of the task at which the host failed, as written: no template in it is rendered.
const FailedTaskOutput = "failed_task"
