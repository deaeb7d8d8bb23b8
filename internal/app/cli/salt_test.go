package cli_test

import (
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/backend/salt/saltsim"
)

const exampleHypervisors = "../../../examples/hypervisor-maintenance.yaml"

func TestAHypervisorThatFailsHoldsItsRack(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	reasons := map[string]string{"upgrade": "call_failed", "configure": "state_failed", "reboot": "reboot_failed"}
	for stage, reason := range reasons {
		c := u.exits(1, "rehearse", exampleHypervisors, "--fail", "kvm05:"+stage, "--json")
		assert.ElementsMatch(t, []string{"maintain kvm05", stage + " kvm05"}, slices.Collect(maps.Keys(failures(c))))
		results := c.results()
		assert.Equal(t, "failed "+reason, results[stage+" kvm05.dc1.example"])
		assert.Equal(t, "skipped no_slot", results["maintain kvm06.dc1.example"])
		assert.Equal(t, "succeeded", results["reboot kvm01.dc1.example"])
	}
}

func TestAServerCallsNoSaltFunctionThatIsNotListed(t *testing.T) {
	t.Parallel()
	master, err := saltsim.New(saltsim.Config{})
	require.NoError(t, err)
	t.Cleanup(master.Close)
	master.Add("web01")
	master.SetReturn("web01", "system.halt")
	u := newUser(t)
	u.env["MUSTER_SALT_URL"], u.env["MUSTER_SALT_EAUTH"] = master.URL, master.EAuth
	u.env["MUSTER_SALT_USERNAME"], u.env["MUSTER_SALT_PASSWORD"] = master.Username, master.Password
	plan := u.file(`
vars: {function: cmd.run}
targets: {all: [web01]}
stages:
  - {name: ask, action: salt.call, targets: all, with: {function: grains.get, args: [next], output: true}}
  - {name: fixed, action: salt.call, targets: all, with: {function: "${{ vars.function }}"}}
  - {name: chosen, action: salt.call, targets: all, with: {function: "${{ stages.ask.outputs.value }}"}}`)
	u.env["MUSTER_ALLOW_FUNCTIONS"] = "grains.*"
	u.serve()
	u.exits(2, "run", plan).says(`the Salt function "cmd.run" is not in allow.functions`)
	c := u.exits(1, "run", plan, "--var", "function=grains.ls", "--json")
	assert.Equal(t, "failed invalid", c.results()["chosen web01"])
	assert.Contains(t, c.out.String(), `\"system.halt\" is not in allow.functions`)
}
