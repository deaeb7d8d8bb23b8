// Package spec declares ansible-bridge, the worker that runs a site's own Ansible.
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
var Hosts = action.SourceSpec[action.HostQuery]{Name: "ansible", Service: service}

// Settings say how to run Ansible.
type Settings struct {
	// Dir is the directory in which Ansible runs, with its playbooks and ansible.cfg. A plan can name no playbook outside it.
	Dir string `setting:"ansible.dir,required,path,site"`
	// Inventory lists the inventories, as paths from Dir. The default is as in ansible.cfg.
	Inventory []string `setting:"ansible.inventory,site"`
	// ExtraVars lists files of extra variables, as paths from Dir. A path may have the wildcard *. A later file wins.
	ExtraVars []string `setting:"ansible.extra_vars,site"`
	// Program is the name of ansible-playbook, or its path from Dir.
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
	ReasonTaskFailed      = "task_failed"      // a task failed on the host
	ReasonUnmatched       = "unmatched"        // the host is not in the inventory, or the playbook has no task for it
	ReasonPlaybookStopped = "playbook_stopped" // Ansible ended the playbook early, because of another host
	ReasonPlaybookError   = "playbook_error"   // Ansible gave up on the playbook, as for a syntax error or a missing role
)

// FailedTaskOutput holds the name of the task at which the host failed.
const FailedTaskOutput = "failed_task"
