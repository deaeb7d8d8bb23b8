package cli_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/muster-fleet/muster/pkg/api"
)

const (
	exampleSite  = "../../../examples/site.yaml"
	exampleModel = "../../../examples/model"
)

// failures keeps the failed work, with short names.
func failures(c *command) map[string]string {
	failed := map[string]string{}
	for work, result := range c.results() {
		if reason, ok := strings.CutPrefix(result, "failed "); ok {
			failed[strings.TrimSuffix(work, ".dc1.example")] = reason
		}
	}
	return failed
}

func TestTheDemoRetriesOneMachineToleratesOneLossAndRollsOut(t *testing.T) {
	summary := newUser(t).exits(0, "demo").out.String()
	assert.Contains(t, summary, "kvm02.dc1.example in ready: 2 tries")
	assert.Contains(t, summary, "cmp05.dc1.example in deploy: deployment_failed")
	assert.Regexp(t, `\nroll +\(block\) +succeeded +6 +5 `, summary)
	assert.Regexp(t, `Simulated run of example: degraded after .* 1 of 12 targets lost`, summary)
}

func TestADeadHypervisorTakesOnlyItsOwnVMs(t *testing.T) {
	u := newUser(t)
	c := u.exits(3, "rehearse", exampleSite, "--fail", "kvm02", "--json")
	assert.True(t, decode[api.Report](c).Simulated)
	assert.Equal(t, map[string]string{"ready kvm02": api.ReasonTimeout, "vms ctl02": api.ReasonParentFailed}, failures(c))

	summary := u.exits(1, "rehearse", exampleSite, "--fail", "kvm02:libvirt,ctl01:ssh").out.String()
	assert.Contains(t, summary, "and so 1 on it (parent_failed): ctl02.dc1.example")
	assert.Contains(t, summary, "Stopped: stage ssh, role ctl: only 1 of 3 targets can succeed, and 2 must")
}

func TestAFaultStrikesInItsStageAndNoOther(t *testing.T) {
	u := newUser(t)
	plan := u.file(`
targets:
  metal: [{name: "kvm[1:2]", with: {enlist: {}}}]
  guests: [{name: vm1, parent: kvm1}, {name: vm2, parent: kvm1}]
stages:
  - {name: enlist, action: event.wait, targets: metal, with: {event: racked}, timeout: 2m}
  - {name: ready, action: maas.wait, targets: metal}
  - {name: deploy, action: maas.deploy, targets: metal, with: {user_data: {secret: init/metal}}}
  - {name: registered, action: salt.registered, targets: metal, timeout: 3m}
  - {name: reachable, action: salt.reachable, targets: metal, timeout: 3m}
  - {name: refresh, action: salt.refresh, targets: metal}
  - {name: one, action: salt.state, targets: metal, with: {states: a}}
  - {name: two, action: salt.state, targets: metal, with: {states: b}}
  - {name: vms, action: vm.present, targets: guests, with: {memory: 1GiB}}`)
	for _, stage := range []string{"enlist", "ready", "deploy", "registered", "reachable", "refresh", "two", "vms"} {
		target := map[bool]string{false: "kvm2", true: "vm2"}[stage == "vms"]
		failed := failures(u.exits(3, "rehearse", plan, "--json", "--fail", target+":"+stage))
		assert.Len(t, failed, 1, stage)
		assert.Contains(t, failed, stage+" "+target)
	}
}

func TestAModelIsPlannedAndRehearsed(t *testing.T) {
	u := newUser(t)
	plan := u.file(u.exits(0, "plan", "--model", exampleModel).out.String())
	assert.Contains(t, u.exits(0, "validate", plan).out.String(), "The plan is valid: 8 targets")
	u.exits(2, "rehearse", plan).says("--model")
	assert.Equal(t, 8, decode[api.Report](u.exits(0, "rehearse", "--model", exampleModel, "--json")).Total)
	assert.Contains(t, u.exits(0, "rehearse", "--model", exampleModel, "--check").out.String(), "Would change:")
}
