package cli

import (
	"cmp"
	"context"
	"fmt"

	"github.com/muster-fleet/muster/internal/wire/task"
	ansiblebridge "github.com/muster-fleet/muster/services/ansible-bridge"
	ansiblespec "github.com/muster-fleet/muster/services/ansible-bridge/spec"
)

// askAnsible answers a plan's ansible sources with the Ansible on this machine, if the settings name one. It is for the
// commands that start no real run. Like an inventory, those sources describe the site, and without them a preview would
// show little.
func (a *app) askAnsible(ctx context.Context, c *checkedPlan) error {
	asked := false
	for _, source := range c.Unanswered {
		backend := cmp.Or(source.Via, task.DefaultBackend)
		if source.Kind != ansiblespec.Hosts.Name || a.settings.Lacks(source.Service, backend) != nil {
			continue
		}
		query, err := ansiblespec.Hosts.Decode(source.Query)
		if err == nil {
			err = ansiblebridge.CheckVariables(query, a.settings.Allow.Check)
		}
		if err == nil {
			c.attached.Groups[source.Group], err = ansiblebridge.Hosts(ctx, a.settings.Values(ansiblespec.Worker, backend), query)
		}
		if err != nil {
			return fmt.Errorf("%s:%d: the ansible source of group %s: %w", c.name, source.Line, source.Group, err)
		}
		asked = true
	}
	if !asked {
		return nil
	}
	return a.rebuild(c)
}
